package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

type facts struct {
	report.WatchStatus
	observed json.RawMessage
	stalled  error
	trouble  Trouble
	totals   []Total
}

// fakeFeed's observation is always of the same age, as if it were renewed all the time.
type fakeFeed struct {
	mu    sync.Mutex
	facts facts
}

// edit's functions must replace a list rather than change it, since readers share it.
func (f *fakeFeed) edit(changes ...func(*facts)) *fakeFeed {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, change := range changes {
		change(&f.facts)
	}
	return f
}

func (f *fakeFeed) read() facts {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.facts
}

func (f *fakeFeed) Status() report.WatchStatus { return f.read().WatchStatus }
func (f *fakeFeed) Stalled() error             { return f.read().stalled }
func (f *fakeFeed) Trouble() Trouble           { return f.read().trouble }
func (f *fakeFeed) Totals() []Total            { return f.read().totals }

func (f *fakeFeed) Observed() (json.RawMessage, error) {
	if observed := f.read().observed; observed != nil {
		return observed, nil
	}
	return nil, errors.New("nothing has been observed yet")
}

func newFeed(changes ...func(*facts)) *fakeFeed { return new(fakeFeed).edit(healthy).edit(changes...) }

func member(n int, up bool, detail string) report.Member {
	name := fmt.Sprint("cp", n)
	return report.Member{Name: name, Node: name, ID: fmt.Sprint("8238fb8747162a1", n), Alive: up, Serving: up, Leader: n == 1, Version: "3.7.4", Detail: detail,
		ClientURLs: []string{fmt.Sprintf("https://192.0.2.1%d:2379", n)}}
}

func healthy(f *facts) {
	now := time.Now()
	commit := &report.Commit{ID: strings.Repeat("4be1f09c", 5), Author: "Ada <ada@example.com>", Subject: "Add w7", Time: now.Add(-3 * time.Hour)}
	f.WatchStatus = report.WatchStatus{
		Status: report.Status{
			Summary: report.Summary{
				FormatVersion: report.FormatVersion, ObservedAt: now.Add(-1500 * time.Millisecond), Cluster: "prod", ClusterID: "7f3a91c2e0b45d18",
				Declared: 3, Voters: 3, Serving: 3, FaultTolerance: 1,
			},
			Health:   report.Healthy,
			Members:  []report.Member{member(1, true, "serving"), member(2, true, "serving"), member(3, true, "serving")},
			Watchers: []report.Watcher{{Host: "mgmt1", PID: 812, StateDir: "/var/lib/quorate/prod", Since: now.Add(-72 * time.Hour), RoleSince: now.Add(-5 * time.Hour), Role: report.RoleActive}},
			Subnets:  &report.Subnets{Wanted: 7, Present: 7, Used: 7, Capacity: 512},
			Backup: &report.Backup{
				Dir: "/var/backups/etcd", Count: 24, OverdueSeconds: 7200,
				Newest: &report.SnapshotFile{TakenAt: now.Add(-20 * time.Minute), AgeSeconds: 1200, Revision: 9041, Size: 1 << 20},
				Stores: []report.Store{{
					Location: "s3://backups/prod", OffHost: true, Reachable: true, Revision: 9100, At: now, RevisionsAtRisk: new(int64(0)), Continuous: true,
					Drill: &report.Drill{At: now.Add(-time.Hour), Outcome: "passed"},
				}},
			},
		},
		AgeSeconds: 1.5, StaleAfterSeconds: 15, Role: report.RoleActive, Target: "/srv/etcd/prod",
		Source: report.Source{Location: "git.example.com:ops/etcd.git", Branch: "main", Path: "prod", Commit: commit, LoadedAt: now.Add(-time.Hour), CheckedAt: now},
		History: []report.Record{{
			Event:  report.Event{Time: now.Add(-time.Hour), Action: "subnet.allocate", Node: "w7", Result: report.Done},
			Reason: "10.129.2.0/23 is free", Commit: commit.ID, Author: commit.Author, Command: "watch", By: "root@mgmt1",
		}},
	}
	f.observed, f.totals = json.RawMessage(`{"now":1}`), []Total{{"subnet.allocate", report.Done, 1}}
}

var unreachable = report.Problem{Code: "host-unreachable", Node: "cp3", Message: "ssh cp3:22 timed out", Remedy: "Bring the host back, or run `quorate forget prod --node cp3`."}

// troubled fills every optional part of a status.
func troubled(f *facts) {
	refused := report.Problem{Code: "source-invalid", Message: "cluster.cue:12: unknown field rolle", Remedy: "Correct the file, and push."}
	f.Health, f.Serving, f.FaultTolerance, f.Role = report.Degraded, 2, 0, report.RolePaused
	f.Members = []report.Member{f.Members[0], f.Members[1], member(3, false, "connection refused")}
	f.Problems, f.Source.Problem = []report.Problem{unreachable, refused, {Code: "alarm", Node: "cp1", Message: "NOSPACE", Remedy: "Compact."}}, &refused
	f.Warnings = []report.Problem{{Code: "probe-cluster-wide", Node: "cp2", Message: "its probe tests the cluster", Remedy: "Probe /livez."}}
	f.Machines = &report.Machines{Healthy: 4, Unhealthy: 2, Unknown: 1, Nodes: []report.Machine{{Node: "w1", Health: "unhealthy", Phase: "failed"}}}
	f.Hold = &report.Hold{Command: "pause", Since: time.Now().Add(-10 * time.Minute), By: "ada@mgmt1", Reason: "rack move"}
	f.Steps = []report.Step{{Action: "member.remove", Node: "cp3", Reason: "retired and not answering", Disruptive: true}}
	f.Cause = &report.Cause{Kind: report.CauseMember, Node: "cp3", Summary: "cp3 is not answering, and its host cannot be reached", Since: time.Now().Add(-4 * time.Minute)}
	f.Timeline = append(slices.Clip(f.Timeline), report.Period{Cause: *f.Cause, Health: f.Health})
	measured(f)
}

// measured gives the members that serve an hour of figures.
func measured(f *facts) {
	now := time.Now()
	f.Members, f.Trends, f.ComparedAt = slices.Clone(f.Members), nil, now.Add(-time.Hour)
	for i, m := range f.Members {
		trend := report.Trend{ID: m.ID}
		for n := range 120 {
			trend.Points = append(trend.Points, report.Point{
				Time: now.Add(time.Duration(n-119) * 30 * time.Second), DBSize: int64(400+2*n) << 20, FsyncSeconds: 0.002 + 0.0002*float64((n/4+i)*7%11),
			})
		}
		if f.Trends = append(f.Trends, trend); m.Serving {
			f.Members[i].Vitals = report.Vitals{
				DBSize: 638 << 20, DBInUse: 500 << 20, Quota: 2 << 30, FullInSeconds: 21000, FsyncSeconds: 0.0034, CommitSeconds: 0.008, RoundTripSeconds: 0.001,
				Volumes: []report.Volume{{Path: "/var/lib/etcd", Size: 20 << 30, Free: 12 << 30, Inodes: 1000, FreeInodes: 900}},
			}
		}
	}
}

func stale(f *facts) { f.Health, f.Stale, f.AgeSeconds = report.Stale, true, 300 }

func unobserved(f *facts) {
	*f = facts{WatchStatus: report.WatchStatus{Status: report.Status{Health: report.Stale}, Stale: true, StaleAfterSeconds: 15}}
}

func huge(f *facts) {
	f.Problems, f.Steps = nil, nil
	for i := range 5000 {
		node := fmt.Sprint("w", i)
		f.Problems = append(f.Problems, report.Problem{Code: "subnet-held", Node: node, Message: "it is not in the files", Remedy: "Prune it."})
		f.Steps = append(f.Steps, report.Step{Action: "subnet.allocate", Node: node, Reason: "it has none"})
	}
}

var must = etcdtest.Must

// serve returns the URL of a server that ends with the test.
func serve(t *testing.T, feed Feed) string {
	t.Helper()
	url, _ := serveOn(t, "0", feed)
	return url
}

func serveOn(t *testing.T, address string, feed Feed) (url string, stop func()) {
	t.Helper()
	l, err := Listen(address)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- Serve(ctx, l, feed) }()
	stop = sync.OnceFunc(func() {
		cancel()
		must(t, <-ended)
	})
	t.Cleanup(stop)
	return "http://" + l.Addr().String(), stop
}

type reply struct {
	code   int
	header http.Header
	body   string
}

func get(t *testing.T, url string) reply {
	t.Helper()
	return ask(t, http.MethodGet, url, "")
}

func ask(t *testing.T, method, url, host string) reply {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	must(t, err)
	request.Host = host
	response, err := http.DefaultTransport.RoundTrip(request)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return reply{response.StatusCode, response.Header, string(body)}
}

func has(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, clip(text, 5000))
		}
	}
}

func lacks(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			t.Errorf("%q is in:\n%s", phrase, clip(text, 5000))
		}
	}
}
