package observe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// observerOf returns an observer whose files declare those members, as processes on this machine.
func observerOf(t *testing.T, members ...etcdtest.Member) Observer {
	t.Helper()
	cue := "cluster: name: \"lab\"\netcd: {access: \"local\", runner: \"process\"}\n"
	for i, m := range members {
		cue += fmt.Sprintf("nodes: cp%d: {role: \"etcd\", address: \"127.0.0.1\", etcd: {clientPort: %d, peerPort: %d, dataDir: %q}}\n", i+1, m.ClientPort, m.PeerPort, m.DataDir)
	}
	config, err := schema.LoadTrusted(schema.Files{Dir: t.TempDir(), Content: map[string][]byte{"cluster.cue": []byte(cue)}})
	etcdtest.Must(t, err)
	stateDir, pool := t.TempDir(), shell.NewPool()
	t.Cleanup(pool.Close)
	return Observer{
		Config: config, StateDir: stateDir, Etcd: &etcd.Client{}, Shell: pool,
		Hosts: host.New(stateDir, etcdtest.Quorate(t), pool), Background: NewBackground(t.Context()),
	}
}

// observeUntil observes again if a busy machine has made a member miss its time.
func observeUntil(t *testing.T, o Observer, local world.Memory, what string, holds func(*Observation) bool) (obs *Observation) {
	t.Helper()
	etcdtest.Eventually(t, what, func() bool {
		var err error
		obs, err = o.Observe(t.Context(), local)
		etcdtest.Must(t, err)
		return holds(obs)
	})
	return obs
}

func serving(n int) func(*Observation) bool {
	return func(obs *Observation) bool {
		return len(slices.DeleteFunc(slices.Clone(obs.Clients), func(a world.ClientAnswer) bool { return !a.Serving })) == n
	}
}

func answerOf(t *testing.T, obs *Observation, m etcdtest.Member) world.ClientAnswer {
	t.Helper()
	i := slices.IndexFunc(obs.Clients, func(a world.ClientAnswer) bool { return a.URL == m.ClientURL })
	if i < 0 {
		t.Fatalf("%s was not asked: %+v", m.ClientURL, obs.Clients)
	}
	return obs.Clients[i]
}

func put(t *testing.T, m etcdtest.Member, key, value string) {
	t.Helper()
	etcdtest.Eventually(t, "a write", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), readTimeout)
		defer cancel()
		return new(etcd.Client).With(m.ClientURL, func(e etcd.Endpoint) error {
			_, err := e.KV.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
			return err
		}) == nil
	})
}

func TestMembersThatTheFilesLackAreFoundAndNothingIsWritten(t *testing.T) {
	t.Parallel()
	members := etcdtest.Start(t, 3)
	o := observerOf(t, members[0])
	obs := observeUntil(t, o, world.Memory{}, "three members to serve", serving(3))
	first := answerOf(t, obs, members[0])
	if obs.Cluster != first.Cluster || obs.Mirror == nil || len(obs.Peers) != 3 || len(first.Members) != 3 {
		t.Errorf("the observation is %+v", obs)
	}
	if leader := obs.Serving(obs.Cluster)[0]; obs.Endpoints()[0] != leader.URL || leader.Member != leader.Leader {
		t.Errorf("the first of the endpoints %q is not the leader's", obs.Endpoints())
	}
	if len(obs.Hosts) != 1 {
		t.Fatalf("the hosts are %+v, and the files declare one", obs.Hosts)
	}
	for _, found := range obs.Hosts {
		if found.Disk.Member != first.Member || found.Disk.Cluster != first.Cluster || !found.Process.Running || found.Process.Managed {
			t.Errorf("the host of member %s is %+v", first.Member, found)
		}
	}

	again := observeUntil(t, o, world.Memory{}, "three members to serve", serving(3))
	if written, err := os.ReadDir(o.StateDir); err != nil || len(written) > 0 || answerOf(t, again, members[0]).Revision != first.Revision {
		t.Errorf("observing has changed etcd, or written %v to the state folder (%v)", written, err)
	}
}

func TestADeadMemberIsToldFromAFrozenOneAndFromOneWithoutAQuorum(t *testing.T) {
	t.Parallel()
	members := etcdtest.Start(t, 3)
	o := observerOf(t, members...)
	etcdtest.Must(t, members[2].Process.Kill())
	obs := observeUntil(t, o, world.Memory{}, "two members to serve", func(obs *Observation) bool {
		return serving(2)(obs) && answerOf(t, obs, members[2]).Silent == etcd.Closed
	})
	if obs.Mirror == nil {
		t.Error("there is a quorum, and the memory in etcd was not read")
	}

	etcdtest.Must(t, members[1].Process.Signal(syscall.SIGSTOP))
	obs = observeUntil(t, o, world.Memory{}, "the last member to answer", func(obs *Observation) bool { return answerOf(t, obs, members[0]).Silent == "" })
	if last := answerOf(t, obs, members[0]); last.Serving || last.NotServing == "" || last.Member == 0 || obs.Mirror != nil {
		t.Errorf("without a quorum, the last member is %+v", last)
	}
	if frozen := answerOf(t, obs, members[1]); frozen.Silent == "" || frozen.Silent == etcd.Closed {
		t.Errorf("the frozen member is %+v", frozen)
	}
}

// lateHosts calls before ahead of each inspection.
type lateHosts struct {
	host.Driver
	before func()
}

func (h lateHosts) Inspect(ctx context.Context, at world.HostSpec) world.Host {
	h.before()
	return h.Driver.Inspect(ctx, at)
}

func TestAMemberThatEndsDuringAnObservationIsSeenAsEnded(t *testing.T) {
	t.Parallel()
	m := etcdtest.Start(t, 1)[0]
	o := observerOf(t, m)
	observeUntil(t, o, world.Memory{}, "the member to serve", serving(1))
	hosts := o.Hosts
	at := world.HostSpec{Access: schema.AccessLocal, Runner: schema.RunnerProcess, DataDir: m.DataDir}
	o.Hosts = lateHosts{hosts, sync.OnceFunc(func() {
		etcdtest.Must(t, m.Process.Kill())
		etcdtest.Eventually(t, "the member to end", func() bool {
			found := hosts.Inspect(t.Context(), at).Process
			return !found.Running && found.Unknown == ""
		})
	})}
	obs, err := o.Observe(t.Context(), world.Memory{})
	etcdtest.Must(t, err)
	if a := answerOf(t, obs, m); a.Silent == "" {
		t.Errorf("the member has ended, and its answer is %+v", a)
	}
}

func TestOfTwoClustersOnlyTheRightOneIsRead(t *testing.T) {
	t.Parallel()
	a, b := etcdtest.Start(t, 1)[0], etcdtest.Start(t, 1)[0]
	o := observerOf(t, a, b)
	obs := observeUntil(t, o, world.Memory{}, "both to serve", serving(2))
	if obs.Cluster != 0 || obs.Mirror != nil {
		t.Fatalf("cluster %s was picked without a reason", obs.Cluster)
	}
	idA, idB := answerOf(t, obs, a).Cluster, answerOf(t, obs, b).Cluster
	reads := func(why string, local world.Memory, want world.ClusterID) {
		t.Helper()
		if obs := observeUntil(t, o, local, "both to serve", serving(2)); obs.Cluster != want || obs.Mirror == nil {
			t.Errorf("cluster %s was read, and %s %s", obs.Cluster, want, why)
		}
	}

	put(t, b, memory.MarkerKey, fmt.Sprintf(`{"formatVersion":1,"name":"lab","uid":"b","clusterID":"%s"}`, idB))
	reads("has the name in the files", world.Memory{}, idB)
	reads("is remembered", world.Memory{Cluster: &world.Identity{Name: "lab", UID: "a", ID: idA}}, idA)
	o.Accepting = idA
	reads("was named by a person", world.Memory{}, idA)

	put(t, a, memory.MarkerKey, `{"formatVersion":2}`)
	etcdtest.Eventually(t, "the newer format to be refused", func() bool {
		_, err := o.Observe(t.Context(), world.Memory{})
		return errors.Is(err, versioned.ErrNewer) && strings.Contains(err.Error(), memory.MarkerKey)
	})
}

func TestAWatchersObserverSeesEachChangeInEtcd(t *testing.T) {
	t.Parallel()
	member := etcdtest.Start(t, 1)[0]
	o := observerOf(t, member)
	o.Recent = NewRecent(t.Context())
	for i, paused := range []bool{true, false, true} {
		put(t, member, "/quorate/watch/control", fmt.Sprintf(`{"formatVersion":1,"cluster":"lab","pause":{"on":%t,"at":"2026-01-0%dT00:00:00Z"}}`, paused, i+1))
		// The second observation finds no key changed, and uses the values that the first has read.
		for range 2 {
			if obs := observeUntil(t, o, world.Memory{}, "the member to serve", serving(1)); obs.Control.Pause.On != paused {
				t.Fatalf("after write %d, the pause is %+v", i+1, obs.Control.Pause)
			}
		}
	}
}

func TestASilentHostDelaysOnlyTheFirstObservationOfApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		life, end := context.WithCancel(t.Context())
		defer end()
		calls := &NewSilentHosts(t.Context(), false).calls
		for _, want := range []time.Duration{hostTimeout, shortWait, shortWait} {
			began := time.Now()
			found := calls.run(life, life, "cp1", func(ctx context.Context) hostReport {
				ctx, cancel := context.WithTimeout(ctx, hostTimeout)
				defer cancel()
				<-ctx.Done()
				return hostReport{host: world.Host{Unreachable: "timed out"}}
			}, nil)
			if took := time.Since(began); took != want || found.host.Unreachable != "timed out" {
				t.Errorf("got %q after %s, want the host's own failure after %s", found.host.Unreachable, took, want)
			}
		}
	})
}

func TestApplyRemembersTheSilenceOnlyOfAMemberThatIsToGo(t *testing.T) {
	t.Parallel()
	o := observerOf(t, etcdtest.Member{ClientPort: 1001, PeerPort: 1002, DataDir: "/a"}, etcdtest.Member{ClientPort: 2001, PeerPort: 2002, DataDir: "/b"})
	o.SilentHosts, o.Config.Nodes[1].State = NewSilentHosts(t.Context(), false), schema.StateAbsent
	const kept, keptPeer, retired, undeclared = "http://127.0.0.1:1001", "http://127.0.0.1:1002", "http://127.0.0.1:2001", "http://127.0.0.1:3001"
	for urls, want := range map[string]bool{kept: false, keptPeer: false, retired: true, undeclared: true, retired + " " + keptPeer: false} {
		if remembered := o.recentFor(strings.Fields(urls)...) != nil; remembered != want {
			t.Errorf("%s: remembered is %t", urls, remembered)
		}
	}
}
