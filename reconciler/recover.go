package reconciler

import (
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/report"
)

func recoveryOf(planner.Result) *report.Recovery { return nil }
