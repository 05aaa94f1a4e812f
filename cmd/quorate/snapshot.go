package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
)

func (c *cli) snapshotCommand() *cobra.Command {
	var timeout time.Duration
	cmd := c.onCluster(&cobra.Command{
		Use:   "snapshot [DIR]",
		Short: "Save a verified snapshot, and delete the backups that are past their retention",
		Long: `Save a verified snapshot, and delete the backups that are past their retention.

The command asks no question and takes no lock. It exits 3 if no member is known to be up to date
and to belong to this cluster.`,
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		if timeout < 0 {
			return usageError(cmd, errors.New("--timeout is negative"))
		}
		surviveClosedPipe()
		outcome, err := r.Snapshot(cmd.Context(), reconciler.RunOptions{Timeout: timeout, Progress: c.tellEvent})
		if err != nil {
			return err
		}
		if outcome.Snapshot == nil {
			c.exit = exitBlocked
		}
		return c.print(outcome)
	})
	cmd.Flags().BoolP("yes", "y", false, "has no effect, since snapshot asks no question")
	cmd.Flags().DurationVar(&timeout, "timeout", defaultTimeout, "give up after this long; 0 means no limit")
	return cmd
}
