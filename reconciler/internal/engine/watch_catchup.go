package engine

import (
	"time"

	"github.com/quorate/quorate/reconciler/report"
)

// catchUpLimit is how long a watcher waits for a fetch. After that, to act on the last good commit is better than to repair nothing.
const catchUpLimit = 30 * time.Second

// catchUp makes a watcher of a branch fetch before it acts. A person may have pushed and applied a
// commit while the watcher was down, paused or yielding, and the watcher must not undo that commit.
type catchUp struct {
	// displaced is true from a pause or a person's command until the first round after it.
	displaced bool
	// fetchAfter is the time of that round, or of the start of the watcher. Only a later fetch counts.
	fetchAfter time.Time
	// awaitsFetch is true while nothing but the missing fetch keeps the watcher from acting.
	awaitsFetch bool
}

// onceCaughtUp returns the role, unless the watcher would act on a commit that may no longer be the newest.
func (w *watcher) onceCaughtUp(role report.Role, why string) (report.Role, string) {
	switch {
	case role == report.RolePaused || role == report.RoleYielding:
		w.displaced = true
	case w.displaced:
		w.displaced, w.fetchAfter = false, w.now()
		w.job.Source.Refresh()
	}
	files, limit := w.status.Files, w.fetchAfter.Add(catchUpLimit)
	w.awaitsFetch = role == report.RoleActive && files.Branch != "" && files.PolledAt.Before(w.fetchAfter) && w.now().Before(limit)
	if !w.awaitsFetch {
		return role, why
	}
	w.wakeAt(limit)
	return report.RoleStandby, "this watcher fetches the repository first, in case a newer commit was applied by hand"
}

func (w *watcher) hasCaughtUp() bool {
	return w.awaitsFetch && !w.job.Source.State().PolledAt.Before(w.fetchAfter)
}
