package planner

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Health is the verdict on a machine. Scripts match on these values.
type Health string

// The verdicts. Only Unhealthy ever costs a machine its power.
const (
	Healthy       Health = "healthy"
	Unhealthy     Health = "unhealthy"
	HealthUnknown Health = "unknown"
)

// silenceGap is added to twice unhealthyFor, for the longest break in which a machine is taken to have stayed silent.
const silenceGap = 30 * time.Second

// machine is a declared node, as hardware.
type machine struct {
	*schema.Node
	health Health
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
func (m *model) judgeMachines() {
	seen := m.obs.Machines
	if seen == nil {
		seen = &world.Machines{}
	}
	witnessed := m.reachesOthers(seen)
	for i := range m.cfg.Nodes {
		n := &m.cfg.Nodes[i]
		x := &machine{Node: n, health: HealthUnknown, power: seen.Power[n.Name], record: m.obs.Memory.Machines[n.Name]}
		if node, registered := seen.Nodes[n.Name]; registered {
			x.kube = &node
		}
		// A host outside Kubernetes is none of its business, and the management host evidently runs.
		exempt := n.BMC == nil && (m.cfg.Kubernetes != nil && m.nodesUnknown() == "" && x.kube == nil || m.cfg.Kubernetes == nil && m.runsHere(n))
		switch {
		case (n.State != schema.StatePresent || exempt) && x.record.Phase == "":
			m.noteRest(x)
			continue
		case n.State != schema.StatePresent:
			x.detail = "its state is " + string(n.State)
		case m.cfg.Kubernetes != nil:
			x.judgeByNode(m.nodesUnknown())
		default:
			m.judgeByPort(x, seen, witnessed)
		}
		m.noteRest(x)
		m.machines = append(m.machines, x)
	}
	// When a fault that many share is over, they come back one by one, and the last is no more at fault than the first.
	if m.overBudget() {
		for _, x := range m.machines {
			if x.ailing() && x.BMC != nil && x.record.Phase != world.PhaseQueued {
				m.rests = with(m.rests, x.Name, world.Rest{})
			}
		}
	}
	m.noteBlindness()
}

// longBlindness is less than an outage of the API server takes to make Nodes Unknown. Shorter ones
// must not count, or an API server that is slow now and then would put every remediation off for ever.
const longBlindness = 30 * time.Second

// noteBlindness keeps the time in which no kubelet could report from counting against its machine.
func (m *model) noteBlindness() {
	was := m.obs.Memory.Marks
	switch m.sighted = was.Sighted; {
	case m.nodesUnknown() != "":
		m.blindSince = cmp.Or(was.BlindSince, m.obs.At)
	case !was.BlindSince.IsZero() && m.obs.At.Sub(was.BlindSince) >= longBlindness:
		m.sighted = m.obs.At
	}
}

// noteRest keeps the time for which a machine was meant to be down from counting against it. It may be booting now.
func (m *model) noteRest(x *machine) {
	rest, rested := m.obs.Memory.Marks.Rested[x.Name]
	switch {
	case x.BMC == nil:
		return
	case x.State != schema.StatePresent, x.power.Power == world.PowerOff && !x.record.OwesPower:
		rest = world.Rest{}
	case !rested, x.health == Healthy:
		return
	case rest.Ended.IsZero():
		rest.Ended = m.obs.At
	}
	m.rests = with(m.rests, x.Name, rest)
}

func (m *model) runsHere(n *schema.Node) bool {
	return m.isOwn(n.Name) || n.Role == schema.RoleEtcd && n.Etcd.Access == schema.AccessLocal
}

func (m *model) isOwn(node string) bool {
	return m.obs.Machines != nil && slices.Contains(m.obs.Machines.Own, node)
}

func (x *machine) judgeByNode(unknown string) {
	ours := x.record.Released && x.record.Phase != world.PhaseEnded
	switch node := x.kube; {
	case unknown != "":
		x.detail = unknown
	case node == nil && ours:
		x.health, x.detail, x.since = Unhealthy, "its Node has not registered again", x.record.Since
	case node == nil:
		x.detail = "Kubernetes has no Node of that name"
	case node.Terminating && ours:
		x.health, x.detail, x.since = Unhealthy, node.Termination(), x.record.Since
	case node.Terminating:
		x.detail = node.Termination()
	case node.Ready == world.ConditionTrue:
		x.health, x.detail = Healthy, "its Node is Ready"
	case node.Ready == "" && ours:
		x.health, x.detail, x.since = Unhealthy, "its Node has yet to report", x.record.Since
	case node.Ready == "" || node.Since.IsZero():
		x.detail = "its Node has yet to report"
	default:
		x.health, x.since = Unhealthy, node.Since
		x.detail = strings.TrimSuffix(fmt.Sprintf("its Node's Ready condition is %s (%s)", node.Ready, node.Reason), " ()")
	}
}

// reachesOthers reports whether anything beyond the management host answers it, so that a silence may be a machine's own.
func (m *model) reachesOthers(seen *world.Machines) bool {
	for i := range m.cfg.Nodes {
		n := &m.cfg.Nodes[i]
		if answer, tried := seen.Ports[n.Name]; tried && answer.Accepted() && !m.runsHere(n) && !isLoopback(n.Address) {
			return true
		}
	}
	return false
}

func isLoopback(address string) bool {
	literal, err := netip.ParseAddr(address)
	return err == nil && literal.IsLoopback() || address == "localhost"
}

func (m *model) judgeByPort(x *machine, seen *world.Machines, witnessed bool) {
	answer, tried := seen.Ports[x.Name]
	x.checked = answer.At
	switch {
	case !tried:
		x.detail = "its port has not been tried yet"
	case answer.Accepted():
		x.health, x.detail = Healthy, fmt.Sprintf("port %d accepts connections", m.cfg.Remediation.ProbePort)
	case answer.Unknown != "":
		x.detail = answer.Unknown
	case !witnessed && !isLoopback(x.Address):
		x.detail = "no other machine answers the management host either, so it may be the one that is cut off"
	case slices.ContainsFunc(m.aboard(x), func(o *member) bool { return o.heard }):
		x.detail = answer.Silent + ", but the leader hears from its etcd, so the way from the management host may be at fault"
	default:
		silence, known := m.obs.Memory.Marks.Silent[x.Name]
		if !known || answer.At.Sub(silence.Seen).Abs() > 2*m.cfg.Remediation.UnhealthyFor+silenceGap {
			silence.Since = answer.At
		}
		silence.Seen = answer.At
		m.silences = with(m.silences, x.Name, silence)
		x.health, x.detail, x.since = Unhealthy, answer.Silent, silence.Since
	}
}

// aboard are the members that go down with the machine, under whatever name the files have them.
func (m *model) aboard(x *machine) []*member {
	here := func(peerURL string) bool {
		u, err := url.Parse(peerURL)
		return err == nil && strings.EqualFold(u.Hostname(), x.Address) && !isLoopback(x.Address)
	}
	return filter(m.members, func(o *member) bool { return o.node == x.Name || slices.ContainsFunc(o.PeerURLs, here) })
}

// returned reports whether the machine is healthy by a sign that it gave after its power was cut.
func (x *machine) returned() bool {
	if x.kube != nil {
		return x.health == Healthy && (x.kube.UID != x.record.UID || !x.kube.Heartbeat.Equal(x.record.Heartbeat))
	}
	return x.health == Healthy && !x.checked.Before(x.record.Since)
}

// powerIs goes only by a reading of the present phase.
func (x *machine) powerIs(state world.Power) bool {
	return x.power.Power == state && !x.power.At.Before(x.record.Since)
}

// ailing machines count against maxUnhealthy.
func (x *machine) ailing() bool {
	return x.State == schema.StatePresent && (x.health == Unhealthy || x.record.Phase.UnderWay())
}

// MachinesView is the machines as they were observed.
type MachinesView struct {
	Healthy, Unhealthy, Unknown, MaxUnhealthy int
	// Notable are those that are not healthy, or have a remediation.
	Notable []MachineView
}

// MachineView is one machine.
type MachineView struct {
	Node, Detail string
	Health       Health
	Power        world.Power
	Remediation  world.Remediation
	// Deadline is zero unless a phase is under way.
	Deadline time.Time
}

func (m *model) maxUnhealthy() int {
	limit := m.cfg.Remediation.MaxUnhealthy
	if !limit.Percent {
		return limit.Value
	}
	return limit.Value * len(filter(m.machines, func(x *machine) bool { return x.State == schema.StatePresent })) / 100
}

func (m *model) viewMachines() *MachinesView {
	v := &MachinesView{MaxUnhealthy: m.maxUnhealthy()}
	for _, x := range m.machines {
		switch {
		case x.State != schema.StatePresent:
		case x.health == Healthy:
			v.Healthy++
		case x.health == Unhealthy:
			v.Unhealthy++
		default:
			v.Unknown++
		}
		if x.record.Phase == "" && (x.health == Healthy || x.health == HealthUnknown && m.nodesUnknown() != "") {
			continue
		}
		view := MachineView{Node: x.Name, Detail: x.detail, Health: x.health, Power: x.power.Power, Remediation: x.record}
		if x.power.Unknown != "" {
			view.Detail += "; " + x.power.Unknown
		}
		if x.record.Phase.UnderWay() && !x.record.Held {
			view.Deadline = m.deadline(x)
		}
		v.Notable = append(v.Notable, view)
	}
	slices.SortFunc(v.Notable, func(a, b MachineView) int { return cmp.Compare(a.Node, b.Node) })
	return v
}

// nodesUnknown says why the Nodes could not be listed, or is "".
func (m *model) nodesUnknown() string {
	switch {
	case m.obs.Machines == nil:
		return "the observation was made without them"
	case m.cfg.Kubernetes == nil:
		return ""
	}
	return m.obs.Machines.NodesUnknown
}
