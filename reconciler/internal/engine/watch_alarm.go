package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// renewClaimEvery leaves time for two renewals of a claim before another watcher would take it.
const renewClaimEvery = memory.LeaseTTL / 3

// claimState is what a watcher knows of the claim to the lead that is kept on the members' hosts.
type claimState struct {
	// seen is the claim that was last read. neglected is the wait during which steps are due and nobody renews that claim.
	seen      world.Claim
	neglected wait
	// renewed is when this watcher last wrote a claim of its own.
	renewed time.Time
}

// leadsUnderAlarm chooses the leader without an election, because etcd refuses writes. No new lease can be granted, but existing
// leases can be renewed and read. So every watcher chooses the same leader: the last one if it lives, or else the first that is listed.
func (w *watcher) leadsUnderAlarm(ctx context.Context, obs *observe.Observation, res draft.Result, fit bool) bool {
	if !fit || w.betterWatcherExists() {
		w.leave(ctx)
		return false
	}
	mirror := obs.Mirror
	// If there is no alarm, Quorate itself withholds writes because this may be the wrong cluster. Its leases and its hosts are then left alone.
	alarmed := obs.Alarmed() && !res.InDoubt
	if alarmed && !mirror.Lists(w.self, w.lease) {
		w.lease.Abandon()
		w.lease = mirror.Inherit(ctx, w.self, w.via.Etcd, obs.Endpoints())
	}
	w.lease.Follow(w.via.Etcd, obs.Endpoints())
	listed := mirror.Lists(w.self, w.lease)
	if !mirror.HasLeader() {
		if i := slices.IndexFunc(w.others, func(other memory.Presence) bool { return !listed || other.FolderID < w.self.FolderID }); i >= 0 {
			w.leader = &w.others[i].Holder
		}
	}
	if !alarmed {
		return w.leader == nil
	}
	// Under a CORRUPT alarm etcd deletes no key when its lease expires, so no event says that another watcher has died.
	w.wakeAt(w.now().Add(memory.LeaseTTL / 2))
	return w.leader == nil && (listed || w.leadsByClaim(ctx, obs, res))
}

// leadsByClaim settles the lead on the members' hosts, for watchers that have no lease and so cannot see each other in etcd.
// A claim is renewed only while there is work, so that an idle watcher leaves the hosts to people's commands.
func (w *watcher) leadsByClaim(ctx context.Context, obs *observe.Observation, res draft.Result) bool {
	claim := latestClaim(obs)
	mine := claim.Watcher == w.self.ID()
	work := len(w.running) > 0 || slices.ContainsFunc(res.Steps, func(s world.Step) bool { return s.Due && s.Lane() != world.LaneBackup })
	held := obs.Control.Held() != nil || w.person != nil
	neglected := w.claim.neglected.during(w.now(), work && !held && claim == w.claim.seen)
	w.claim.seen = claim

	// The other watcher may take a whole interval to notice the work.
	taken := claim.Watcher != "" && !mine && neglected < w.via.Config.Policy.Interval+memory.LeaseTTL
	if !taken && !held && (!mine || work && obs.At.Sub(w.claim.renewed) >= renewClaimEvery) {
		err := w.writeClaim(ctx, obs, res, world.Claim{Watcher: w.self.ID(), Holder: w.self.String(), At: world.Later(claim.At, w.now())})
		// A watcher that can write to no host acts without a claim. Otherwise nobody might deal with the alarm.
		return mine || err != nil && !errors.Is(err, host.ErrSuperseded)
	}
	return !taken
}

func latestClaim(obs *observe.Observation) world.Claim {
	var latest world.Claim
	for _, host := range obs.Hosts {
		if c := host.Control; c != nil && c.Cluster == obs.Control.Cluster && c.Claim.Outranks(latest) {
			latest = c.Claim
		}
	}
	return latest
}

// writeClaim writes to the hosts in an order that is the same for every watcher, and gives up at a host that has changed
// since it was observed. So if two watchers claim the lead at once, only one gets past the first host.
func (w *watcher) writeClaim(ctx context.Context, obs *observe.Observation, res draft.Result, claim world.Claim) error {
	control := obs.Control
	control.Claim = claim
	defer func() { w.claim.renewed = w.now() }()
	failure := errors.New("no host can be reached")
	for _, home := range w.idleHosts(obs, res) {
		err := execute.Executor{Hosts: w.via.Hosts}.HoldOnce(ctx, home.HostSpec, obs.Hosts[home.HostSpec.Key()], control)
		if errors.Is(err, host.ErrSuperseded) {
			w.wroteHosts = true
			return err
		}
		if failure != nil {
			failure = err
		}
	}
	if w.wroteHosts = failure == nil; failure != nil && len(w.running) == 0 {
		w.fault(fmt.Errorf("etcd refuses writes under its alarm, and this watcher could not claim the lead on any member's host either, so a second watcher may act too: %w", failure))
	}
	return failure
}

// idleHosts returns the members' data dirs whose hosts can be reached, and that no running step needs.
func (w *watcher) idleHosts(obs *observe.Observation, res draft.Result) []draft.NodeHost {
	return slices.DeleteFunc(slices.Clone(res.NodeHosts), func(home draft.NodeHost) bool {
		key := home.HostSpec.Key()
		return obs.Hosts[key].Unreachable != "" || slices.ContainsFunc(w.running, func(b *Batch) bool {
			return slices.ContainsFunc(b.Steps, func(s world.Step) bool { return dataDirOf(s) == key })
		})
	})
}
