package observe

import (
	"context"
	"encoding/json"
	"fmt"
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
	// hostPatience is how long a watcher's observation waits for a host that was not silent the last time.
	hostPatience = 3 * time.Second
	// listenFor spans a heartbeat at the longest interval that is in common use.
	listenFor = 600 * time.Millisecond
)

// hostReport is all that is learnt about one member's host. binary is nil if no program was asked about.
type hostReport struct {
	host   world.Host
	binary *world.Binary
}

func (o Observer) inspectHosts(ctx context.Context, obs *world.Observed) map[world.DataDirKey]hostReport {
	memberSpecs := world.MemberSpecs(o.Config, obs.Memory, o.StateDir)
	programs, wanted := map[world.DataDirKey]*string{}, map[world.DataDirKey]bool{}
	for _, s := range memberSpecs {
		if !s.Wanted {
			continue
		}
		wanted[s.HostSpec.Key()] = true
		if s.HostSpec.Runner != schema.RunnerExternal {
			programs[s.HostSpec.Key()] = new(s.Program())
		}
	}
	reports := map[world.DataDirKey]hostReport{}
	var mu sync.Mutex
	var looking sync.WaitGroup
	for key, s := range world.HostSpecs(memberSpecs, obs) {
		looking.Go(func() {
			found, known := o.Away.host(key)
			// A recovery gives every host its full time, since any host may have the best data.
			if !known && o.Away == nil && (o.Hurried || !wanted[key]) {
				found, known = o.isOff(ctx, s)
			}
			if !known {
				found = o.inspectUnlessSilent(ctx, s, programs[key])
			}
			mu.Lock()
			defer mu.Unlock()
			reports[key] = found
		})
	}
	looking.Wait()
	return reports
}

// isOff returns the report on a host that accepts no connection. ssh would wait several seconds longer for such a host.
func (o Observer) isOff(ctx context.Context, s world.HostSpec) (hostReport, bool) {
	if s.Access != schema.AccessSSH {
		return hostReport{}, false
	}
	// A login that hangs for another reason is left to the inspection.
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if failure := o.Shell.Connect(ctx, s.SSH); failure != nil {
		return hostReport{host: world.Host{Unreachable: failure.Cause, Remedy: failure.Remedy}}, true
	}
	return hostReport{}, false
}

func (o Observer) addHosts(obs *world.Observed, reports map[world.DataDirKey]hostReport) {
	memberSpecs := world.MemberSpecs(o.Config, obs.Memory, o.StateDir)
	hostSpecs := world.HostSpecs(memberSpecs, obs)
	obs.Hosts, obs.Binaries = map[world.DataDirKey]world.Host{}, map[world.DataDirKey]world.Binary{}
	for key, found := range reports {
		if obs.Hosts[key] = found.host; found.binary != nil {
			obs.Binaries[key] = *found.binary
		}
	}
	if o.Away.note(memberSpecs, obs); o.SilentHosts != nil {
		o.SilentHosts.calls.tidy()
	}
	checkArchives(memberSpecs, obs.Binaries)
	obs.Certificates = pki.Survey(o.Etcd.Certificates, hostSpecs, obs.Hosts)
}

// SilentHosts remembers the hosts that have not answered, so that such a host delays one observation and not every later one.
type SilentHosts struct {
	calls slowCalls[hostReport]
	// leaving remembers the silence of the members that the files do not keep. Only apply uses it, since a watcher has Observer.Recent.
	// A dead member that is being replaced then delays one observation, while every member that is to stay is always waited for.
	leaving *Recent
}

// recentFor returns what remembers whether those URLs were silent, or nil if they must be waited for in full.
func (o Observer) recentFor(urls ...string) *Recent {
	if o.Recent != nil || o.SilentHosts == nil {
		return o.Recent
	}
	if slices.ContainsFunc(o.Config.Nodes, func(n schema.Node) bool {
		return n.Role == schema.RoleEtcd && n.State != schema.StateAbsent && (world.Overlap(urls, n.Etcd.ClientURLs) || world.Overlap(urls, n.Etcd.PeerURLs))
	}) {
		return nil
	}
	return o.SilentHosts.leaving
}

// NewSilentHosts gives a host that has not been silent the whole hostTimeout. A watcher waits less, because it observes again soon.
// The calls in the background end with life.
func NewSilentHosts(life context.Context, watcher bool) *SilentHosts {
	s := &SilentHosts{leaving: NewRecent(life)}
	s.calls.patience, s.calls.failed = hostTimeout+time.Second, func(f hostReport) bool { return f.host.Unreachable != "" }
	if watcher {
		s.calls.patience = hostPatience
	}
	return s
}

func (o Observer) inspectUnlessSilent(ctx context.Context, hostSpec world.HostSpec, program *string) hostReport {
	inspect := func(ctx context.Context) hostReport { return o.inspect(ctx, hostSpec, program) }
	if o.SilentHosts == nil {
		return inspect(ctx)
	}
	// The key covers the SSH settings, so that a failure under the old settings is not reported after they were edited.
	key, _ := json.Marshal(struct {
		world.HostSpec
		Program *string
	}{hostSpec, program})
	return o.SilentHosts.calls.run(ctx, o.Background.life, string(key), inspect, func(waited time.Duration) hostReport {
		return hostReport{host: world.Host{Unreachable: fmt.Sprintf("the host has not answered within %s", waited.Round(time.Second))}}
	})
}

func (o Observer) inspect(ctx context.Context, s world.HostSpec, program *string) (found hostReport) {
	ctx, cancel := context.WithTimeout(ctx, hostTimeout)
	defer cancel()
	var asking sync.WaitGroup
	if program != nil {
		asking.Go(func() { found.binary = new(o.Hosts.Binary(ctx, s, *program)) })
	}
	found.host = o.Hosts.Inspect(ctx, s)
	asking.Wait()
	return found
}

// Connect opens the SSH connections in the background, and asks each local etcd program for its
// version. Both are done only once in a run, and so can overlap with asking the members.
func (o Observer) Connect(ctx context.Context, local world.Memory) {
	memberSpecs := world.MemberSpecs(o.Config, local, o.StateDir)
	for _, s := range memberSpecs {
		if s.Wanted && s.HostSpec.Access == schema.AccessLocal && s.HostSpec.Runner == schema.RunnerProcess {
			go o.Hosts.Binary(ctx, s.HostSpec, s.Program())
		}
	}
	for _, s := range world.HostSpecs(memberSpecs, &world.Observed{Memory: local}) {
		if s.Access == schema.AccessSSH {
			go func() { _ = o.Shell.Connect(ctx, s.SSH) }()
		}
	}
}

// heardByLeader returns the members that Quorate cannot reach but from which the leader still receives messages.
func (o Observer) heardByLeader(ctx context.Context, serving, answers []world.ClientAnswer) []world.MemberID {
	if len(serving) == 0 {
		return nil
	}
	leader := serving[0]
	// A refused connection proves that Quorate reaches the host, so such a member is down and not merely cut off from Quorate.
	silent := slices.DeleteFunc(slices.Clone(leader.Members), func(x world.Member) bool {
		return !x.Started() || slices.ContainsFunc(answers, func(a world.ClientAnswer) bool {
			return a.Member == x.ID || slices.Contains(x.ClientURLs, a.URL) && a.Silent == etcd.Closed
		})
	})
	var urls []string
	for _, x := range silent {
		urls = append(urls, x.PeerURLs...)
	}
	return o.recentFor(urls...).heardByLeader(ctx, world.IDs(silent), func(ctx context.Context) []world.MemberID {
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
