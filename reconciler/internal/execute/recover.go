package execute

import (
	"context"
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func (Executor) recover(_ context.Context, step world.Step) error {
	return fmt.Errorf("%s is not a step on a member or a host", step.Action)
}
