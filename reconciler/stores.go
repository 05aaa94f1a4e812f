package reconciler

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/ship"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// shipPatience is how long status waits for a write that a watcher is about to ship.
const shipPatience = 1500 * time.Millisecond

// readStores begins to list the stores, beside an observation. The function that it returns adds them to the status that was made from that observation.
func (r *Reconciler) readStores(ctx context.Context) func(*report.Status, *observe.Observation) {
	a, deadline := archive.Of(r.config, r.stateDir), time.Now().Add(statusBudget)
	read := func(stores ...store.Store) []archive.Catalog {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		return a.Read(ctx, archive.Recent, stores...)
	}
	listed := make(chan []archive.Catalog, 1)
	go func() { listed <- read(a.Kept()...) }()
	return func(status *report.Status, obs *observe.Observation) {
		identity := ownerOf(&obs.Observed, a.Name)
		if identity == nil {
			return
		}
		current, drills := obs.ServedRevision(identity.ID), a.Drills()
		var states []world.StoreState
		for _, c := range <-listed {
			state := c.State(*identity)
			lags := func() bool {
				return a.Settings.Continuous && c.Err == nil && state.Revision < current && time.Since(state.At) > ship.StallAfter
			}
			// The first write after a pause looks like a stall until it is shipped.
			for end := time.Now().Add(shipPatience); lags() && len(status.Watchers) > 0 && time.Now().Before(end) && timing.Sleep(ctx, shipPatience/6); {
				if again := read(c.Store)[0]; again.Err == nil {
					c, state = again, again.State(*identity)
				}
			}
			if state.Drill = drills[state.Location]; lags() {
				state.Stalled = whyStalled(c, *identity, len(status.Watchers) > 0)
			}
			states = append(states, state)
		}
		r.addStores(status, states, current)
	}
}

func whyStalled(c archive.Catalog, identity world.Identity, watched bool) string {
	_, stranded := c.Stranded(&identity)
	switch {
	case !watched:
		return "no watcher runs"
	case stranded != nil:
		return stranded.Error()
	case c.Newest(identity.ID, identity.UID) == nil:
		return "the change log has no snapshot to start from yet"
	}
	return "the watcher has not stored those writes"
}

// addStores adds the stores to a status, whose Backup and Warnings it replaces and does not change. current is the cluster's revision, or 0.
func (r *Reconciler) addStores(status *report.Status, states []world.StoreState, current int64) {
	if status.Backup == nil {
		return
	}
	backup := *status.Backup
	status.Backup = &backup
	status.Warnings = slices.Concat(status.Warnings, r.keyMismatch(), r.failedRetentions())
	for _, s := range states {
		shown := report.Store{
			Location: s.Location, OffHost: world.InBucket(s.Location), Reachable: s.Unreachable == "", Revision: s.Revision, At: s.At, BeforeRecovery: s.BeforeRecovery,
			Continuous: r.config.Backup.Continuous, Stalled: s.Stalled != "" && current > 0, LagSeconds: s.Lag.Round(time.Millisecond).Seconds(), Drill: drillOf(s.Location, s.Drill),
		}
		if current > 0 && s.Revision > 0 {
			shown.RevisionsAtRisk = new(max(0, current-s.Revision))
		}
		// A folder that holds only snapshots has a warning of its own.
		if !shown.OffHost && !shown.Continuous {
			s.Unreachable = ""
		}
		backup.Stores = append(backup.Stores, shown)
		status.Warnings = append(status.Warnings, convert(upkeep.StoreWarnings(s, current > 0, time.Now(), r.target), problemOf)...)
	}
}

func (r *Reconciler) failedRetentions() (warnings []report.Problem) {
	for _, f := range archive.Of(r.config, r.stateDir).FailedRetentions() {
		warnings = append(warnings, problemOf(upkeep.RetentionProblem(f, r.target)))
	}
	return warnings
}

func (r *Reconciler) keyMismatch() []report.Problem {
	if err := pack.Keys(r.config.Backup.Encrypt).Mismatch(); err != nil {
		return []report.Problem{{
			Code: string(world.BackupUnread), Message: err.Error(),
			Remedy: fmt.Sprintf("Add the public key that `age-keygen -y` prints for the identity file to backup.encrypt.recipients, and run %s. Or set backup.encrypt.identityFile to the right identity.", world.Command("snapshot", r.target)),
		}}
	}
	return nil
}
