package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

func (c *cli) historyCommand() *cobra.Command {
	var opts reconciler.HistoryOptions
	cmd := c.onCluster(&cobra.Command{
		Use:   "history [DIR]",
		Short: "Show what was done, why, by whom and for which commit",
		Long: `Show what was done, why, by whom and for which commit, oldest first.

The command reads the audit log in the state folder, and needs neither etcd nor git.`,
		Example: "  quorate history prod --node cp3 --since 2h",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		if err := notEmpty(cmd, "node"); err != nil {
			return err
		}
		if cmd.Flag("limit").Changed && opts.Limit < 1 {
			return usageError(cmd, errors.New("--limit must be at least 1"))
		}
		out := bufio.NewWriter(c.stdout)
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		opts.Warn = func(p report.Problem) {
			// Flush first, so that the warning appears at its place among the records. If this Flush fails, the last one reports that.
			_ = out.Flush()
			c.tell("warning: " + p.String())
		}
		err := r.History(cmd.Context(), opts, func(record report.Record) error {
			if c.output == jsonText {
				return encoder.Encode(record)
			}
			_, err := fmt.Fprintln(out, record)
			return err
		})
		return cmp.Or(out.Flush(), err)
	})
	cmd.Flags().StringVar(&opts.Node, "node", "", "show only the records of the node with this `name`")
	cmd.Flags().Func("since", "show only the records from this `time` on; give "+timeForms, func(text string) (err error) {
		opts.Since, err = parseSince(text, time.Now())
		return err
	})
	cmd.Flags().IntVar(&opts.Limit, "limit", 0, "show only the last `N` of the selected records")
	return cmd
}

// timeForms tells the reader of a flag's help what parseSince takes.
const timeForms = `how long ago, such as 90m, or a time, such as 2026-01-31, "2026-01-31 14:00" or 2026-01-31T14:00:00Z`

// parseSince takes a time without a zone to be local, as the text form prints it.
func parseSince(text string, now time.Time) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if since, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return since, nil
		}
	}
	return time.Time{}, errors.New(`give how long ago, such as 90m or 48h, or a time, such as 2026-01-31, "2026-01-31 14:00" or 2026-01-31T14:00:00Z`)
}
