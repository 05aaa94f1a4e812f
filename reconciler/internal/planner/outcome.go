package planner

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/rollout"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Achieved reports whether a membership change has taken effect. A request whose reply was lost may have taken effect all the same.
func Achieved(step world.Step, obs *world.Observed) bool {
	serving := obs.Serving(step.Cluster)
	if len(serving) == 0 {
		return false
	}
	has := func(is func(world.Member) bool) bool { return slices.ContainsFunc(serving[0].Members, is) }
	switch step.Action { //nolint:exhaustive // Other steps report their own outcome.
	case world.MemberAdd:
		return has(func(x world.Member) bool { return slices.Equal(x.PeerURLs, step.PeerURLs()) })
	case world.MemberUpdate:
		return has(func(x world.Member) bool { return x.ID == step.Member && slices.Equal(x.PeerURLs, step.PeerURLs()) })
	case world.MemberPromote:
		return has(func(x world.Member) bool { return x.ID == step.Member && !x.Learner })
	case world.MemberAwait:
		return has(func(x world.Member) bool {
			return world.Overlap(x.PeerURLs, step.PeerURLs()) && !x.Learner && x.Started()
		})
	case world.MemberRemove:
		return !has(func(x world.Member) bool { return x.ID == step.Member })
	}
	return false
}

// RunsPendingConfig reports whether the step's etcd has been started with its new configuration since then, though no reply may have said so.
func RunsPendingConfig(step world.Step, obs *world.Observed, since time.Time) bool {
	if !rollout.StartsPendingConfig(step) {
		return false
	}
	host := obs.Hosts[step.Host().HostSpec.Key()]
	return host.Process.Running && host.Config != nil && host.Config.Pending != nil && !host.Config.Pending.Began.Before(since)
}

// Boot is how far a launched etcd has come.
type Boot struct {
	// Up is true once a voter serves a read, or a learner answers clients.
	Up bool
	// Failed is true if the process is gone, or turns Quorate away.
	Failed bool
	// Alone is true if the member answers its peers, and lacks only a quorum.
	Alone bool
	// Detail says what is awaited, or why etcd exited.
	Detail string
}

// Incoming returns how many bytes the step's member has of a database that the leader is sending, and the size of the leader's database.
// A step that waits for another program to add a member names no member yet, and any transfer counts for that step.
func Incoming(step world.Step, obs *world.Observed) (received, size int64) {
	for _, host := range obs.Hosts {
		if step.Action == world.MemberAwait || host.Disk.Member == step.Member {
			received = max(received, host.Incoming)
		}
	}
	if serving := obs.Serving(step.Cluster); len(serving) > 0 {
		size = serving[0].DBSize
	}
	return received, size
}

// Booted judges the etcd that a step launched.
func Booted(step world.Step, obs *world.Observed) Boot {
	config := step.Launch().Config
	host := obs.Hosts[step.Host().HostSpec.Key()]
	if process := host.Process; host.Unreachable == "" && process.Unknown == "" && !process.Running {
		detail := "etcd exited"
		if full := host.FullVolume(); full != "" {
			detail += ", and " + full
		}
		if process.LastWords != "" {
			detail += ": " + process.LastWords
		}
		if process.Log != "" {
			detail += fmt.Sprintf(" (its log: %s%s)", cluster.OnHostOf(step.Host().HostSpec), process.Log)
		}
		return Boot{Failed: true, Detail: detail}
	}
	boot := Boot{Detail: "for etcd to answer at " + cluster.URLs(config.ClientURLs)}
	if len(obs.Serving(step.Cluster)) == 0 && slices.ContainsFunc(obs.Peers, func(a world.PeerAnswer) bool {
		return a.Cluster == step.Cluster && slices.Contains(config.PeerURLs, a.URL)
	}) {
		boot = Boot{Alone: true, Detail: "for a quorum to form"}
	}
	if host.Unreachable != "" {
		boot.Detail += "; " + host.Unreachable
	}
	for _, a := range obs.Clients {
		if a.Refusal != nil && slices.Contains(config.ClientURLs, a.URL) {
			return Boot{Failed: true, Detail: fmt.Sprintf("etcd answers at %s, but %s", a.URL, a.Refusal.Detail)}
		}
		if a.Cluster == step.Cluster && a.Member == step.Member {
			if a.Serving || step.Join {
				return Boot{Up: true}
			}
			boot.Detail = "for etcd to serve a read: " + a.NotServing
		}
	}
	return boot
}
