package remediation

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdurl"
)

// silenceGap is added to twice unhealthyFor. The sum is the longest gap between two looks across which a machine is taken to have stayed
// silent.
const silenceGap = 30 * time.Second

// machine is a declared node, as hardware.
type machine struct {
	*schema.Node
	health cluster.Health
	// detail says why it has that health, and since when it is unhealthy.
	detail string
	since  time.Time
	// kube is nil if it has no Node, or that is not known.
	kube *world.KubeNode
	// checked is when its port was tried.
	checked time.Time
	power   world.PowerReading
	// record has no phase if nothing is remembered.
	record world.Remediation
}

// judgeMachines lists the machines that count. It must run before any prediction.
func (rm *Machines) judgeMachines() {
	seen := rm.Observed.Machines
	if seen == nil {
		seen = &world.Machines{}
	}
	witnessed := rm.reachesOthers(seen)
	for i := range rm.Config.Nodes {
		n := &rm.Config.Nodes[i]
		if n.Name == rm.Worked {
			n = new(*n)
			n.State = schema.StateMaintenance
		}
		x := &machine{Node: n, health: cluster.HealthUnknown, power: seen.Power[n.Name], record: rm.Observed.Memory.Machines[n.Name]}
		if node, registered := seen.Nodes[n.Name]; registered {
			x.kube = &node
		}
		// A machine without a BMC is not judged if it is outside Kubernetes, or is the management host, which evidently runs.
		exempt := n.BMC == nil && (rm.Config.Kubernetes != nil && rm.nodesUnknown() == "" && x.kube == nil || rm.Config.Kubernetes == nil && rm.runsHere(n))
		switch {
		case (n.State != schema.StatePresent || exempt) && x.record.Phase == "":
			rm.noteRest(x)
			continue
		case n.State != schema.StatePresent:
			x.detail = "the node's state is " + string(n.State)
		case rm.Config.Kubernetes != nil:
			x.judgeByNode(rm.nodesUnknown())
		default:
			rm.judgeByPort(x, seen, witnessed)
		}
		rm.noteRest(x)
		rm.machines = append(rm.machines, x)
	}
	// After a fault that many machines share, they come back one by one. The last machine is no more at fault than the first, so each gets time to
	// boot.
	if rm.overBudget() {
		for _, x := range rm.machines {
			if x.ailing() && x.BMC != nil && x.record.Phase != world.PhaseQueued {
				rm.rests = With(rm.rests, x.Name, world.Rest{})
			}
		}
	}
	rm.noteAPIOutage()
}

// noteAPIOutage keeps the time in which no kubelet could report from counting against its machine.
func (rm *Machines) noteAPIOutage() {
	was := rm.Observed.Memory.Watermarks
	switch rm.nodesKnownAgain = was.NodesKnownAgain; {
	case rm.nodesUnknown() != "":
		rm.nodesUnknownSince = cmp.Or(was.NodesUnknownSince, rm.Observed.At)
	case !was.NodesUnknownSince.IsZero() && rm.Observed.At.Sub(was.NodesUnknownSince) >= cluster.LongAPIOutage:
		rm.nodesKnownAgain = rm.Observed.At
	}
}

// noteRest keeps the time for which a machine was meant to be down from counting against it, since it may be booting now.
func (rm *Machines) noteRest(x *machine) {
	rest, rested := rm.Observed.Memory.Watermarks.Rested[x.Name]
	switch {
	case x.BMC == nil:
		return
	case x.State != schema.StatePresent, x.power.Power == world.PowerOff && !x.record.OwesPower:
		rest = world.Rest{}
	case !rested, x.health == cluster.Healthy:
		return
	case rest.Ended.IsZero():
		rest.Ended = rm.Observed.At
	}
	rm.rests = With(rm.rests, x.Name, rest)
}

func (rm *Machines) runsHere(n *schema.Node) bool {
	return rm.isOwn(n.Name) || n.Role == schema.RoleEtcd && n.Etcd.Access == schema.AccessLocal
}

func (rm *Machines) isOwn(node string) bool {
	return rm.Observed.Machines != nil && slices.Contains(rm.Observed.Machines.Own, node)
}

func (x *machine) judgeByNode(unknown string) {
	ours := x.record.Released && x.record.Phase != world.PhaseEnded
	switch node := x.kube; {
	case unknown != "":
		x.detail = unknown
	case node == nil && ours:
		x.health, x.detail, x.since = cluster.Unhealthy, "the Node has not registered again", x.record.Since
	case node == nil:
		x.detail = "Kubernetes has no Node with this node's name"
	case node.Terminating && ours:
		x.health, x.detail, x.since = cluster.Unhealthy, node.Termination(), x.record.Since
	case node.Terminating:
		x.detail = node.Termination()
	case node.Ready == world.ConditionTrue:
		x.health, x.detail = cluster.Healthy, "the Node is Ready"
	case node.Ready == "" && ours:
		x.health, x.detail, x.since = cluster.Unhealthy, "the Node has yet to report", x.record.Since
	case node.Ready == "" || node.Since.IsZero():
		x.detail = "the Node has yet to report"
	default:
		x.health, x.since = cluster.Unhealthy, node.Since
		x.detail = strings.TrimSuffix(fmt.Sprintf("the Node's Ready condition is %s (%s)", node.Ready, node.Reason), " ()")
	}
}

// reachesOthers reports whether any other machine answers the management host. Only then can a machine's silence be its own fault.
func (rm *Machines) reachesOthers(seen *world.Machines) bool {
	for i := range rm.Config.Nodes {
		n := &rm.Config.Nodes[i]
		if answer, tried := seen.Ports[n.Name]; tried && answer.Accepted() && !rm.runsHere(n) && !etcdurl.IsLoopback(n.Address) {
			return true
		}
	}
	return false
}

func (rm *Machines) judgeByPort(x *machine, seen *world.Machines, witnessed bool) {
	answer, tried := seen.Ports[x.Name]
	x.checked = answer.At
	switch {
	case !tried:
		x.detail = "the machine's port has not been tried yet"
	case answer.Accepted():
		x.health, x.detail = cluster.Healthy, fmt.Sprintf("port %d accepts connections", rm.Config.Remediation.ProbePort)
	case answer.Unknown != "":
		x.detail = answer.Unknown
	case !witnessed && !etcdurl.IsLoopback(x.Address):
		x.detail = "no other machine answers the management host either, so the management host itself may be cut off"
	case slices.ContainsFunc(rm.aboard(x), func(o *cluster.Member) bool { return o.Heard }):
		x.detail = answer.Silent + ", but the leader hears from the machine's etcd, so the connection from the management host may be at fault"
	default:
		silence, known := rm.Observed.Memory.Watermarks.Silent[x.Name]
		if !known || answer.At.Sub(silence.Seen).Abs() > 2*rm.Config.Remediation.UnhealthyFor+silenceGap {
			silence.Since = answer.At
		}
		silence.Seen = answer.At
		rm.silences = With(rm.silences, x.Name, silence)
		x.health, x.detail, x.since = cluster.Unhealthy, answer.Silent, silence.Since
	}
}

// aboard returns the members that go down with the machine, under whatever name the files have them.
func (rm *Machines) aboard(x *machine) []*cluster.Member {
	here := func(peerURL string) bool {
		u, err := url.Parse(peerURL)
		return err == nil && strings.EqualFold(u.Hostname(), x.Address) && !etcdurl.IsLoopback(x.Address)
	}
	return world.Filter(rm.Members, func(o *cluster.Member) bool { return o.Node == x.Name || slices.ContainsFunc(o.PeerURLs, here) })
}

// returned reports whether the machine is healthy by a sign that it gave after its power was cut.
func (x *machine) returned() bool {
	if x.kube != nil {
		return x.health == cluster.Healthy && (x.kube.UID != x.record.UID || !x.kube.Heartbeat.Equal(x.record.Heartbeat))
	}
	return x.health == cluster.Healthy && !x.checked.Before(x.record.Since)
}

// powerIs reports whether the BMC has shown that state during the present phase.
func (x *machine) powerIs(state world.Power) bool {
	return x.power.Power == state && !x.power.At.Before(x.record.Since)
}

// ailing machines count against maxUnhealthy.
func (x *machine) ailing() bool {
	return x.State == schema.StatePresent && (x.health == cluster.Unhealthy || x.record.Phase.UnderWay())
}

func (rm *Machines) maxUnhealthy() int {
	limit := rm.Config.Remediation.MaxUnhealthy
	if !limit.Percent {
		return limit.Value
	}
	return limit.Value * len(world.Filter(rm.machines, func(x *machine) bool { return x.State == schema.StatePresent })) / 100
}

func (rm *Machines) viewMachines() *cluster.MachinesView {
	v := &cluster.MachinesView{MaxUnhealthy: rm.maxUnhealthy()}
	for _, x := range rm.machines {
		switch {
		case x.State != schema.StatePresent:
		case x.health == cluster.Healthy:
			v.Healthy++
		case x.health == cluster.Unhealthy:
			v.Unhealthy++
		default:
			v.Unknown++
		}
		if x.record.Phase == "" && (x.health == cluster.Healthy || x.health == cluster.HealthUnknown && rm.nodesUnknown() != "") {
			continue
		}
		view := cluster.MachineView{Node: x.Name, Detail: x.detail, Health: x.health, Power: x.power.Power, Remediation: x.record}
		if x.power.Unknown != "" {
			view.Detail += "; " + x.power.Unknown
		}
		if x.record.Phase.UnderWay() && !x.record.Held {
			view.Deadline = rm.deadline(x)
		}
		v.Notable = append(v.Notable, view)
	}
	slices.SortFunc(v.Notable, func(a, b cluster.MachineView) int { return cmp.Compare(a.Node, b.Node) })
	return v
}

// nodesUnknown says why the Nodes could not be listed, or is "".
func (rm *Machines) nodesUnknown() string {
	switch {
	case rm.Observed.Machines == nil:
		return "the observation was made without the machines"
	case rm.Config.Kubernetes == nil:
		return ""
	}
	return rm.Observed.Machines.NodesUnknown
}
