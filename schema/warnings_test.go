package schema

import (
	"testing"
	"time"
)

var defaultLimits = Limits{
	Window: 5 * time.Minute, QuotaPercent: 80, QuotaWithin: 4 * time.Hour, HistoryRevisions: 10000, FreePercent: 10,
	Fsync: 10 * time.Millisecond, Commit: 25 * time.Millisecond, RoundTripPercent: 10, LagEntries: 1000, Elections: 4,
	ClockSkew: time.Second, CompareEvery: 24 * time.Hour,
}

func TestEveryLimitOfAWarningCanBeSet(t *testing.T) {
	config := mustLoad(t, oneMember+`nodes: cp1: zone: "rack 7"
warnings: {window: "1m", quotaPercent: 90, quotaWithin: "24h", historyRevisions: 5, freePercent: 20, fsync: "20ms", commit: "50ms"
	roundTripPercent: 15, lagEntries: 7, elections: 9, clockSkew: "2s", compareEvery: "0s", ignore: ["slow-link", "zone-majority"]}`)
	expectEqual(t, config.Limits, Limits{
		Window: time.Minute, QuotaPercent: 90, QuotaWithin: 24 * time.Hour, HistoryRevisions: 5, FreePercent: 20,
		Fsync: 20 * time.Millisecond, Commit: 50 * time.Millisecond, RoundTripPercent: 15, LagEntries: 7, Elections: 9,
		ClockSkew: 2 * time.Second, Ignore: []string{"slow-link", "zone-majority"},
	})
	expectEqual(t, config.Nodes[0].Zone, "rack 7")
}

func TestMistakesInWarnings(t *testing.T) {
	checkVerdicts(t, []verdict{
		{"a misspelt code", oneMember + `warnings: ignore: ["slow-fsnyc"]`, 1, "invalid-value", `"slow-fsync"`},
		{"a problem that is no early warning", oneMember + `warnings: ignore: ["quorum-lost"]`, 1, "invalid-value", "quota-near"},
		{"a time without a unit", oneMember + `warnings: fsync: 10`, 1, "wrong-type", "duration"},
		{"a share beyond the whole", oneMember + `warnings: quotaPercent: 120`, 1, "invalid-value", "1 to 100"},
		{"a window too short", oneMember + `warnings: window: "10ms"`, 1, "invalid-value", "too short"},
		{"days", oneMember + `warnings: quotaWithin: "1d"`, 1, "invalid-value", "in the units ms, s, m or h"},
		{"comparisons that would stop the writes", oneMember + `warnings: compareEvery: "1ms"`, 1, "invalid-value", "apply no write"},
		{"an empty zone", oneMember + `nodes: cp1: zone: ""`, 1, "invalid-value", "is empty"},
	})
}
