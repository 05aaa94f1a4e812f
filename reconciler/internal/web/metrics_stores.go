package web

import (
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// Only the watcher that keeps the backups has these metrics.
var (
	storeReachable = describe("backup_store_reachable", "1 if the store can be listed and written to.", "store")
	storeAtRisk    = describe("backup_revisions_at_risk", "Revisions that the store lacks, if it has a snapshot.", "store")
	logLag         = describe("change_log_lag_seconds", "The age of the oldest write that the store's change log may lack.", "store")
	logStalled     = describe("change_log_stalled", "1 if the store's change log does not keep up with a cluster that serves.", "store")
	drillFailed    = describe("backup_drill_failed", "1 if the last drill with the store has failed, and 0 if it has passed.", "store")
	drillAt        = describe("backup_drill_timestamp_seconds", "When that drill began.", "store")
)

func (all samples) store(s report.Store) {
	all.add(storeReachable, truth(s.Reachable), s.Location)
	if s.RevisionsAtRisk != nil {
		all.add(storeAtRisk, float64(*s.RevisionsAtRisk), s.Location)
	}
	if s.Continuous {
		all.add(logLag, s.LagSeconds, s.Location)
		all.add(logStalled, truth(s.Stalled), s.Location)
	}
	if d := s.Drill; d != nil && d.Outcome != string(world.OutcomeSkipped) {
		all.add(drillFailed, truth(d.Outcome == string(world.OutcomeFailed)), s.Location)
		all.add(drillAt, timestamp(d.At), s.Location)
	}
}
