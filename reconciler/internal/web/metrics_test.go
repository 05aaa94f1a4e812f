package web

import (
	"net/http"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/report"
)

// scrape returns Quorate's own samples.
func scrape(t *testing.T, feed Feed) string {
	t.Helper()
	r := get(t, serve(t, feed)+"/metrics")
	if r.code != http.StatusOK {
		t.Fatalf("%+v", r)
	}
	has(t, r.body, "\ngo_goroutines ", "\nprocess_cpu_seconds_total ")
	var own strings.Builder
	for line := range strings.Lines(r.body) {
		if strings.HasPrefix(line, "quorate_") {
			own.WriteString(line)
		}
	}
	return own.String()
}

func TestMetricsFollowTheStatus(t *testing.T) {
	t.Parallel()
	has(t, scrape(t, newFeed(troubled)),
		`quorate_cluster_health{etcd_cluster="prod",health="Degraded"} 1`,
		`quorate_cluster_health{etcd_cluster="prod",health="Healthy"} 0`,
		`quorate_cluster_fault_tolerance{etcd_cluster="prod"} 0`,
		`quorate_cluster_serving_voters{etcd_cluster="prod"} 2`,
		`quorate_member_alive{etcd_cluster="prod",member_id="8238fb8747162a13",node="cp3"} 0`,
		`quorate_member_leader{etcd_cluster="prod",member_id="8238fb8747162a11",node="cp1"} 1`,
		`quorate_observation_stale{etcd_cluster="prod"} 0`,
		`quorate_source_problem{etcd_cluster="prod"} 1`,
		`quorate_subnets_capacity{etcd_cluster="prod"} 512`,
		`quorate_watch_role{etcd_cluster="prod",role="paused"} 1`,
		`quorate_step_events_total{action="subnet.allocate",etcd_cluster="prod",result="done"} 1`,
		`quorate_step_events_total{action="subnet.allocate",etcd_cluster="prod",result="failed"} 0`,
	)
}

func TestTheNewestSnapshotIsShown(t *testing.T) {
	t.Parallel()
	feed := newFeed()
	has(t, scrape(t, feed), `quorate_snapshot_age_seconds{etcd_cluster="prod"} 1200`, `quorate_snapshot_overdue{etcd_cluster="prod"} 0`)
	has(t, get(t, serve(t, feed)+"/").body, "24 snapshots, on schedule", "20 min</span> old")

	feed.edit(func(f *facts) { f.Backup = &report.Backup{OverdueSeconds: 7200} })
	has(t, scrape(t, feed), `quorate_snapshots{etcd_cluster="prod"} 0`, `quorate_snapshot_overdue{etcd_cluster="prod"} 1`)
	lacks(t, scrape(t, feed), "snapshot_age")
	has(t, get(t, serve(t, feed)+"/").body, "0 snapshots, overdue")

	feed.edit(func(f *facts) { f.Backup = &report.Backup{} })
	lacks(t, scrape(t, feed), "snapshot_overdue")
}

func TestStaleMetricsClaimNothing(t *testing.T) {
	t.Parallel()
	old, none := scrape(t, newFeed(stale)), scrape(t, newFeed(unobserved))
	for _, text := range []string{old, none} {
		has(t, text, `health="Stale"} 1`, `health="Healthy"} 0`)
		lacks(t, text, "_member", "_voters", "_tolerance", "_subnets", "_pending", "_watchers", "_snapshot")
	}
	has(t, old, `quorate_observation_stale{etcd_cluster="prod"} 1`, `quorate_observation_age_seconds{etcd_cluster="prod"} 300`)
	has(t, none, `quorate_observation_timestamp_seconds{etcd_cluster=""} 0`)
	lacks(t, none, "_age_")
}

func TestSeriesDoNotGrowWithTheNodes(t *testing.T) {
	t.Parallel()
	text := scrape(t, newFeed(huge))
	has(t, text, `quorate_problems{code="subnet-held",etcd_cluster="prod"} 5000`)
	if n := strings.Count(text, "\n"); n > 60 {
		t.Errorf("there are %d series", n)
	}
}

func TestOddTextDoesNotFailAScrape(t *testing.T) {
	t.Parallel()
	text := scrape(t, newFeed(func(f *facts) {
		f.Cluster, f.Source.Location, f.Source.Path = "a\xff", "x\"} 1\nquorate_fake 1\\", strings.Repeat("é", 1000)
		f.Members = []report.Member{{Node: "n\xfe"}, {Node: "n\xff"}}
	}))
	has(t, text, "etcd_cluster=\"a\uFFFD\"", `location="x\"} 1\nquorate_fake 1\\"`, "é…")
	lacks(t, text, "\nquorate_fake")
}
