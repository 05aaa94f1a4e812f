package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

func (c *cli) recoverCommand() *cobra.Command {
	var asked reconciler.RecoverOptions
	cmd := c.changeCommand("recover [DIR]", "Rebuild a cluster that has lost its quorum, from the freshest data dir or backup",
		func(r *reconciler.Reconciler, ctx context.Context, opts reconciler.RunOptions) (report.Outcome, error) {
			asked.RunOptions = opts
			return r.Recover(ctx, asked)
		})
	flags := cmd.Flags()
	flags.StringVar(&asked.FromSnapshot, "from-snapshot", "", "rebuild the cluster from this snapshot `FILE`, even if there is fresher data or the cluster has a quorum")
	atFlag(cmd, func(m reconciler.Moment) { asked.At = &m }, "rebuild the cluster from the backups as it was at this `moment`, even if it has a quorum")
	flags.StringSliceVar(&asked.Fenced, "fenced", nil, "confirm that etcd is down or cut off on these `NODES`, which Quorate cannot reach")
	flags.StringSliceVar(&asked.AcceptLoss, "accept-loss", nil, "give up the data that these `NAMES` stand for: a node whose data cannot be used, v2-data, or backups")
	flags.Int64Var(&asked.BumpRevision, "bump-revision", 0, "start the new cluster `N` revisions above the highest known revision (default: a billion)")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case flags.Changed("bump-revision") && asked.BumpRevision < 1:
			return usageError(cmd, errors.New("--bump-revision must be at least 1, or clients would miss the recovery"))
		case flags.Changed("from-snapshot") && asked.FromSnapshot == "":
			return usageError(cmd, errors.New("--from-snapshot names no file"))
		}
		return nil
	}
	return cmd
}
