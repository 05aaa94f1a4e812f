package loop

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// electionTimeout bounds the writes with which a watcher tells the others of itself.
const electionTimeout = 3 * time.Second

// election is a watcher's place among the others. It only keeps them from working
// at cross purposes: a step is safe by the same locks as in any run.
type election struct {
	self   memory.Presence
	others []memory.Presence
	// lease keeps its keys in etcd, and is nil while it has none.
	lease *memory.Lease
	// leader is the other watcher that led when etcd last served, and unheard how long ago that ended.
	leader  *memory.Holder
	unheard wait
	// anchor is the last commit that the source was told of.
	anchor string
}

func (w *watcher) followAnchor(control world.Control) {
	w.anchor = control.Applied.Commit
	w.watch.Source.Anchor(w.anchor, "quorate accept "+w.Options.Target)
}

// cast settles the role for this turn, and tells whoever may ask.
func (w *watcher) cast(ctx context.Context, obs *observe.Observation, res planner.Result) error {
	if obs.Mirror != nil {
		w.others = obs.Mirror.Others(w.self.Holder)
	}
	if w.watch.DryRun {
		w.sight.Watchers = w.others
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	leads := w.campaign(ctx, obs, res)
	w.sight.Role, w.sight.Why = w.onceCaughtUp(w.role(obs, res, leads))

	control := obs.Control
	// Recorded before any step, so that no watcher goes back to an older commit, here or elsewhere.
	if files := w.sight.Files; leads && files.Branch != "" && files.Commit != nil && files.Commit.ID != control.Applied.Commit {
		control.Applied = world.Anchor{Commit: files.Commit.ID, At: world.Later(control.Applied.At, time.Now())}
	}
	if err := w.copyControl(ctx, obs, res, control); err != nil {
		return err
	}
	w.followAnchor(control)

	w.present(control)
	if w.lease != nil && res.Writable {
		w.mention(obs.Mirror.Announce(ctx, w.self, w.lease))
	}
	return w.saveRoll()
}

// present brings what the watcher says of itself up to date.
func (w *watcher) present(control world.Control) {
	files := w.sight.Files
	w.self.Role, w.self.Commit, w.self.HeldCommit, w.self.Trouble = string(w.sight.Role), "", files.Held, (*memory.Trouble)(files.Problem)
	if files.Commit != nil {
		w.self.Commit = files.Commit.ID
	}
	if w.failure != nil {
		w.self.Trouble = new(memory.Trouble(faultOf(w.failure)))
	}
	if !control.Pause.On || len(w.flights) == 0 {
		w.self.Heeded = control.Pause.At
	}
	w.sight.Watchers = append([]memory.Presence{w.self}, w.others...)
}

func (w *watcher) saveRoll() error {
	roll := memory.Roll{Self: w.self, Others: w.others}
	if commit := w.sight.Files.Commit; commit != nil && commit.ID == w.self.Commit {
		roll.Author, roll.Files = commit.Author, w.digest
		if files := w.sight.Files; files.Branch != "" {
			roll.Branch = files.Branch
			if !files.Behind {
				roll.Follows = w.anchor
			}
		}
	}
	return w.folder.SaveRoll(roll)
}

// standAside is for a turn that has no plan. Another watcher may do better, and a pause is obeyed all the same.
func (w *watcher) standAside(ctx context.Context) {
	if w.watch.DryRun {
		return
	}
	w.leave(ctx)
	w.letGo(ctx)
	w.sight.Role, w.sight.Why = report.RoleStandby, "it cannot observe the cluster"
	// The failure that is reported already is the likely cause of these too.
	control, _ := w.folder.LoadControl(w.Observer.Config.Cluster.Name)
	if w.present(control); w.watching.Stands() {
		_ = w.saveRoll()
	}
}

// outdone reports whether another watcher has no trouble while this one has, of a kind that the other may not share.
func (w *watcher) outdone() bool {
	return slices.ContainsFunc(w.others, func(other memory.Presence) bool {
		newer := w.sight.Files.Unfetched && other.Commit != w.self.Commit
		return other.Trouble == nil && (w.failure != nil || newer)
	})
}

func (w *watcher) role(obs *observe.Observation, res planner.Result, leads bool) (role report.Role, why string) {
	var person *memory.Holder
	if mirror := obs.Mirror; mirror != nil {
		if holder, held := mirror.Rival(w.keeper.holder); held {
			person = &holder
		} else {
			person = mirror.Yield
		}
	}
	switch hold := obs.Control.Held(); {
	case hold != nil:
		return report.RolePaused, planner.HoldProblem(*hold, w.Options.Target).Message
	case w.person != nil:
		return report.RoleYielding, fmt.Sprintf("%s is at work", w.person)
	case res.InDoubt:
		return report.RoleStandby, "a person must first settle which cluster this is"
	case w.sight.Files.Behind:
		return report.RoleStandby, "its files are not known to follow the last commit that was applied"
	case !leads && w.leader != nil && obs.Mirror != nil && !res.Writable:
		// Under CORRUPT, etcd lets no lease end.
		return report.RoleStandby, fmt.Sprintf("%s acts, or did when the alarm was raised; if it has gone, run %s", w.leader, world.Command("apply", w.Options.Target))
	case !leads && w.leader != nil:
		return report.RoleStandby, fmt.Sprintf("%s acts", w.leader)
	case !leads && w.outdone():
		return report.RoleStandby, "another watcher is in better order"
	case !leads:
		return report.RoleStandby, "it has not won the lead yet"
	case person != nil && person.Command == memory.WatchCommand:
		return report.RoleStandby, fmt.Sprintf("%s still has the lock", person)
	case person != nil:
		return report.RoleYielding, fmt.Sprintf("%s is at work", person)
	}
	return report.RoleActive, ""
}

// campaign reports whether this watcher is the one to act.
func (w *watcher) campaign(ctx context.Context, obs *observe.Observation, res planner.Result) bool {
	if res.InDoubt {
		// Even its lease may have come with a snapshot, and would keep out a watcher whose person has accepted this cluster.
		w.lease.Abandon()
		w.keeper.lease.Swap(nil).Abandon()
		w.keeper.mirrorFault = nil
		w.lease = nil
	}
	fit := !w.sight.Files.Behind
	unheard := w.unheard.during(obs.Mirror == nil)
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
		return w.leadsUnderAlarm(ctx, obs.Mirror, fit)
	}
	if !w.enrol(ctx, obs) {
		return false
	}
	if !fit || w.outdone() {
		w.mention(obs.Mirror.Resign(ctx, w.lease))
		return false
	}
	if w.leader != nil {
		return false
	}
	leads, err := obs.Mirror.Lead(ctx, w.self.Holder, w.lease)
	w.mention(err)
	return leads
}

// leadsUnderAlarm does without an election, since etcd refuses its writes. Nobody can get a new lease, so all
// watchers agree on who is left: that of the leader's state folder, or else the first that is listed. If none is, each acts.
func (w *watcher) leadsUnderAlarm(ctx context.Context, mirror *memory.Mirror, fit bool) bool {
	if !fit {
		w.leave(ctx)
		return false
	}
	if !mirror.HasLeader() {
		listed := mirror.Lists(w.self, w.lease)
		if i := slices.IndexFunc(w.others, func(other memory.Presence) bool { return !listed || other.FolderID < w.self.FolderID }); i >= 0 {
			w.leader = &w.others[i].Holder
		}
	}
	return w.leader == nil
}

// enrol reports whether the watcher has a lease that etcd knows.
func (w *watcher) enrol(ctx context.Context, obs *observe.Observation) bool {
	if obs.Mirror.Lists(w.self, w.lease) {
		w.lease.Follow(w.Observer.Etcd, obs.Endpoints())
		return true
	}
	w.leave(ctx)
	lease, err := memory.Grant(ctx, w.Observer.Etcd, obs.Endpoints())
	w.lease = lease
	w.mention(err)
	return err == nil
}

// leave lets another watcher take over at once.
func (w *watcher) leave(ctx context.Context) {
	w.lease.Release(ctx)
	w.lease = nil
}

// mention reports a write to the watchers' keys that failed. An election in etcd is enough for that, so the next turn comes soon.
func (w *watcher) mention(err error) {
	if err == nil {
		return
	}
	w.wakeAt(time.Now().Add(maxPause))
	w.fault(fmt.Errorf("cannot write the watchers' keys in etcd: %s", etcd.Explain(err)))
}

// copyControl brings the state folder and etcd up to the latest orders, wherever those were found.
func (w *watcher) copyControl(ctx context.Context, obs *observe.Observation, res planner.Result, control world.Control) error {
	local, err := w.folder.LoadControl(control.Cluster)
	if err == nil && local.Lacks(control) {
		err = w.folder.MergeControl(ctx, control)
	}
	if err == nil && res.Writable && (world.Control{Cluster: control.Cluster}).Merge(obs.Mirror.Control).Lacks(control) {
		w.mention(postControl(ctx, w.Observer.Etcd, obs, res, control))
	}
	return err
}
