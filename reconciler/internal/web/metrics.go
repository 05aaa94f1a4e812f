package web

import (
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/quorate/quorate/reconciler/report"
)

// describe labels the cluster as etcd_cluster, since many Prometheus setups already give every target a label "cluster".
func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("quorate_"+name, help, append([]string{"etcd_cluster"}, labels...), nil)
}

// These metrics describe the watcher itself, so they are served however old its observation is.
var (
	clusterHealth   = describe("cluster_health", "1 for the cluster's health, which is Stale when the observation is.", "health")
	observedStale   = describe("observation_stale", "1 if the observation is too old to vouch for, or has yet to be made.")
	observedAt      = describe("observation_timestamp_seconds", "When the cluster was last observed, or 0 if never.")
	observedAge     = describe("observation_age_seconds", "The age of the observation by the watcher's clock.")
	watchStalled    = describe("watch_stalled", "1 if the loop has stopped turning.")
	watchRole       = describe("watch_role", "1 for what this watcher is doing.", "role")
	holdSince       = describe("hold_timestamp_seconds", "When the hold began, while there is one.", "command")
	sourceInfo      = describe("source_info", "Where the files in force came from.", "location", "branch", "path", "commit")
	sourceProblem   = describe("source_problem", "1 if the source cannot be read, or its newest files are refused.")
	sourceLoadedAt  = describe("source_loaded_timestamp_seconds", "When the files came into force, or 0 if never.")
	sourceCheckedAt = describe("source_checked_timestamp_seconds", "When the source was last read with success, or 0 if never.")
	stepEvents      = describe("step_events_total", "Step events since the watcher started.", "action", "result")
)

// These metrics describe the cluster. They are left out while the observation is stale, because any value, even zero, could be false.
var (
	clusterInfo     = describe("cluster_info", "The cluster's ID, which is empty if there is no cluster.", "cluster_id")
	membersDeclared = describe("cluster_declared_members", "Members in the files.")
	voters          = describe("cluster_voters", "Voting members.")
	votersServing   = describe("cluster_serving_voters", "Voters that have just served a linearizable read.")
	faultTolerance  = describe("cluster_fault_tolerance", "How many more voters can fail without the loss of quorum.")
	memberAlive     = describe("member_alive", "1 if the member answered, with or without a quorum.", "node", "member_id")
	memberServing   = describe("member_serving", "1 if the member served a linearizable read.", "node", "member_id")
	memberLeader    = describe("member_leader", "1 if the member leads.", "node", "member_id")
	memberLearner   = describe("member_learner", "1 if the member is a learner.", "node", "member_id")
	subnetsWanted   = describe("subnets_wanted", "Nodes that should have a subnet.")
	subnetsPresent  = describe("subnets_present", "Nodes that should have a subnet, and do.")
	subnetsUsed     = describe("subnets_used", "Subnets in use in the scarcest address family.")
	subnetsCapacity = describe("subnets_capacity", "Subnets that the scarcest address family has room for.")
	machines        = describe("machines", "Machines of each health, while the files have a remediation.", "health")
	remediations    = describe("remediations", "Remediations, for each phase that has any.", "phase")
	snapshots       = describe("snapshots", "Snapshots of this cluster in the watcher's folder.")
	snapshotAge     = describe("snapshot_age_seconds", "The age of the newest snapshot, if there is one.")
	snapshotSize    = describe("snapshot_size_bytes", "The size of the newest snapshot, if there is one.")
	snapshotLate    = describe("snapshot_overdue", "1 if the newest snapshot is missing or too old, while the files have a schedule.")
	problems        = describe("problems", "Problems, for each code that has any.", "code")
	warnings        = describe("warnings", "Warnings, for each code that has any.", "code")
	pendingSteps    = describe("pending_steps", "Steps in the pending plan.")
	watchers        = describe("watchers", "Watchers that etcd listed when it last served.", "role")
)

var (
	healths = []report.Health{report.Healthy, report.Degraded, report.Unavailable, report.Stale}
	roles   = []report.Role{report.RoleActive, report.RoleStandby, report.RolePaused, report.RoleYielding, report.RoleDryRun}
	results = []report.Result{report.Started, report.Waiting, report.Failed, report.Done}
)

func metricsHandler(feed Feed) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{feed}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// collector makes every sample of a scrape from one status, so that they agree.
type collector struct{ feed Feed }

// Describe announces nothing, which the registry allows of a collector whose metrics come and go.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c collector) Collect(out chan<- prometheus.Metric) {
	status, all := c.feed.Status(), samples{}
	all.watcher(status, c.feed.Stalled())
	all.totals(c.feed.Totals())
	if !isStale(status) {
		all.cluster(status)
	}
	for key, value := range all {
		kind := prometheus.GaugeValue
		if key.desc == stepEvents {
			kind = prometheus.CounterValue
		}
		out <- prometheus.MustNewConstMetric(key.desc, kind, value, append([]string{label(status.Cluster)}, key.labels[:key.n]...)...)
	}
}

// samples adds up values that have the same labels, since one duplicate series would fail the whole scrape.
type samples map[series]float64

type series struct {
	desc   *prometheus.Desc
	labels [4]string
	n      int
}

func (all samples) add(desc *prometheus.Desc, value float64, labels ...string) {
	key := series{desc: desc, n: len(labels)}
	for i, text := range labels {
		key.labels[i] = label(text)
	}
	all[key] += value
}

func label(text string) string { return clip(strings.ToValidUTF8(text, "\uFFFD"), 256) }

func (all samples) watcher(s report.WatchStatus, stalled error) {
	health := s.Health
	if isStale(s) {
		health = report.Stale
	}
	for _, h := range healths {
		all.add(clusterHealth, truth(h == health), string(h))
	}
	all.add(observedStale, truth(isStale(s)))
	all.add(observedAt, timestamp(s.ObservedAt))
	if !s.ObservedAt.IsZero() {
		all.add(observedAge, s.AgeSeconds)
	}

	all.add(watchStalled, truth(stalled != nil))
	for _, role := range roles {
		all.add(watchRole, truth(role == s.Role), string(role))
	}
	if s.Hold != nil {
		all.add(holdSince, timestamp(s.Hold.Since), s.Hold.Command)
	}

	var commit string
	if s.Source.Commit != nil {
		commit = s.Source.Commit.ID
	}
	all.add(sourceInfo, 1, s.Source.Location, s.Source.Branch, s.Source.Path, commit)
	all.add(sourceProblem, truth(s.Source.Problem != nil))
	all.add(sourceLoadedAt, timestamp(s.Source.LoadedAt))
	all.add(sourceCheckedAt, timestamp(s.Source.CheckedAt))
}

func (all samples) totals(totals []Total) {
	for _, t := range totals {
		// Prometheus sees no increase in a counter that first appears at 1.
		for _, result := range results {
			all.add(stepEvents, 0, t.Action, string(result))
		}
		all.add(stepEvents, float64(t.Count), t.Action, string(t.Result))
	}
}

// cluster adds the cluster's metrics. Only members get a node label, so that the number of series does not grow with the workers.
func (all samples) cluster(s report.WatchStatus) {
	all.add(clusterInfo, 1, s.ClusterID)
	all.add(membersDeclared, float64(s.Declared))
	all.add(voters, float64(s.Voters))
	all.add(votersServing, float64(s.Serving))
	all.add(faultTolerance, float64(s.FaultTolerance))
	for _, m := range s.Members {
		all.add(memberAlive, truth(m.Alive), m.Node, m.ID)
		all.add(memberServing, truth(m.Serving), m.Node, m.ID)
		all.add(memberLeader, truth(m.Leader), m.Node, m.ID)
		all.add(memberLearner, truth(m.Learner), m.Node, m.ID)
	}
	if n := s.Subnets; n != nil {
		all.add(subnetsWanted, float64(n.Wanted))
		all.add(subnetsPresent, float64(n.Present))
		all.add(subnetsUsed, float64(n.Used))
		all.add(subnetsCapacity, float64(n.Capacity))
	}
	all.vitals(s)
	all.machines(s.Machines)
	all.backup(s.Backup)
	for _, p := range s.Problems {
		all.add(problems, 1, p.Code)
	}
	for _, p := range s.Warnings {
		all.add(warnings, 1, p.Code)
	}
	all.add(pendingSteps, float64(len(s.Steps)))
	for _, role := range roles {
		all.add(watchers, 0, string(role))
	}
	for _, w := range s.Watchers {
		all.add(watchers, 1, string(w.Role))
	}
}

func (all samples) machines(m *report.Machines) {
	if m == nil {
		return
	}
	all.add(machines, float64(m.Healthy), "healthy")
	all.add(machines, float64(m.Unhealthy), "unhealthy")
	all.add(machines, float64(m.Unknown), "unknown")
	for _, x := range m.Nodes {
		if x.Phase != "" {
			all.add(remediations, 1, x.Phase)
		}
	}
}

func (all samples) backup(b *report.Backup) {
	if b == nil {
		return
	}
	for _, s := range b.Stores {
		all.store(s)
	}
	all.add(snapshots, float64(b.Count))
	if b.Newest != nil {
		all.add(snapshotAge, b.Newest.AgeSeconds)
		all.add(snapshotSize, float64(b.Newest.Size))
	}
	if b.OverdueSeconds > 0 {
		all.add(snapshotLate, truth(overdue(b)))
	}
}

func overdue(b *report.Backup) bool {
	return b.OverdueSeconds > 0 && (b.Newest == nil || math.Abs(b.Newest.AgeSeconds) > b.OverdueSeconds)
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func timestamp(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.UnixMilli()) / 1000
}
