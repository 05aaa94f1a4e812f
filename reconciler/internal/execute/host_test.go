package execute

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/planner/budget"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// recordingHost notes what the executor asks of a host, and in which order. Package host tests what each request does.
type recordingHost struct {
	host.Driver
	session recordingSession
	fence   uint64
	version string
}

func (h *recordingHost) Binary(context.Context, world.HostSpec, string) world.Binary {
	return world.Binary{Version: h.version}
}

func (h *recordingHost) Open(_ context.Context, _ world.HostSpec, fence uint64) (host.Session, error) {
	if fence != h.fence {
		return nil, host.ErrSuperseded
	}
	return &h.session, nil
}

type recordingSession struct {
	host.Session
	found world.Host
	calls []string
	// during runs in the call of its name, and fails has that call's error.
	during map[string]func()
	fails  map[string]error
}

func (s *recordingSession) call(name string) error {
	if s.calls = append(s.calls, name); s.during[name] != nil {
		s.during[name]()
	}
	return s.fails[name]
}

func (s *recordingSession) Inspect(context.Context) world.Host               { return s.found }
func (s *recordingSession) MarkVolumes(context.Context, world.Volumes) error { return nil }
func (s *recordingSession) Mark(context.Context, *world.HostMarker) error    { return s.call("mark") }
func (s *recordingSession) Prepare(context.Context, world.Launch) error      { return s.call("prepare") }
func (s *recordingSession) Start(context.Context, world.Launch) error        { return s.call("start") }
func (s *recordingSession) Stop(context.Context) error                       { return s.call("stop") }
func (s *recordingSession) Quiet(context.Context) error                      { return s.call("quiet") }
func (s *recordingSession) Clear(context.Context) error                      { return s.call("clear") }
func (s *recordingSession) Tidy(context.Context, string) error               { return s.call("tidy") }
func (s *recordingSession) Quarantine(context.Context, string) error         { return s.call("quarantine") }
func (s *recordingSession) Close() error                                     { return s.call("close") }

// onRecordingHost returns a step for member 1 of cluster 9, and a host that is as the step expects.
func onRecordingHost(t *testing.T, action world.Action) (world.Step, *recordingHost) {
	t.Helper()
	disk := world.Disk{State: world.DiskIntact, Member: 1, Cluster: 9, Mount: "/data"}
	step := world.Step{Action: action, Cluster: 9, Member: 1, Payload: &world.HostChange{
		HostSpec: world.HostSpec{DataDir: "/data/etcd"}, ChangeCount: 4, Holds: disk,
		Launch: &world.Launch{Config: world.MemberConfig{Binary: "/bin/etcd", Version: "3.5.1"}},
	}}
	if action == world.EtcdRestart {
		step.Grant = granted(t, budget.Restart, 1, 1, 2, 3)
	}
	return step, &recordingHost{fence: 4, version: "3.5.2", session: recordingSession{found: world.Host{Disk: disk}, during: map[string]func(){}}}
}

// granted asks the gate to disrupt one member of a healthy cluster.
func granted(t *testing.T, kind budget.Kind, target world.MemberID, members ...world.MemberID) budget.Grant {
	t.Helper()
	cluster := budget.Budget{Quorum: true}
	for _, id := range members {
		cluster.Members = append(cluster.Members, budget.Member{ID: id, Node: id.String(), Serving: true})
	}
	grant, refusal := cluster.Allow(budget.Disruption{Kind: kind, Node: target.String(), Members: []world.MemberID{target}, WayBack: true})
	if refusal != nil {
		t.Fatal(refusal.Message)
	}
	return grant
}

func (h *recordingHost) wantCalls(t *testing.T, want string) {
	t.Helper()
	if !slices.Equal(h.session.calls, strings.Fields(want)) {
		t.Errorf("the host was asked to %q, want %q", h.session.calls, want)
	}
}

func wantNotYet(t *testing.T, err error, words string) {
	t.Helper()
	if etcdtest.WantError(t, err, words); !IsNotYet(err) {
		t.Fatalf("the step has failed for good, and should be planned again: %v", err)
	}
}

func TestChangesToAHostComeInASafeOrder(t *testing.T) {
	for action, want := range map[world.Action]string{
		world.EtcdStart:         "mark start close",
		world.EtcdRestart:       "mark prepare stop start close",
		world.EtcdClear:         "quiet stop clear tidy mark close",
		world.DataDirQuarantine: "quiet stop clear tidy quarantine mark close",
	} {
		t.Run(string(action), func(t *testing.T) {
			step, h := onRecordingHost(t, action)
			etcdtest.Must(t, Executor{Hosts: h}.Do(t.Context(), step))
			h.wantCalls(t, want)
		})
	}
}

func TestADisruptionNeedsItsOwnGrant(t *testing.T) {
	for name, grant := range map[string]world.Grant{
		"none":                nil,
		"one that is empty":   budget.Grant{},
		"for another member":  granted(t, budget.Restart, 2, 1, 2, 3),
		"for another purpose": granted(t, budget.Remove, 1, 1, 2, 3),
	} {
		t.Run(name, func(t *testing.T) {
			step, h := onRecordingHost(t, world.EtcdRestart)
			step.Grant = grant
			etcdtest.WantError(t, Executor{Hosts: h}.Do(t.Context(), step), "without passing the safety checks")
			h.wantCalls(t, "")
		})
	}
}

func TestAHostThatHasChangedSinceThePlanIsLeftAlone(t *testing.T) {
	for name, change := range map[string]func(*world.Host){
		"another member's data":  func(h *world.Host) { h.Disk.Member = 2 },
		"another cluster's data": func(h *world.Host) { h.Disk.Cluster = 8 },
		"a wiped data dir":       func(h *world.Host) { h.Disk = world.Disk{State: world.DiskEmpty, Mount: "/data"} },
		"another volume":         func(h *world.Host) { h.Disk.Mount = "/" },
		"another log volume":     func(h *world.Host) { h.Disk.WALMount = "/log" },
	} {
		for _, action := range []world.Action{world.EtcdStart, world.EtcdRestart, world.DataDirQuarantine} {
			t.Run(name+"/"+string(action), func(t *testing.T) {
				step, h := onRecordingHost(t, action)
				change(&h.session.found)
				wantNotYet(t, Executor{Hosts: h}.Do(t.Context(), step), "/data/etcd has changed")
				h.wantCalls(t, "close")
			})
		}
	}
}

func TestAHostThatAnotherRunHasChangedIsLeftAlone(t *testing.T) {
	step, h := onRecordingHost(t, world.EtcdStart)
	h.fence++
	if err := (Executor{Hosts: h}).Do(t.Context(), step); !errors.Is(err, host.ErrSuperseded) {
		t.Errorf("got the error %v", err)
	}
	h.wantCalls(t, "")
}

func TestARestartStopsNothingUnlessTheStartIsReady(t *testing.T) {
	t.Run("the program is of another minor version now", func(t *testing.T) {
		step, h := onRecordingHost(t, world.EtcdRestart)
		h.version = "3.6.0"
		etcdtest.WantError(t, Executor{Hosts: h}.Do(t.Context(), step), "was etcd 3.5.1, and is 3.6.0 now")
		h.wantCalls(t, "")
	})
	t.Run("the preparation fails", func(t *testing.T) {
		step, h := onRecordingHost(t, world.EtcdRestart)
		h.session.fails = map[string]error{"prepare": errors.New("no such image")}
		etcdtest.WantError(t, Executor{Hosts: h}.Do(t.Context(), step), "no such image")
		h.wantCalls(t, "mark prepare close")
	})
	t.Run("the volume goes during the preparation", func(t *testing.T) {
		step, h := onRecordingHost(t, world.EtcdRestart)
		h.session.during["prepare"] = func() { h.session.found.Disk = world.Disk{State: world.DiskNotMounted} }
		wantNotYet(t, Executor{Hosts: h}.Do(t.Context(), step), "has changed")
		h.wantCalls(t, "mark prepare close")
	})
}

func TestDataThatAppearsDuringACleanupIsNotQuarantined(t *testing.T) {
	step, h := onRecordingHost(t, world.DataDirQuarantine)
	h.session.during["stop"] = func() { h.session.found.Disk.Member = 2 }
	wantNotYet(t, Executor{Hosts: h}.Do(t.Context(), step), "has changed")
	h.wantCalls(t, "quiet stop close")
}
