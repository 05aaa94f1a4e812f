package schema

import (
	"fmt"
	"time"
)

// Limits are the figures past which Quorate gives an early warning. The files have them under `warnings`.
type Limits struct {
	// Window is the time over which a watcher measures latency. Its other periods are multiples of this.
	Window time.Duration
	// QuotaPercent is a share of the quota, and QuotaWithin the least time that may be left until the quota is reached.
	QuotaPercent int
	QuotaWithin  time.Duration
	// HistoryRevisions is how much history may be kept if nobody compacts it.
	HistoryRevisions int
	// FreePercent is the least share of a volume's space, and of its inodes, that must be free.
	FreePercent int
	// Fsync and Commit are 99th percentiles.
	Fsync, Commit time.Duration
	// RoundTripPercent is a share of the election timeout.
	RoundTripPercent      int
	LagEntries, Elections int
	ClockSkew             time.Duration
	// CompareEvery is how often a watcher compares the members' data, or 0 for never.
	CompareEvery time.Duration
	// Ignore has the codes of the early warnings that are not given.
	Ignore []string
}

func (d *decoder) limits(f field) Limits {
	limits := Limits{
		Window:           f.get("window").duration(),
		QuotaPercent:     f.get("quotaPercent").integer(),
		QuotaWithin:      f.get("quotaWithin").duration(),
		HistoryRevisions: f.get("historyRevisions").integer(),
		FreePercent:      f.get("freePercent").integer(),
		Fsync:            f.get("fsync").duration(),
		Commit:           f.get("commit").duration(),
		RoundTripPercent: f.get("roundTripPercent").integer(),
		LagEntries:       f.get("lagEntries").integer(),
		Elections:        f.get("elections").integer(),
		ClockSkew:        f.get("clockSkew").duration(),
		CompareEvery:     f.get("compareEvery").duration(),
		Ignore:           f.get("ignore").texts(),
	}
	// A short window makes everything quick, as a trial needs.
	if every, shortest := limits.CompareEvery, min(limits.Window, 5*time.Minute); every > 0 && every < shortest {
		d.fail(f.get("compareEvery").at, "invalid-value", fmt.Sprintf("%s is too short, since the members apply no write while their data is compared", every),
			fmt.Sprintf(`Write at least %q, or "0s" for no comparison. The default is "24h".`, shortest))
	}
	return limits
}
