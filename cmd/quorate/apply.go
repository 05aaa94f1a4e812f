package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

func (c *cli) applyCommand() *cobra.Command {
	var prune bool
	apply := c.changeCommand("apply [DIR]", "Make the members, the data dirs and the subnets match the files",
		func(r *reconciler.Reconciler, ctx context.Context, opts reconciler.RunOptions) (report.Outcome, error) {
			opts.Prune = prune
			return r.Apply(ctx, opts)
		})
	apply.Flags().BoolVar(&prune, "prune", false, pruneUsage)
	return apply
}
