package execute

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// An etcd serves no client until it has applied its own announcement. If that reaches a new learner inside the
// leader's snapshot, it is never applied as an entry, and the learner idles until it gives up and announces itself again.
// A restart does that at once.

const (
	joinPoll = 10 * time.Millisecond
	// exitPoll is slower, since it takes a look at the host.
	exitPoll = 500 * time.Millisecond
	// listenerGrace is how long etcd may take from its announcement to its first answer.
	listenerGrace = 50 * time.Millisecond
)

// mayIdle is true for a learner's first start. A later start finds an old announcement in the data, which proves nothing. A pod is left alone,
// because the kubelet takes longer to restart it than the idling lasts.
func mayIdle(step world.Step) bool {
	launch := step.Host().Launch
	return step.Join && len(launch.Peers) > 0 && !launch.Config.FirstStart
}

// announceTimeout is etcd's own request timeout.
func announceTimeout(config world.MemberConfig) time.Duration {
	election := time.Second
	if ms, err := strconv.ParseUint(config.Settings["election-timeout"], 10, 16); err == nil {
		election = time.Duration(ms) * time.Millisecond
	}
	return 5*time.Second + 2*election
}

// endIdle restarts the learner that was just launched, if it turns out to idle.
func (x Executor) endIdle(ctx context.Context, s host.Session, step world.Step) error {
	if !x.idles(ctx, s, step) {
		return nil
	}
	if disk := s.Inspect(ctx).Disk; disk.State != world.DiskIntact || disk.Member != step.Member || disk.Cluster != step.Cluster {
		return nil
	}
	if err := s.Stop(ctx); err != nil {
		return err
	}
	again := *step.Host().Launch
	again.Peers = nil
	if err := s.Start(ctx, again); err != nil {
		return err
	}
	x.Conclude("the learner was restarted once, because etcd would otherwise wait idle after it has received the cluster's data")
	return nil
}

// idles waits for the learner to answer a client, or to show that it will not.
func (x Executor) idles(ctx context.Context, s host.Session, step world.Step) bool {
	config := step.Host().Launch.Config
	x.Advance("for the new learner to answer at " + config.ClientURLs[0])
	// A restart loads the database again. So it gains nothing if the database took half as long to arrive as the idling lasts.
	waiting, end := context.WithTimeout(ctx, announceTimeout(config)/2)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer end()
	asking.Go(func() {
		x.awaitAnswer(waiting, config.ClientURLs[0])
		end()
	})
	for looked := time.Now(); timing.Sleep(waiting, joinPoll); {
		if asked := time.Now(); x.holdsAnnouncement(waiting, step) {
			// A client's answer has as far to travel as the peer's answer had. Someone may also have promoted the learner meanwhile.
			return timing.Sleep(waiting, listenerGrace+2*time.Since(asked)) && x.holdsAnnouncement(waiting, step) && waiting.Err() == nil
		}
		if time.Since(looked) > exitPoll {
			if looked = time.Now(); !s.Inspect(ctx).Process.Running {
				break
			}
		}
	}
	return false
}

// awaitAnswer takes a refusal for an answer too. An idle etcd accepts the connection, and says nothing.
func (x Executor) awaitAnswer(ctx context.Context, clientURL string) {
	for timing.Sleep(ctx, joinPoll) {
		err := x.Etcd.With(clientURL, func(e etcd.Endpoint) error {
			_, err := e.Status(ctx)
			return err
		})
		if err == nil || etcd.Explain(err) != etcd.Closed {
			return
		}
	}
}

// holdsAnnouncement reports whether the member lists itself as a learner with client URLs. etcd takes that list from
// a snapshot only after it has synced the snapshot to disk and loaded it, so a transfer is never cut short.
func (x Executor) holdsAnnouncement(ctx context.Context, step world.Step) bool {
	cluster, members, err := x.Etcd.AskPeer(ctx, step.Host().Launch.Config.PeerURLs[0])
	return err == nil && cluster == step.Cluster &&
		slices.ContainsFunc(members, func(m world.Member) bool { return m.ID == step.Member && m.Learner && m.Started() })
}
