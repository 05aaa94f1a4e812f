// Package recovery decides how a cluster that has lost its quorum is rebuilt, from which data, and at what loss.
package recovery

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/remember"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// defaultBump is more revisions than a busy cluster makes in a week.
const defaultBump = 1_000_000_000

// Request is what a person asks of a recovery, and what is known of the management host's files.
type Request struct {
	// Snapshot is the location of the backup to use, if a person has named it.
	Snapshot string
	Fenced   []string
	// AcceptedLoss is as in world.Recovery.
	AcceptedLoss []string
	// Bump is 0 unless one is given.
	Bump int64
	// Regrowing is true once a plan of this run has found the new cluster serving. Clients write to that cluster, so the run never gives it up for
	// another.
	Regrowing bool
	// Verified are the snapshots that have been read whole, by path.
	Verified map[string]Verified
	// Measured is nil until a member has been asked for the size of its keys without their history. The size is 0 if the member did not tell.
	Measured *int64
	// Salvaged is true if the work folder has a database, and Prepared if it has the first member of the remembered cluster.
	Salvaged, Prepared bool
	// Free is the room in the work folder, in bytes, or 0 if that is not known.
	Free int64
	// WorkFault is why the work folder cannot be written to, if that is so.
	WorkFault string
}

// Verified is what reading a snapshot showed.
type Verified struct {
	world.Snapshot
	// Index is the last raft entry that it has.
	Index uint64
	// RestoredSize is about that of the database that a recovery makes from it.
	RestoredSize int64
	// CarriesV2 is true for a salvaged copy that has v2 data. A snapshot that etcd has made never has any.
	CarriesV2 bool
	// RefusesLogin is true if authentication is enabled in it, and the files have no login that it accepts. Users are those that it has.
	RefusesLogin bool
	Users        []string
	// Fault is why it cannot be used. If it is set, nothing else is.
	Fault string
}

// recovery is the planning of one recovery.
type recovery struct {
	*draft.Plan
	req     Request
	record  world.Recovery
	sources *draft.Sources
	// ordinary plans an apply.
	ordinary draft.Goal
	// guessed is true if only the backups say which cluster is meant.
	guessed bool
	// resumed is true if the recovery was begun by an earlier round.
	resumed bool
	// sourceIsGone is true if neither the data dir that was salvaged nor its copy is there any more.
	sourceIsGone bool
}

// Goal plans the way from no quorum to the declared cluster. converge is the goal that takes over once the first member serves.
func Goal(req Request, converge draft.Goal) draft.Goal {
	return func(cfg *schema.Config, obs *world.Observed, opts cluster.Options) (draft.Result, error) {
		remembered := obs.Memory.Cluster
		opts.Recovering = true
		obs = withBackedUpCluster(cfg, obs, opts, req.Snapshot)
		r := &recovery{Plan: draft.New(cfg, obs, opts), req: req, guessed: obs.Memory.Cluster != remembered, ordinary: converge, sources: &draft.Sources{At: obs.At}}
		r.Doubts = world.Filter(r.Doubts, func(p world.Problem) bool {
			return p.Code != world.RecoveryUnfinished && p.Code != world.RevisionRegressed
		})
		if err := r.unknownName(); err != nil {
			return draft.Result{}, err
		}
		if r.recall(); r.sources.Unverified != "" {
			return draft.Result{Sources: r.sources}, nil
		}
		if len(r.Doubts) == 0 && r.founded() {
			return r.regrow()
		}
		// Another management host may have recovered the same cluster, also while its old members serve or this recovery was interrupted.
		if guard.Forbids("a recovery looks for another recovery", r.Quorum || r.resumed) {
			r.DoubtSuccessors()
		}
		res := r.NewResult()
		res.Sources, res.Writable = r.sources, false
		if res.Blocked = r.Doubts; len(r.Doubts) > 0 {
			return res, nil
		}
		if r.Quorum && !r.resumed {
			res.Memory = remember.Memory(r.Cluster)
		}
		if r.seedIsGood() {
			res.Unsettled = r.Unsettled()
		}
		err := r.rebuild(res.Memory)
		res.Plan, res.View.Cluster = r.Finished(), cmp.Or(res.View.Cluster, r.record.From)
		return res, err
	}
}

// recall merges the request with what an earlier run recorded, so that resuming takes no flags.
func (r *recovery) recall() {
	stored := r.Observed.Memory.Recovery
	if r.resumed = r.Operation.Is(world.Recovering) && stored != nil; r.resumed {
		r.record = *stored
	} else if r.Identity != nil {
		r.record.From = r.Identity.ID
		// A member list that was put together from the hosts alone lacks the members that are gone, so it is not recorded.
		if len(r.Observed.Memory.Roster) > 0 || slices.ContainsFunc(r.Members, func(x *cluster.Member) bool { return x.Alive }) {
			r.record.Roster = r.Entries()
		}
	}
	if r.req.Snapshot != "" {
		if r.record.Snapshot = r.req.Snapshot; r.namesAnother(stored) {
			r.record.Source = nil
		}
	}
	r.record.Fenced, r.record.AcceptedLoss = union(r.record.Fenced, r.req.Fenced), union(r.record.AcceptedLoss, r.req.AcceptedLoss)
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
	stored := r.Observed.Memory.Recovery
	if r.req.Regrowing || stored == nil || r.Identity.ID == stored.From || r.namesAnother(stored) {
		return r.req.Regrowing
	}
	voters := r.Voters()
	whole := world.Filter(voters, func(x *cluster.Member) bool {
		return x.Condition == cluster.Running || x.Condition == cluster.Stopped || x.Condition == cluster.Stuck && x.Alive
	})
	return r.Quorum || !r.resumed && len(whole) >= world.Quorum(len(voters))
}

// rebuild plans up to the start of the new cluster, and forecasts the rest. It plans all of that or nothing.
func (r *recovery) rebuild(memory world.Memory) error {
	if !r.checkNeeded() {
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
	r.explainLoss(source)
	r.warnOfRevision(source)
	if !r.seedIsGood() {
		r.explainUnfit(source)
	}
	if len(r.Blocked) > 0 {
		return nil
	}

	memory = r.begin(memory, source)
	r.stopOld()
	memory = r.salvage(memory, source)
	founding := r.found(memory, source)
	if len(r.Blocked) > 0 {
		r.Steps = nil
		return nil
	}
	r.awaitScans()
	err := r.forecast(founding, source)
	r.keepServing(source)
	return err
}

// scanPatience outlasts the reading of a log's end on a slow host.
const scanPatience = 5 * time.Minute

// awaitScans keeps the recovery from taking a source while another log may turn out fresher. The entry at which a member was last seen is only
// the least that its log has.
func (r *recovery) awaitScans() {
	usable := world.Filter(r.sources.Candidates, func(c draft.Candidate) bool { return c.Usable })
	i := slices.IndexFunc(usable, draft.Candidate.Unscanned)
	if i < 0 || len(usable) == 1 || r.record.Snapshot != "" {
		return
	}
	for j := range r.Steps {
		if s := &r.Steps[j]; s.Action == world.RecoverySalvage || s.Action == world.RecoveryPrepare {
			s.Waiting = fmt.Sprintf("for the log in %s to be read to its end, since it may be the freshest", usable[i].Path)
			s.Progress = uint64(min(r.Observed.At.Sub(r.Options.Began).Abs(), scanPatience)) //nolint:gosec // It is positive.
		}
	}
}

// then adds a step that waits for all the earlier ones.
func (r *recovery) then(step world.Step) {
	r.Predicted = len(r.Steps) > 0
	r.Add(step)
}

// begin records the recovery and its token before anything is touched, and whatever a later run adds to it.
func (r *recovery) begin(memory world.Memory, source *draft.Candidate) world.Memory {
	if r.Identity == nil {
		// A snapshot that does not say whose it is still needs a cluster ID, which the new cluster lists as its predecessor.
		id := cmp.Or(source.Cluster, cluster.DeriveID([]world.MemberID{cluster.FoundingID(nil, r.Options.Nonce)}))
		r.Identity, r.record.From = &world.Identity{Name: r.Config.Cluster.Name, UID: r.Options.Nonce, ID: id}, id
	}
	if r.Identity.UID == "" || r.Identity.UID == r.Options.Nonce {
		identity := *r.Identity
		identity.UID = cmp.Or(source.UID, r.Options.Nonce)
		r.Identity = &identity
	}
	if !r.resumed {
		r.record.Seen = memory.Watermarks.Revision
		memory.Operation = &world.Operation{Kind: world.Recovering, Token: "quorate-" + r.Options.Token}
		if len(memory.Roster) == 0 {
			memory.Roster = r.Entries()
		}
	}
	was, record := memory.Recovery, r.record
	memory.Cluster, memory.Recovery = r.Identity, &record
	if !r.resumed || was.Snapshot != record.Snapshot || was.Bump != record.Bump || !slices.Equal(was.Fenced, record.Fenced) || !slices.Equal(was.AcceptedLoss, record.AcceptedLoss) {
		r.then(world.Step{
			Action: world.ClusterRecover, Payload: &world.Decision{Memory: memory, Starts: r.startsToPrepare()},
			Reason: fmt.Sprintf("give up cluster %s for a new one with its data; nothing else changes the cluster until the new one serves", r.Identity.ID),
		})
	}
	return memory
}

// stopOld stops every etcd of this cluster, but for the first member of the new one.
func (r *recovery) stopOld() {
	r.Predicted = len(r.Steps) > 0
	for _, p := range r.DataDirs {
		if !r.runsOldMember(p) || p.RunExternally() || r.seedIsGood() && p.Owner() == r.Identity.ID {
			continue
		}
		// Without a quorum, no request can finish. An etcd that shuts down would still keep its watches open for seven seconds while it refuses
		// new connections. Patroni takes that for a lost lock, and demotes its primary even in failsafe mode.
		change := p.Change()
		change.Kill = !r.Quorum
		if r.StopForShutdown(p, change, "no old member may run beside the new cluster") {
			p.Host.Process = world.Process{}
		}
	}
}

// salvage takes a data dir's whole log to the management host, and returns what is remembered then.
func (r *recovery) salvage(memory world.Memory, source *draft.Candidate) world.Memory {
	record := *memory.Recovery
	record.Source, record.Floor = &source.Origin, r.floor()
	memory.Recovery = &record
	if source.DataDir != nil {
		// A member that was prepared from an earlier source must not pass for one made from this.
		record.Bumped = 0
		salvage := r.salvageOf(source)
		salvage.Host, salvage.Memory = source.DataDir.Change(), &memory
		r.then(world.Step{
			Action: world.RecoverySalvage, Node: source.Node, Member: source.Member,
			Reason:  fmt.Sprintf("copy %s to the management host, and replay all of its log there", source.Path),
			Payload: salvage,
		})
	}
	return memory
}
