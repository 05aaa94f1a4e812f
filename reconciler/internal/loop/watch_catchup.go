package loop

import (
	"time"

	"github.com/quorate/quorate/reconciler/report"
)

// catchUpLimit outlasts a remote that does not answer. After it, the last good commit is better than no repairs.
const catchUpLimit = 30 * time.Second

// catchUp keeps a watcher of a branch from undoing what a person has pushed and applied while it was down or out of the way.
type catchUp struct {
	// displaced is true from a pause or a person's command until the first turn without one.
	displaced bool
	// fetchAfter is when that turn was, or when the watcher began.
	fetchAfter time.Time
	// awaitsFetch is true while that alone keeps the watcher from acting.
	awaitsFetch bool
}

// onceCaughtUp returns the role, unless the watcher would act on a commit that may no longer be the newest.
func (w *watcher) onceCaughtUp(role report.Role, why string) (report.Role, string) {
	switch {
	case role == report.RolePaused || role == report.RoleYielding:
		w.displaced = true
	case w.displaced:
		w.displaced, w.fetchAfter = false, time.Now()
		w.watch.Source.Refresh()
	}
	files, limit := w.sight.Files, w.fetchAfter.Add(catchUpLimit)
	w.awaitsFetch = role == report.RoleActive && files.Branch != "" && files.PolledAt.Before(w.fetchAfter) && time.Now().Before(limit)
	if !w.awaitsFetch {
		return role, why
	}
	w.wakeAt(limit)
	return report.RoleStandby, "it first fetches, in case a newer commit was applied by hand"
}

func (w *watcher) hasCaughtUp() bool {
	return w.awaitsFetch && !w.watch.Source.State().PolledAt.Before(w.fetchAfter)
}
