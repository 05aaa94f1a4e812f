package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// model is the world as observed, and then as predicted. It shares no mutable value with its inputs.
type model struct {
	cfg  *schema.Config
	obs  *world.Observed
	opts Options

	// identity is nil when there is no cluster.
	identity *world.Identity
	// frozen holds the doubts about identity. While there is one, nothing is changed.
	frozen []world.Problem
	// fell is the memory's, or the fall of the revision that this observation is the first to show.
	fell *world.Fall
	op   *world.Operation
	// quorum is true when a voter served a read, so that members is current.
	quorum bool
	alarms []string
	// client is Quorate's own certificate, if it has one.
	client *world.Certificate
	// refused is true if a member turned Quorate away, so that there may be a quorum that it cannot see.
	refused bool

	// served is the last result of servedBy, which is asked for all the time.
	served        []world.ClientAnswer
	servedCluster world.ClusterID

	seats   []*seat
	places  []*place
	members []*member

	machines []*machine
	silences map[string]world.Silence
	rests    map[string]world.Rest
	// blindSince and sighted are the next world.Marks'.
	blindSince, sighted time.Time
	// fenced is the member's machine that is being remediated, if there is one. It has the one disruption that is allowed at a time.
	fenced *machine
	// expired are the steps whose phases have just run out, and held what stands in the way of remediations.
	expired []Failure
	held    []world.Problem

	// inMaintenance and broken are the nodes that are left alone, the latter until policy.repairAfter has passed.
	inMaintenance map[string]bool
	broken        map[string]world.Problem
	concerns      map[Concern]time.Time
	wake          time.Time

	// predicted is true once the model holds the effect of a round that has not happened.
	predicted bool
	// round counts the forecast's rounds from 1. snapshotRound is the one that takes a snapshot, or 0.
	round, snapshotRound int

	steps    []world.Step
	blocked  []world.Problem
	warnings []world.Problem
}

type seat struct {
	world.Seat
	// place is nil only for a seat that is not wanted.
	place  *place
	member *member
	// disputed is true when a member may be this seat's or another's. A join would settle that by accident.
	disputed bool
}

type member struct {
	world.Member
	// node is what the member is called in steps and problems.
	node string
	// alive: it answered on some port. answer: it did so on its client port.
	alive   bool
	answer  *world.ClientAnswer
	serving bool
	// refusal is why it turns Quorate away at refusedAt. heard: it is silent to Quorate, but not to the leader.
	refusal   *world.Refusal
	refusedAt string
	heard     bool
	// foreseen is true once the forecast has started it, so that what was observed of its ports is out of date.
	foreseen bool
	// defragmented is true once the forecast has done that.
	defragmented bool
	seat         *seat
	// home is where its data is, or should be. It is nil when that is not known.
	home      *place
	fate      fate
	condition condition
	// trouble says why its condition is lost or stuck; problem is set for stuck.
	trouble string
	problem *world.Problem
}

// fate is what the files mean for a member.
type fate int

const (
	held fate = iota
	kept
	retired
)

func newModel(cfg *schema.Config, obs *world.Observed, opts Options) *model {
	m := &model{
		cfg: cfg, obs: obs, opts: opts, op: obs.Memory.Operation, fell: obs.Memory.Marks.Fell, client: obs.Certificates.Client, round: 1,
		inMaintenance: map[string]bool{}, broken: map[string]world.Problem{}, concerns: map[Concern]time.Time{},
	}
	for i := range cfg.Nodes {
		if n := &cfg.Nodes[i]; n.State == schema.StateMaintenance {
			m.inMaintenance[n.Name] = true
		}
	}
	m.survey()
	m.identify()
	if m.identity != nil {
		m.muster()
		m.assess(m.members)
	}
	return m
}

// assess seats the members that have no seat, and diagnoses the given ones.
func (m *model) assess(members []*member) {
	m.match()
	m.decideFates()
	for _, x := range members {
		m.diagnose(x)
	}
	slices.SortStableFunc(m.members, func(a, b *member) int { return cmp.Compare(a.node, b.node) })
}

// survey builds the seats and the places, and links them.
func (m *model) survey() {
	seats := world.Seats(m.cfg, m.obs.Memory, m.obs.StateDir)
	sites := world.Sites(seats, m.obs)
	byKey := map[world.SiteKey]*place{}
	for _, key := range slices.Sorted(maps.Keys(sites)) {
		host, inspected := m.obs.Hosts[key]
		if !inspected {
			host.Unreachable = "it was not inspected"
		}
		p := &place{site: sites[key], host: host, certificates: m.obs.Certificates.Sites[key]}
		if r, ok := m.obs.Memory.Sites[key]; ok {
			p.record, p.node = &r, r.Node
		}
		byKey[key] = p
		m.places = append(m.places, p)
	}
	for _, ws := range seats {
		s := &seat{Seat: ws, place: byKey[ws.Site.Key()]}
		m.seats = append(m.seats, s)
		if p := s.place; p != nil {
			if s.Wanted {
				p.seat = s
			}
			if s.Wanted || p.node == "" {
				p.node = s.Node
			}
			if id := world.ClusterID(s.Etcd.QuarantineCluster); id != 0 {
				p.released = append(p.released, id)
			}
		}
	}
	m.mergeAliases()
	slices.SortStableFunc(m.places, func(a, b *place) int { return cmp.Compare(a.node, b.node) })
}

// servedBy is Observed.Serving. The result is shared.
func (m *model) servedBy(id world.ClusterID) []world.ClientAnswer {
	if m.servedCluster != id {
		m.served, m.servedCluster = m.obs.Serving(id), id
	}
	return m.served
}

func (m *model) wanted() []*seat { return filter(m.seats, func(s *seat) bool { return s.Wanted }) }

func (m *model) voters() []*member {
	return filter(m.members, func(x *member) bool { return !x.Learner })
}

func (m *model) servingVoters() []*member {
	return filter(m.members, func(x *member) bool { return x.serving })
}

func (m *model) memberByID(id world.MemberID) *member {
	return find(m.members, func(x *member) bool { return x.ID == id })
}

// tolerance is how many more voters can fail.
func (m *model) tolerance() int {
	return max(0, len(m.servingVoters())-world.Quorum(len(m.voters())))
}

func (m *model) writable() bool { return m.quorum && len(m.alarms) == 0 }

func (m *model) prune() bool { return m.opts.Prune || m.cfg.Policy.Prune }

// add appends a step, unless it is withheld or has failed in this run. The caller then predicts its effect.
func (m *model) add(s world.Step) bool {
	if s.Memory == nil && !m.allows(s.Action, s.Node) {
		return false
	}
	if f := m.failure(func(f world.Step) bool { return f.Key() == s.Key() }); f != nil {
		m.report(m.failed(f))
		return false
	}
	if m.identity != nil {
		s.Cluster = m.identity.ID
	}
	// A step waits for the earlier ones on its node or site, and no membership step overtakes another.
	s.Due = !m.predicted && !slices.ContainsFunc(m.steps, func(e world.Step) bool {
		if e.Lane == world.LaneMembership && s.Lane == world.LaneMembership && !e.Due {
			return true
		}
		// Members that start together need each other, although one may still go by the name that the other has taken.
		sameNode := e.Node == s.Node && (e.Action != world.EtcdStart || s.Action != world.EtcdStart)
		sameSite := e.Host != nil && s.Host != nil && e.Host.Site.Key() == s.Host.Site.Key()
		return (sameNode || sameSite) && e.Lane != world.LaneSubnets && e.Lane != world.LaneBackup && e.Lane != world.LaneRemediation
	})
	m.awaitDefrag(&s)
	m.steps = append(m.steps, s)
	return true
}

func (m *model) failure(is func(world.Step) bool) *Failure {
	if i := slices.IndexFunc(m.opts.Failed, func(f Failure) bool { return is(f.Step) }); i >= 0 {
		return &m.opts.Failed[i]
	}
	return nil
}

func (m *model) failed(f *Failure) world.Problem {
	remedy := "Mend the cause, then run the command again."
	if f.Step.Action == world.MemberAwait {
		remedy = "Have the node join by its own means, such as `kubeadm join`. The next apply adopts it."
	}
	if !f.Retry.IsZero() {
		m.wakeAt(f.Retry)
		remedy = fmt.Sprintf("Mend the cause. watch tries again at %s, or as soon as the files change.", clock(f.Retry))
	}
	return world.Problem{Code: world.StepFailed, Node: f.Step.Node, Message: fmt.Sprintf("%s failed: %s", f.Step.Action, f.Cause), Remedy: remedy}
}

func (m *model) report(p world.Problem) {
	if !slices.Contains(m.blocked, p) {
		m.blocked = append(m.blocked, p)
	}
}

func (m *model) block(code world.Code, node, message, remedy string) {
	m.report(world.Problem{Code: code, Node: node, Message: message, Remedy: remedy})
}

func (m *model) warn(code world.Code, node, message, remedy string) {
	m.warnings = append(m.warnings, world.Problem{Code: code, Node: node, Message: message, Remedy: remedy})
}

func filter[T any](items []T, keep func(T) bool) []T {
	var out []T
	for i, item := range items {
		if keep(item) {
			if out == nil {
				out = make([]T, 0, len(items)-i)
			}
			out = append(out, item)
		}
	}
	return out
}

func find[T any](items []*T, is func(*T) bool) *T {
	if i := slices.IndexFunc(items, is); i >= 0 {
		return items[i]
	}
	return nil
}
