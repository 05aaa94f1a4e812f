package planner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// defaultBump is more revisions than a busy cluster makes in a week.
const defaultBump = 1_000_000_000

// Request is what a person asks of a recovery, and what is known of the management host's files.
type Request struct {
	// Snapshot is the absolute path of the one to use, if one is named.
	Snapshot string
	Fenced   []string
	// Bump is 0 unless one is given.
	Bump int64
	// Regrowing is true once a plan of this run was. Clients write to that cluster, so the run never gives it up for another.
	Regrowing bool
	// Verified are the snapshots that have been read whole, by path.
	Verified map[string]Verified
	// Salvaged and Prepared are true if the work folder has a database, and the remembered cluster's first member.
	Salvaged, Prepared bool
	// Free is the room in the work folder, in bytes, or 0 if that is not known.
	Free int64
}

// Verified is what reading a snapshot showed.
type Verified struct {
	world.Snapshot
	// Index is the last raft entry that it has.
	Index uint64
	// Fault is why it cannot be used. If it is set, nothing else is.
	Fault string
}

// Sources is what a cluster can be recovered from.
type Sources struct {
	// At is when they were observed.
	At         time.Time
	Candidates []Candidate
	// Loss says in sentences what a recovery from the chosen one loses.
	Loss []string
	Bump int64
	// Unverified is a snapshot that the choice depends on. The plan is void until it is in Request.Verified.
	Unverified string
	// Regrowing is true once the recovered cluster serves, so that what is left is an apply.
	Regrowing bool
}

// recovery is the planning of one.
type recovery struct {
	*model
	req     Request
	record  world.Recovery
	sources *Sources
	// resumed is true if it was begun by an earlier round.
	resumed bool
	// sourceIsGone is true if neither the data dir that was salvaged nor its copy is there any more.
	sourceIsGone bool
}

// Recover plans the way from no quorum to the declared cluster.
func Recover(req Request) Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts Options) (Result, error) {
		r := &recovery{model: newModel(cfg, obs, opts), req: req, sources: &Sources{At: obs.At}}
		r.frozen = filter(r.frozen, func(p world.Problem) bool {
			return p.Code != world.RecoveryUnfinished && p.Code != world.RevisionRegressed
		})
		if err := r.checkFenced(); err != nil {
			return Result{}, err
		}
		if r.recall(); r.sources.Unverified != "" {
			return Result{Sources: r.sources}, nil
		}
		if len(r.frozen) == 0 && r.founded() {
			return r.regrow()
		}
		res := r.result()
		res.Sources, res.Writable = r.sources, false
		if res.Blocked = r.frozen; len(r.frozen) > 0 {
			return res, nil
		}
		if r.quorum && !r.resumed {
			res.Memory = r.remember()
		}
		if r.seedIsGood() {
			res.Unsettled = r.unsettled()
		}
		err := r.rebuild(res.Memory)
		res.Plan, res.View.Cluster = r.plan(), cmp.Or(res.View.Cluster, r.record.From)
		return res, err
	}
}

// recall merges the request with what an earlier run recorded, so that resuming takes no flags.
func (r *recovery) recall() {
	stored := r.obs.Memory.Recovery
	if r.resumed = r.op.Is(world.Recovering) && stored != nil; r.resumed {
		r.record = *stored
	} else if r.identity != nil {
		r.record.From = r.identity.ID
		// What the hosts alone tell leaves out the members that are gone.
		if len(r.obs.Memory.Roster) > 0 || slices.ContainsFunc(r.members, func(x *member) bool { return x.alive }) {
			r.record.Roster = r.entries()
		}
	}
	if r.req.Snapshot != "" {
		if r.record.Snapshot = r.req.Snapshot; r.namesAnother(stored) {
			r.record.Source = nil
		}
	}
	r.record.Fenced = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.record.Fenced, r.req.Fenced))))
	r.record.Bump = cmp.Or(r.req.Bump, r.record.Bump, defaultBump)
	r.sources.Bump = r.record.Bump
}

// namesAnother reports whether a snapshot is named that the recovery was not made from. Another may have been put at the same path.
func (r *recovery) namesAnother(stored *world.Recovery) bool {
	named := r.req.Snapshot
	switch {
	case named == "":
		return false
	case stored == nil || stored.Source == nil || named != stored.Snapshot:
		return true
	}
	read, verified := r.req.Verified[named]
	if !verified {
		r.sources.Unverified = named
	}
	return verified && read.Fault == "" && (read.Revision != stored.Source.Revision || read.Index != stored.Source.Index)
}

// founded reports whether a recovery has brought a quorum back, and is not asked to begin again.
// That quorum may be out of sight for now: only the loss of its members calls for another recovery.
func (r *recovery) founded() bool {
	stored := r.obs.Memory.Recovery
	if r.req.Regrowing || stored == nil || r.identity.ID == stored.From || r.namesAnother(stored) {
		return r.req.Regrowing
	}
	voters := r.voters()
	whole := filter(voters, func(x *member) bool {
		return x.condition == running || x.condition == stopped || x.condition == stuck && x.alive
	})
	return r.quorum || !r.resumed && len(whole) >= world.Quorum(len(voters))
}

// rebuild plans up to the start of the new cluster, and forecasts the rest. It plans all of that or nothing.
func (r *recovery) rebuild(memory world.Memory) error {
	if !r.needed() {
		return nil
	}
	source := r.choose()
	if r.sources.Unverified != "" {
		return nil
	}
	r.explainFences()
	inMemory := r.explainDataInMemory(source)
	if source == nil {
		if !inMemory {
			r.explainNoSource()
		}
		return nil
	}
	r.explainFresher(source)
	r.sources.Loss = r.loss(source)
	if seen, _ := r.reached(); seen == 0 && source.Snapshot && !r.resumed {
		r.warn(world.RevisionUnknown, "", fmt.Sprintf("the revision that clients last saw is not remembered, so the new one is %d above that of the newest snapshot", r.record.Bump),
			"If the cluster had got further than that, as it has if it was recovered after that snapshot, raise --bump-revision.")
	}
	if !r.seedIsGood() {
		r.explainRoom(source)
	}
	if len(r.blocked) > 0 {
		return nil
	}

	memory = r.begin(memory, source)
	r.stopOld()
	memory = r.salvage(memory, source)
	founding := r.found(memory, source)
	if len(r.blocked) > 0 {
		r.steps = nil
		return nil
	}
	r.awaitScans()
	return r.forecast(founding, source)
}

// scanPatience outlasts the reading of a log's end on a slow host.
const scanPatience = 5 * time.Minute

// awaitScans takes no source while another may turn out fresher. What a member was last seen at is only the least that its log has.
func (r *recovery) awaitScans() {
	usable := filter(r.sources.Candidates, func(c Candidate) bool { return c.Usable })
	i := slices.IndexFunc(usable, Candidate.unscanned)
	if i < 0 || len(usable) == 1 || r.record.Snapshot != "" {
		return
	}
	for j := range r.steps {
		if s := &r.steps[j]; s.Action == world.RecoverySalvage || s.Action == world.RecoveryPrepare {
			s.Waiting = fmt.Sprintf("for the log in %s to be read to its end, since it may be the freshest", usable[i].Path)
			s.Progress = uint64(min(r.obs.At.Sub(r.opts.Began).Abs(), scanPatience)) //nolint:gosec // It is positive.
		}
	}
}

// then adds a step that waits for all the earlier ones.
func (r *recovery) then(step world.Step) {
	r.predicted, step.Lane = len(r.steps) > 0, world.LaneMembership
	r.add(step)
}

// begin records the recovery and its token before anything is touched, and whatever a later run adds to it.
func (r *recovery) begin(memory world.Memory, source *Candidate) world.Memory {
	if r.identity == nil {
		// A file that does not say whose it is still needs an ID to be the predecessor of.
		id := cmp.Or(source.Cluster, clusterID([]world.MemberID{foundingID(nil, r.opts.Nonce)}))
		r.identity, r.record.From = &world.Identity{Name: r.cfg.Cluster.Name, UID: r.opts.Nonce, ID: id}, id
	}
	if r.identity.UID == "" || r.identity.UID == r.opts.Nonce {
		identity := *r.identity
		identity.UID = cmp.Or(source.uid, r.opts.Nonce)
		r.identity = &identity
	}
	if !r.resumed {
		r.record.Seen = memory.Marks.Revision
		memory.Operation = &world.Operation{Kind: world.Recovering, Token: "quorate-" + r.opts.Token}
		if len(memory.Roster) == 0 {
			memory.Roster = r.entries()
		}
	}
	was, record := memory.Recovery, r.record
	memory.Cluster, memory.Recovery = r.identity, &record
	if !r.resumed || was.Snapshot != record.Snapshot || was.Bump != record.Bump || !slices.Equal(was.Fenced, record.Fenced) {
		r.then(world.Step{
			Action: world.ClusterRecover, Disruptive: true, Memory: &memory,
			Reason: fmt.Sprintf("give up cluster %s for a new one with its data; nothing else changes it until that serves", r.identity.ID),
		})
	}
	return memory
}

// stopOld stops every etcd of this cluster, but for the first member of the new one.
func (r *recovery) stopOld() {
	r.predicted = len(r.steps) > 0
	for _, p := range r.places {
		if !p.host.Process.Running && !p.host.Process.Returning || !r.ours(p) || p.runExternally() || r.seedIsGood() && p.owner() == r.identity.ID {
			continue
		}
		if r.add(world.Step{
			Action: world.EtcdStop, Lane: world.LaneMembership, Node: p.node, Disruptive: true, Downtime: true,
			Reason: "no old member may run beside the new cluster", Host: p.change(),
		}) {
			p.host.Process = world.Process{}
		}
	}
}

// salvage takes a data dir's whole log to the management host, and returns what is remembered then.
func (r *recovery) salvage(memory world.Memory, source *Candidate) world.Memory {
	record := *memory.Recovery
	record.Source, record.Floor = &source.Origin, r.floor()
	memory.Recovery = &record
	if source.place != nil {
		r.then(world.Step{
			Action: world.RecoverySalvage, Node: source.Node, Member: source.Member, Disruptive: true, Long: true,
			Reason: fmt.Sprintf("copy %s to the management host, and replay all of its log there", source.Path),
			Host:   source.place.change(), Salvage: &world.Salvage{Work: world.WorkFolderOf(r.obs.StateDir)}, Memory: &memory,
		})
	}
	return memory
}

// floor is the highest revision that clients are known, or likely, to have seen.
func (r *recovery) floor() int64 {
	seen, applied := r.reached()
	var logged uint64
	for _, c := range r.sources.Candidates {
		if seen = max(seen, c.ownRevision()); c.place != nil && c.Cluster == r.identity.ID {
			logged = max(logged, c.Index)
		}
	}
	// A raft entry raises the revision by one at most.
	if applied > 0 && logged > applied {
		seen += int64(logged - applied) //nolint:gosec // No log is that long.
	}
	if seen = max(seen, r.record.Floor); r.resumed && len(r.op.Founders) > 0 {
		// The first member of the last attempt may have served.
		seen += r.record.Bump
	}
	return seen
}

// reached is the highest revision and raft entry that the cluster was seen at.
func (r *recovery) reached() (revision int64, applied uint64) {
	marks := r.obs.Memory.Marks
	for _, index := range marks.Applied {
		applied = max(applied, index)
	}
	revision = marks.Revision
	for _, x := range r.servingVoters() {
		revision, applied = max(revision, x.answer.Revision), max(applied, x.answer.Applied)
	}
	return revision, applied
}
