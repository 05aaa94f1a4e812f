package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// checkFenced refuses a name that is no member's, since a typing error would vouch for nothing.
func (r *recovery) checkFenced() error {
	var known []string
	for _, p := range r.places {
		known = append(known, p.node)
	}
	for _, x := range r.members {
		known = append(known, x.node)
	}
	if stored := r.obs.Memory.Recovery; stored != nil {
		known = append(known, stored.Fenced...)
	}
	slices.Sort(known)
	for _, name := range r.req.Fenced {
		if !slices.Contains(known, name) {
			return fmt.Errorf("--fenced names %q, which neither has nor had a member. Give names from: %s", name, strings.Join(slices.Compact(known), ", "))
		}
	}
	return nil
}

// needed reports whether a recovery is called for, and says why not.
func (r *recovery) needed() bool {
	if r.resumed || r.record.Snapshot != "" || r.identity == nil {
		return true
	}
	voters := r.voters()
	need := world.Quorum(len(voters))
	onPurpose := fmt.Sprintf("To go back to a snapshot on purpose, run %s.", r.command("recover", "--from-snapshot", "FILE"))
	moved := func(x *member) bool { return x.seat != nil && x.seat.Wanted && x.moved() }
	whole := filter(voters, func(x *member) bool {
		return !x.frozen() && (x.condition == stopped || x.condition == running || x.condition == stuck && x.alive)
	})
	// One member at a new address still reaches the others. Two could not reach each other.
	able := filter(whole, func(x *member) bool { return !moved(x) })
	if x := find(whole, moved); x != nil {
		able = append(able, x)
	}

	suspended := filter(voters, func(x *member) bool { return x.frozen() && x.condition == running && !moved(x) })

	switch down := filter(able, func(x *member) bool { return x.condition == stopped }); {
	case r.quorum:
		r.block(world.QuorumAlive, "", fmt.Sprintf("the cluster has a quorum: %s of %d serve", nodes(r.servingVoters()), len(voters)),
			fmt.Sprintf("Run %s, which repairs members without losing a write. %s", r.command("apply"), onPurpose))
	case r.refused && len(filter(voters, func(x *member) bool { return x.alive })) >= need:
		r.block(world.QuorumAlive, "", "the cluster may have a quorum: enough members run, and they turn Quorate away",
			fmt.Sprintf("Clear what %s reports of certificates or the login. %s", r.command("status"), onPurpose))
	case len(able)-len(down) >= need:
		r.block(world.QuorumAlive, "", fmt.Sprintf("the cluster may have a quorum, or find one: %s run with their data", nodes(filter(able, func(x *member) bool { return x.condition != stopped }))),
			fmt.Sprintf("Mend the links between them, and from the management host to them. If one is cut off for good, power it off and name it in --fenced. %s", onPurpose))
	case len(able) >= need && r.heldForRecovery():
		r.block(world.RecoveryUnneeded, "", fmt.Sprintf("starting %s brings the quorum back, but a recovery was begun and is not recorded in this state folder", nodes(down)),
			fmt.Sprintf("Finish it where it was begun. To give it up, run %s, then apply.", r.acceptCommand(r.identity.ID)))
	case len(able) >= need:
		r.block(world.RecoveryUnneeded, "", fmt.Sprintf("starting %s brings the quorum back, and loses nothing", nodes(down)),
			fmt.Sprintf("Run %s. If one of them cannot start from its data, move the member folder out of its data dir and recover again. %s", r.command("apply"), onPurpose))
	case len(able)+len(suspended) >= need:
		for _, x := range suspended {
			r.block(world.RecoveryUnneeded, x.node, fmt.Sprintf("its etcd is only suspended, and resuming %s loses nothing", nodes(suspended)),
				fmt.Sprintf("%s Then run %s. %s", x.howToResume(), r.command("apply"), onPurpose))
		}
	case len(whole) >= need:
		r.warn(world.RecoveryUnneeded, "", fmt.Sprintf("%s have their data, but cannot find each other at their new addresses", nodes(whole)),
			fmt.Sprintf("If the old addresses still work, %s moves them one at a time, and the cluster keeps its ID.", r.command("apply")))
		return true
	default:
		return true
	}
	return false
}

// explainFences blocks unless every old member can be stopped, or is vouched for.
func (r *recovery) explainFences() {
	var unfenced []string
	var problems []world.Problem
	demand := func(node, why string) {
		if !slices.Contains(r.record.Fenced, node) {
			unfenced, problems = append(unfenced, node), append(problems, world.Problem{Code: world.FenceNeeded, Node: node, Message: why})
		}
	}
	for _, p := range r.places {
		if p.seat == nil && r.resident(p) == nil && (p.record == nil || p.record.Member == 0) {
			continue
		}
		if content := r.content(p); content == Unknown {
			demand(p.node, "its old member may still run, and may have the newest data: "+r.detail(p))
		} else if content == Unreadable || content == NotMounted {
			demand(p.node, "it may have the newest data: "+r.detail(p))
		}
	}
	for _, x := range r.members {
		switch unseen := x.home == nil || r.content(x.home) == Unknown; {
		case unseen && x.alive:
			r.block(world.FenceBroken, x.node, fmt.Sprintf("member %s still answers, and Quorate cannot reach its host to stop it", x.ID),
				"Stop it by hand or power its host off, or mend the way to that host.")
		case x.home == nil:
			demand(x.node, fmt.Sprintf("member %s (%s) may still run, and its host is not known", x.ID, urls(x.PeerURLs)))
		}
	}
	names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.record.Fenced, unfenced))))
	flags := []string{"--fenced", world.ShellWord(strings.Join(names, ","))}
	if r.record.Snapshot != "" {
		flags = append(flags, "--from-snapshot", world.ShellWord(r.record.Snapshot))
	}
	if r.record.Bump != defaultBump {
		flags = append(flags, "--bump-revision", fmt.Sprint(r.record.Bump))
	}
	for _, p := range problems {
		p.Remedy = fmt.Sprintf("Make it available. Or make sure that its etcd is down or cut off from all clients, and run %s.", r.command("recover", flags...))
		r.report(p)
	}
	if r.identity != nil && len(r.blocked) == 0 {
		r.explainUnstoppable()
	}
}

// explainDataInMemory blocks if stopping a member would end the last copy of some writes, and reports whether it does.
func (r *recovery) explainDataInMemory(source *Candidate) bool {
	x := r.furthestWithoutData()
	if x == nil || r.record.Snapshot != "" {
		return false
	}
	// A member that asks for a login does not tell how far it is, since that takes a quorum.
	if source != nil && source.Cluster == r.identity.ID && x.answer != nil && source.Index >= x.applied() {
		return false
	}
	problem := x.rescue()
	problem.Remedy += " To give those writes up, stop it yourself, or name an older snapshot."
	r.report(problem)
	return true
}

// explainFresher blocks a resumed recovery if a host has come back with more than the new cluster was made from.
// Which to keep is a person's choice, since the new cluster may have taken writes of its own.
func (r *recovery) explainFresher(source *Candidate) {
	fresher := r.fresherThan(source)
	if fresher == nil || r.record.Snapshot != "" || !r.seedIsGood() {
		return
	}
	r.block(world.SourceOutdone, fresher.Node,
		fmt.Sprintf("its log goes to entry %d, and the new cluster was made from %s, which ends at %d", fresher.Index, source.Path, source.Index),
		fmt.Sprintf("To keep those writes, and give up any that the new cluster has taken, run %s, then apply or, if that finds no quorum, recover. To go on without them, first %sstop its etcd and run `%s`.",
			r.acceptCommand(r.record.From), fresher.place.there(), fresher.place.moveAside()))
}

// explainRoom blocks if the work folder cannot hold a copy of the data and what is made from it.
func (r *recovery) explainRoom(source *Candidate) {
	need := source.size
	if source.place != nil {
		need *= 2
	}
	if free := r.req.Free; free > 0 && free < need {
		r.block(world.WorkFolderFull, "", fmt.Sprintf("%s has %s free, and the recovery needs about %s", world.WorkFolderOf(r.obs.StateDir), world.Bytes(free), world.Bytes(need)),
			"Make room there, or make that folder a link to a larger volume.")
	}
}

// heldForRecovery reports whether a recovery that this state folder knows nothing of has left its hold.
func (m *model) heldForRecovery() bool {
	hold := m.obs.Control.Stop
	return hold.On && hold.Command == world.RecoverCommand && m.obs.Memory.Recovery == nil && len(m.obs.Serving(m.identity.ID)) == 0
}

// freezeForRecovery keeps every other command from starting the old members.
func (m *model) freezeForRecovery() {
	message, back := "a recovery of this cluster was begun and has not finished", m.identity.ID
	if stored := m.obs.Memory.Recovery; stored != nil {
		back = stored.From
	} else {
		message = fmt.Sprintf("%s began a recovery of this cluster at %s, which has not finished", m.obs.Control.Stop.By, clock(m.obs.Control.Stop.At))
	}
	remedy := fmt.Sprintf("Finish it with %s, where it was begun.", m.command("recover"))
	if slices.Contains(m.clustersSeen(), back) {
		remedy += fmt.Sprintf(" To give it up and keep what is left of the old members, run %s.", m.acceptCommand(back))
	}
	m.freeze(world.RecoveryUnfinished, message, remedy+fmt.Sprintf(" To give up the data, run %s.", m.command("destroy")))
}
