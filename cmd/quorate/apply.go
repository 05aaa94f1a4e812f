package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

func (c *cli) applyCommand() *cobra.Command {
	var prune bool
	var saved string
	var noSuccessor []string
	apply := c.changeCommand("apply [DIR]", "Make the members, the data dirs and the subnets match the files",
		func(r *reconciler.Reconciler, ctx context.Context, opts reconciler.RunOptions) (report.Outcome, error) {
			if saved != "" {
				opts.Confirm = func(plan report.Plan) error { return c.confirm(ctx, plan, true) }
				return r.ApplySaved(ctx, saved, opts)
			}
			opts.Prune, opts.NoSuccessor = prune, noSuccessor
			return r.Apply(ctx, opts)
		})
	apply.Flags().BoolVar(&prune, "prune", false, pruneUsage)
	apply.Flags().StringSliceVar(&noSuccessor, "no-successor", nil, "confirm that nobody has recovered the cluster on these `NODES`, whose hosts cannot be read; with --yes, a stopped cluster is started without those hosts only if you give this flag")
	apply.Flags().StringVar(&saved, "plan", "", "take only the steps in this `file`, which plan --save wrote, and do not ask")
	apply.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if saved != "" && cmd.Flag("prune").Changed {
			return usageError(cmd, errors.New("--prune cannot be used with --plan, since a saved plan already says whether to prune. Give --prune when you save the plan"))
		}
		return notEmpty(cmd, "plan")
	}
	return apply
}
