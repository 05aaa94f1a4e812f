package reconciler

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/state/audit"
	"github.com/quorate/quorate/reconciler/report"
)

// HistoryOptions are the options of History. The zero value selects every record.
type HistoryOptions struct {
	// Node selects the records of one node, and Since those from that time on.
	Node  string
	Since time.Time
	// Limit keeps only the last so many of those.
	Limit int
	// Warn, if set, is told of each damaged line, and of a history with nothing to show.
	Warn func(report.Problem)
}

// History calls each with the records of the state folder's audit log, oldest first, until each fails. It reads nothing
// else and takes no lock. If a later release wrote some records, History passes on all the others and then fails.
func (r *Reconciler) History(ctx context.Context, opts HistoryOptions, each func(report.Record) error) error {
	path, warn := audit.Path(r.stateDir), opts.Warn
	if warn == nil {
		warn = func(report.Problem) {}
	}
	var seen, shown bool
	err := audit.Read(ctx, r.stateDir, audit.Query{
		Last: opts.Limit,
		Match: func(record report.Record) bool {
			seen = true
			return (opts.Node == "" || record.Node == opts.Node) && !record.Time.Before(opts.Since)
		},
		Damaged: func(line int, cause error) {
			warn(report.Problem{
				Code: "history-damaged", Message: fmt.Sprintf("line %d of %s is damaged and was skipped: %v", line, path, cause),
				Remedy: "A crash or a full disk can cut a line short. Open the file to read what is left of the line.",
			})
		},
	}, func(record report.Record) error {
		shown = true
		return each(record)
	})
	switch {
	case err != nil || shown:
	case seen:
		warn(report.Problem{Code: "no-history", Message: "no record in " + path + " matches", Remedy: "Check --node, or give an earlier --since."})
	default:
		warn(report.Problem{
			Code: "no-history", Message: "there is no history in " + path,
			Remedy: "Each state folder records only its own runs. Look on the host that made the changes, or name the right state folder with --state-dir.",
		})
	}
	return err
}
