package web

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quorate/quorate/reconciler/report"
)

// These metrics are the figures behind the early warnings. Each is left out while it is not known.
var (
	memberDBSize    = describe("member_db_size_bytes", "The size of the member's database file.", "node", "member_id")
	memberDBInUse   = describe("member_db_in_use_bytes", "The part of the member's database that a defragmentation keeps.", "node", "member_id")
	memberQuota     = describe("member_quota_bytes", "The size at which the member's database stops all writes.", "node", "member_id")
	memberFullIn    = describe("member_quota_left_seconds", "The time until the database reaches its quota, while it grows.", "node", "member_id")
	memberFsync     = describe("member_fsync_p99_seconds", "The 99th percentile of the syncs of the member's log, over warnings.window.", "node", "member_id")
	memberCommit    = describe("member_commit_p99_seconds", "The 99th percentile of the commits of the member's database, over warnings.window.", "node", "member_id")
	memberRoundTrip = describe("member_round_trip_seconds", "The round trip to the member's slowest peer, by etcd's last two reports.", "node", "member_id")
	memberLag       = describe("member_lag_entries", "Committed entries that the member has yet to apply.", "node", "member_id")
	memberSkew      = describe("member_clock_skew_seconds", "How far the member's clock is sure to be ahead of the middle one of the members' clocks.", "node", "member_id")
	volumeSize      = describe("volume_size_bytes", "The size of a member's data or log volume.", "node", "member_id", "volume")
	volumeFree      = describe("volume_free_bytes", "The free space on a member's data or log volume.", "node", "member_id", "volume")
	volumeInodes    = describe("volume_free_inodes", "The free inodes on a member's data or log volume.", "node", "member_id", "volume")
	memberWarning   = describe("member_warning", "1 for each warning that stands for a member.", "node", "code")
	comparedAt      = describe("data_compared_timestamp_seconds", "When a watcher on this state folder last compared the members' data.")
)

func (all samples) vitals(s report.WatchStatus) {
	for _, m := range s.Members {
		v := m.Vitals
		for desc, value := range map[*prometheus.Desc]float64{
			memberDBSize: float64(v.DBSize), memberDBInUse: float64(v.DBInUse), memberQuota: float64(v.Quota), memberFullIn: v.FullInSeconds,
			memberFsync: v.FsyncSeconds, memberCommit: v.CommitSeconds, memberRoundTrip: v.RoundTripSeconds,
		} {
			if value > 0 {
				all.add(desc, value, m.Node, m.ID)
			}
		}
		if v.DBSize > 0 {
			all.add(memberLag, float64(v.LagEntries), m.Node, m.ID)
			all.add(memberSkew, v.ClockSkewSeconds, m.Node, m.ID)
		}
		for _, volume := range v.Volumes {
			kind := "data"
			if volume.Log {
				kind = "log"
			}
			all.add(volumeSize, float64(volume.Size), m.Node, m.ID, kind)
			all.add(volumeFree, float64(volume.Free), m.Node, m.ID, kind)
			if volume.Inodes > 0 {
				all.add(volumeInodes, float64(volume.FreeInodes), m.Node, m.ID, kind)
			}
		}
	}
	for _, p := range s.Warnings {
		if slices.ContainsFunc(s.Members, func(m report.Member) bool { return m.Node == p.Node }) {
			all.add(memberWarning, 1, p.Node, p.Code)
		}
	}
	if !s.ComparedAt.IsZero() {
		all.add(comparedAt, timestamp(s.ComparedAt))
	}
}
