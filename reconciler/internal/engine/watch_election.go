package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine/orders"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/explain"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// electionTimeout bounds the writes with which a watcher tells the others of itself.
const electionTimeout = 3 * time.Second

// election is a watcher's standing among the other watchers. The election only keeps them from
// working against each other. What makes a step safe is the locks, as in any run.
type election struct {
	self   memory.Presence
	others []memory.Presence
	// lease keeps this watcher's keys in etcd, and is nil while it has none.
	lease *memory.Lease
	// leader is the other watcher that led when etcd last served, and unheard is the wait since etcd stopped serving.
	leader  *memory.Holder
	unheard wait
	// anchor is the last commit that the source was told of.
	anchor string
	// anchorsLeft has the time of the last anchor that each host was offered.
	anchorsLeft map[world.DataDirKey]time.Time
	claim       claimState
	// wroteHosts is true if this round has written to hosts. Each write raises the host's fence, so the steps must be planned again.
	wroteHosts bool
}

// settleRole decides this round's role, and records it in etcd and in the state folder.
func (w *watcher) settleRole(ctx context.Context, obs *observe.Observation, res draft.Result) error {
	if obs.Mirror != nil {
		w.others = obs.Mirror.Others(w.self.Holder)
	}
	if w.job.DryRun {
		w.status.Watchers = w.others
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	leads := w.campaign(ctx, obs, res)
	w.status.Leads = leads
	w.status.Role, w.status.Why = w.onceCaughtUp(w.role(obs, res, leads))

	control := obs.Control
	active := w.status.Role == report.RoleActive
	if !active {
		// No restore may be under way once the watcher has said that it does not act.
		w.listener.stop()
	}
	// The anchor is recorded before any step, so that no watcher or person, on any management host, goes back to an older commit.
	if active {
		control.Applied = w.anchored(control.Applied)
	}
	if err := w.copyControl(ctx, obs, res, control); err != nil {
		return err
	}
	w.followAnchor(control)

	w.updatePresence(control)
	if w.lease != nil && res.Writable {
		w.keysFailed(obs.Mirror.Announce(ctx, w.self, w.lease))
	}
	if active && !w.wroteHosts {
		w.leaveAnchor(ctx, obs, res, control)
	}
	return w.saveWatchers()
}

// updatePresence updates what the watcher says of itself to people and to other watchers.
func (w *watcher) updatePresence(control world.Control) {
	files := w.status.Files
	if w.self.Role != string(w.shownRole()) {
		w.self.RoleSince = w.now().UTC()
	}
	if w.self.FilesLoadedAt = (time.Time{}); files.Problem != nil {
		w.self.FilesLoadedAt = files.LoadedAt.UTC()
	}
	w.self.Role, w.self.Commit, w.self.HeldCommit, w.self.Trouble = string(w.shownRole()), "", files.Held, (*memory.Trouble)(files.Problem)
	if files.Commit != nil {
		w.self.Commit = files.Commit.ID
	}
	if problem := w.unwritable(); problem != nil {
		w.self.Trouble = (*memory.Trouble)(problem)
	}
	if w.failure != nil {
		w.self.Trouble = new(memory.Trouble(faultOf(w.failure)))
	}
	if !control.Pause.On || len(w.running) == 0 {
		w.self.Heeded = control.Pause.At
	}
	w.status.Watchers = append([]memory.Presence{w.self}, w.others...)
}

func (w *watcher) saveWatchers() error {
	watchers := memory.Watchers{Self: w.self, Others: w.others}
	if commit := w.status.Files.Commit; commit != nil && commit.ID == w.self.Commit {
		watchers.Author, watchers.Files = commit.Author, w.digest
		if files := w.status.Files; files.Branch != "" {
			watchers.Branch = files.Branch
			if !files.Behind {
				watchers.Follows = w.anchor
			}
		}
	}
	return w.writer.trouble.tolerate(w.folder.SaveWatchers(watchers))
}

// standAside follows a round that had no plan. It lets another watcher lead, and still acknowledges a pause.
func (w *watcher) standAside(ctx context.Context) {
	if w.job.DryRun {
		return
	}
	w.leave(ctx)
	w.releaseLock(ctx)
	w.status.Role, w.status.Why = report.RoleStandby, "this watcher cannot observe the cluster"
	// Errors are ignored here, because their likely cause is the failure that has been reported already.
	control, _ := w.folder.LoadControl(w.via.Config.Cluster.Name)
	if w.updatePresence(control); w.watching.Stands() {
		_ = w.saveWatchers()
	}
}

// betterWatcherExists reports whether this watcher has a trouble of its own, while another watcher has none.
func (w *watcher) betterWatcherExists() bool {
	return slices.ContainsFunc(w.others, func(other memory.Presence) bool {
		newer := w.status.Files.Unfetched && other.Commit != w.self.Commit
		return other.Trouble == nil && (w.failure != nil || w.writer.trouble.cause() != nil || newer)
	})
}

func (w *watcher) role(obs *observe.Observation, res draft.Result, leads bool) (role report.Role, why string) {
	var person *memory.Holder
	if mirror := obs.Mirror; mirror != nil {
		if holder, held := mirror.Rival(w.writer.holder); held {
			person = &holder
		} else {
			person = mirror.Yield
		}
	}
	switch hold := obs.Control.Held(); {
	case hold != nil:
		return report.RolePaused, explain.HoldProblem(*hold, w.options.Target).Message
	case w.person != nil:
		return report.RoleYielding, fmt.Sprintf("%s is at work", w.person)
	case res.InDoubt:
		return report.RoleStandby, "a person must first decide which cluster the files describe"
	case w.status.Files.Behind:
		return report.RoleStandby, "this watcher cannot tell whether its files include the last commit that was applied"
	case !leads && w.leader != nil:
		return report.RoleStandby, fmt.Sprintf("%s is the active watcher", w.leader)
	case !leads && w.betterWatcherExists():
		return report.RoleStandby, "this watcher has a problem that another watcher does not have"
	case !leads && obs.Mirror != nil && !res.Writable && w.claim.seen.Holder != "":
		return report.RoleStandby, fmt.Sprintf("%s has claimed the lead under the alarm; this watcher takes over if that watcher leaves a step undone", w.claim.seen.Holder)
	case !leads:
		return report.RoleStandby, "this watcher has not won the election among the watchers yet"
	case person != nil && person.Command == memory.WatchCommand:
		return report.RoleStandby, fmt.Sprintf("%s still has the lock", person)
	case person != nil:
		return report.RoleYielding, fmt.Sprintf("%s is at work", person)
	}
	return report.RoleActive, ""
}

// campaign reports whether this watcher is the one to act.
func (w *watcher) campaign(ctx context.Context, obs *observe.Observation, res draft.Result) bool {
	if res.InDoubt {
		// The lease may have been restored from a snapshot into another cluster. To renew it would keep out the rightful watcher of that cluster.
		w.lease.Abandon()
		w.writer.lease.Swap(nil).Abandon()
		w.mirrorFault = nil
		w.lease = nil
	}
	fit := !w.status.Files.Behind
	unheard := w.unheard.during(w.now(), obs.Mirror == nil)
	if obs.Mirror == nil {
		// Without a quorum nobody can tell whether the leader lives. If both start members, the hosts' fences keep them apart.
		if w.leader != nil && unheard < memory.LeaseTTL {
			w.wakeAt(w.unheard.since.Add(memory.LeaseTTL))
			return false
		}
		return fit
	}
	w.leader = nil
	if leader, other := obs.Mirror.OtherLeader(w.self.Holder); other {
		w.leader = &leader
	}
	if !res.Writable {
		return w.leadsUnderAlarm(ctx, obs, res, fit)
	}
	if !w.enrol(ctx, obs) {
		return false
	}
	if !fit || w.betterWatcherExists() {
		w.keysFailed(obs.Mirror.Resign(ctx, w.lease))
		return false
	}
	if w.leader != nil {
		return false
	}
	leads, err := obs.Mirror.Lead(ctx, w.self.Holder, w.lease)
	w.keysFailed(err)
	return leads
}

// enrol gets the watcher a lease if etcd knows of none, and reports whether the watcher has one.
func (w *watcher) enrol(ctx context.Context, obs *observe.Observation) bool {
	if obs.Mirror.Lists(w.self, w.lease) {
		w.lease.Follow(w.via.Etcd, obs.Endpoints())
		return true
	}
	w.leave(ctx)
	lease, err := memory.Grant(ctx, w.via.Etcd, obs.Endpoints())
	w.lease = lease
	w.keysFailed(err)
	return err == nil
}

// leave lets another watcher take over at once.
func (w *watcher) leave(ctx context.Context) {
	w.lease.Release(ctx)
	w.lease = nil
}

// keysFailed reports a failed write to the watchers' keys. A leader election in etcd is enough to cause one, so the next round comes soon.
func (w *watcher) keysFailed(err error) {
	if err == nil {
		return
	}
	w.wakeAt(w.now().Add(maxPause))
	w.fault(fmt.Errorf("cannot write the watchers' keys in etcd: %s", etcd.Explain(err)))
}

// copyControl brings the state folder and etcd up to the latest orders, wherever those were found.
func (w *watcher) copyControl(ctx context.Context, obs *observe.Observation, res draft.Result, control world.Control) error {
	local, err := w.folder.LoadControl(control.Cluster)
	if err == nil && local.Lacks(control) {
		err = w.writer.trouble.tolerate(w.folder.MergeControl(ctx, control))
	}
	if err == nil && res.Writable && (world.Control{Cluster: control.Cluster}).Merge(obs.Mirror.Control).Lacks(control) {
		w.keysFailed(orders.Sender{Observer: *w.via, Observation: obs, Result: res}.Post(ctx, control))
	}
	return err
}
