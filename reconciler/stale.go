package reconciler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/engine/orders"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// leaveOutdated is the remedy for a step that may be planned only because the files are outdated.
const leaveOutdated = "These files may be older than the last commit applied. This step may only undo that commit. Plan from an up-to-date checkout before you apply these files."

// errOutdated ends a run before it writes anything.
var errOutdated = errors.New("the files could undo the last commit that was applied")

// lacks says why the files are not known to include the last commit that a watcher has applied, or returns "".
func (r *Reconciler) lacks(ctx context.Context, applied world.Anchor) string {
	if applied.Commit == "" {
		return ""
	}
	digest := memory.DigestOf(r.config.Files)
	if digest == applied.Files || digest == applied.ByHand || !r.recalled && applied.Folder == orders.FolderHere(r.config.Files.Dir) {
		return ""
	}
	if watchers, err := memory.Folder(r.stateDir).LoadWatchers(); err == nil && watchers.Files == digest {
		if applied.Commit == watchers.Self.Commit || applied.Commit == watchers.Follows {
			return ""
		}
		if r.recalled && watchers.Branch != "" {
			return fmt.Sprintf("the files come from commit %.12s, which is not known to descend from the applied commit", watchers.Self.Commit)
		}
	}
	return source.Lacks(ctx, r.config.Files, applied.Commit)
}

// outdated returns the problem, if the files could undo the last commit that a watcher has applied.
func (r *Reconciler) outdated(ctx context.Context, applied world.Anchor) []world.Problem {
	why := r.lacks(ctx, applied)
	if why == "" {
		return nil
	}
	return []world.Problem{{
		Code:    world.CommitBehind,
		Message: fmt.Sprintf("these files could undo commit %.12s, the last commit that a watcher has applied: %s", applied.Commit, why),
		Remedy: fmt.Sprintf("Pull commit %.12s into the checkout. If git is down, run the command on the host of the watcher that applied the commit. There, give --cluster %s in place of the folder, and add that watcher's --state-dir if the watcher has that flag. "+
			"To use these files all the same, pause the watchers and add --undo-commit %.12[1]s.", applied.Commit, r.config.Cluster.Name),
	}}
}

// commitGuard keeps one run from undoing a watcher's commit. It judges every round, since a run
// that begins without a quorum may learn of the commit only when etcd serves again.
type commitGuard struct {
	r *Reconciler
	// undo is the commit that the person has chosen to undo, if any.
	undo string
	// lenient is true for a command that changes no member or record to match the files, and so only warns.
	lenient bool
	// judged is the anchor that the files were last compared with, and problems is the result.
	judged   world.Anchor
	problems []world.Problem
}

// guard has the job check its files before anything else that it checks.
func (g *commitGuard) guard(ctx context.Context, job *engine.Job) {
	permit, confirm := job.Permit, job.Confirm
	job.Confirm = func(obs *observe.Observation, res draft.Result) error {
		res.Warnings = slices.Concat(g.problems, res.Warnings)
		return confirm(obs, res)
	}
	job.Permit = func(obs *observe.Observation, res draft.Result) error {
		if applied := obs.Control.Applied; applied != g.judged {
			g.judged, g.problems = applied, g.r.outdated(ctx, applied)
		}
		switch {
		case len(g.problems) > 0 && !g.lenient && !g.overridden():
			return errOutdated
		case permit != nil:
			return permit(obs, res)
		}
		return nil
	}
}

// overridden is true only for the commit that the person has named, so that a flag left in a script does not undo the next one.
func (g *commitGuard) overridden() bool {
	return len(g.problems) > 0 && g.undo != "" && strings.HasPrefix(g.judged.Commit, g.undo)
}

// note records that the run has applied its files, so that --cluster can use them even when their work tree is gone.
func (g *commitGuard) note(ctx context.Context, order orders.Sender) []report.Problem {
	applied, digest, folder := order.Observation.Control.Applied, memory.DigestOf(g.r.config.Files), ""
	if g.overridden() {
		folder = orders.FolderHere(g.r.config.Files.Dir)
	}
	if applied.Commit == "" || digest == applied.Files || digest == applied.ByHand {
		return nil
	}
	if err := order.AppliedByHand(ctx, digest, folder); err != nil {
		return []report.Problem{{
			Code: string(world.HoldNotLeft), Message: "Quorate could not record that these files were applied by hand: " + err.Error(),
			Remedy: "Nothing needs doing now. If a later command refuses these files, that command says which flag to add.",
		}}
	}
	return nil
}
