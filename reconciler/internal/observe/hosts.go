package observe

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	hostTimeout = 20 * time.Second
	// listenFor spans a heartbeat at the longest interval that is in common use.
	listenFor = 600 * time.Millisecond
)

// finding is all that is learnt at one site. binary is nil if no program was asked about.
type finding struct {
	host   world.Host
	binary *world.Binary
}

func (o Observer) inspectHosts(ctx context.Context, obs *world.Observed) {
	obs.Hosts, obs.Binaries = map[world.SiteKey]world.Host{}, map[world.SiteKey]world.Binary{}
	seats := world.Seats(o.Config, obs.Memory, o.StateDir)
	sites := world.Sites(seats, obs)
	programs := map[world.SiteKey]*string{}
	for _, s := range seats {
		if s.Wanted && s.Site.Runner != schema.RunnerExternal {
			programs[s.Site.Key()] = new(s.Program())
		}
	}
	var mu sync.Mutex
	var looking sync.WaitGroup
	for key, s := range sites {
		looking.Go(func() {
			found, away := o.Away.host(key)
			if !away {
				found = o.Recent.inspect(ctx, s, programs[key], func(ctx context.Context) finding { return o.inspect(ctx, s, programs[key]) })
			}
			mu.Lock()
			defer mu.Unlock()
			if obs.Hosts[key] = found.host; found.binary != nil {
				obs.Binaries[key] = *found.binary
			}
		})
	}
	looking.Wait()
	o.Away.note(seats, obs)
	obs.Certificates = pki.Survey(o.Etcd.Certificates, sites, obs.Hosts)
}

func (o Observer) inspect(ctx context.Context, s world.Site, program *string) (found finding) {
	ctx, cancel := context.WithTimeout(ctx, hostTimeout)
	defer cancel()
	var asking sync.WaitGroup
	if program != nil {
		asking.Go(func() { found.binary = new(o.Sites.Binary(ctx, s, *program)) })
	}
	found.host = o.Sites.Inspect(ctx, s)
	asking.Wait()
	return found
}

// Connect begins to reach the hosts, so that this does not have to wait until the members have been asked.
func (o Observer) Connect(ctx context.Context, local world.Memory) {
	for _, s := range world.Sites(world.Seats(o.Config, local, o.StateDir), &world.Observed{Memory: local}) {
		if s.Access == schema.AccessSSH {
			go func() { _, _ = o.Shell.Run(ctx, s.SSH, ":") }()
		}
	}
}

// overhear returns the members that are silent to Quorate, and that the leader hears from all the same.
func (o Observer) overhear(ctx context.Context, serving, answers []world.ClientAnswer) []world.MemberID {
	if len(serving) == 0 {
		return nil
	}
	leader := serving[0]
	// A port that refuses the connection has been reached, so nothing stands between it and Quorate.
	silent := slices.DeleteFunc(slices.Clone(leader.Members), func(x world.Member) bool {
		return !x.Started() || slices.ContainsFunc(answers, func(a world.ClientAnswer) bool {
			return a.Member == x.ID || slices.Contains(x.ClientURLs, a.URL) && a.Silent == etcd.Closed
		})
	})
	return o.Recent.overhear(ctx, world.IDs(silent), func(ctx context.Context) []world.MemberID {
		return o.listen(ctx, leader.URL, world.IDs(silent))
	})
}

func (o Observer) listen(ctx context.Context, leaderURL string, silent []world.MemberID) []world.MemberID {
	if len(silent) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	before, err := o.Etcd.Received(ctx, leaderURL)
	if err != nil {
		return nil
	}
	select {
	case <-ctx.Done():
	case <-time.After(listenFor):
	}
	after, _ := o.Etcd.Received(ctx, leaderURL)
	return slices.DeleteFunc(silent, func(id world.MemberID) bool { return after[id] <= before[id] })
}
