package observe

import (
	"context"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func (Observer) listBackups(context.Context) *world.Backups { return nil }
