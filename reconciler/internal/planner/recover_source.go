package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Candidate is a data dir or a snapshot that a recovery has considered.
type Candidate struct {
	world.Origin
	// Snapshot tells one from a data dir, which has no Member if it is empty.
	Snapshot       bool
	Usable, Chosen bool
	// Detail says why it is not usable, or what else a person should know of it.
	Detail string

	// place is nil for a snapshot, and for what was salvaged already.
	place *place
	uid   string
	// size is about that of its database, or 0.
	size int64
}

// ownRevision is 0 unless it is a snapshot of this cluster.
func (c *Candidate) ownRevision() int64 {
	if !c.Usable {
		return 0
	}
	return c.Revision
}

func (c Candidate) unscanned() bool {
	return c.place != nil && c.place.host.Disk.Unscanned && !c.place.host.Process.Running
}

// choose lists the candidates, and returns the one to recover from, or nil.
func (r *recovery) choose() *Candidate {
	disks, snapshots := r.disks(), r.snapshots()
	chosen := r.freshest(disks, snapshots)
	if chosen != nil {
		chosen.Chosen = true
		if !slices.Contains(disks, chosen) && !slices.Contains(snapshots, chosen) {
			disks = append(disks, chosen)
		}
	}
	for _, c := range slices.Concat(disks, snapshots) {
		r.sources.Candidates = append(r.sources.Candidates, *c)
	}
	return chosen
}

func (r *recovery) freshest(disks, snapshots []*Candidate) *Candidate {
	usable := func(c *Candidate) bool { return c.Usable }
	taken := r.record.Source
	if r.seedIsGood() {
		if c := find(snapshots, func(c *Candidate) bool { return c.Path == taken.Path }); c != nil {
			c.Origin, c.Usable, c.Detail = *taken, true, "taken already"
			return c
		}
		return &Candidate{Origin: *taken, Snapshot: taken.IsSnapshot(), Usable: true, Detail: "taken already"}
	}
	if named := r.record.Snapshot; named != "" {
		return r.onceVerified(find(snapshots, func(c *Candidate) bool { return c.Path == named && c.Usable }))
	}
	if r.identity == nil {
		return nil
	}
	disks = filter(disks, usable)
	slices.SortStableFunc(disks, r.fresherFirst(disks))
	var disk *Candidate
	if len(disks) > 0 {
		disk = disks[0]
	}
	// The first member of an earlier attempt may have served since, and a host that was away may be back.
	if taken != nil && !taken.IsSnapshot() && r.req.Salvaged && !outruns(disk, taken, r.identity.ID) {
		return &Candidate{Origin: *taken, Usable: true, Detail: "salvaged already"}
	}
	if r.sourceIsGone = taken != nil && !taken.IsSnapshot() && !reaches(disk, taken, r.identity.ID); r.sourceIsGone {
		return nil
	}
	snapshot := find(snapshots, usable)
	// Raft entries are counted anew in each recovered cluster.
	if snapshot == nil || disk != nil && (snapshot.Cluster != disk.Cluster || disk.Index == 0) {
		return disk
	}
	// A log that has all that was ever seen spares the reading of a snapshot that has no more.
	if revision, applied := r.reached(); disk != nil && applied > 0 && disk.Index >= applied && snapshot.Revision <= revision {
		return disk
	}
	if r.onceVerified(snapshot) == nil {
		return nil
	}
	if disk != nil && disk.Index >= snapshot.Index {
		return disk
	}
	return snapshot
}

func outruns(disk *Candidate, taken *world.Origin, current world.ClusterID) bool {
	switch {
	case disk == nil:
		return false
	case disk.Cluster != taken.Cluster:
		return disk.Cluster == current
	}
	return cmp.Or(cmp.Compare(disk.Term, taken.Term), cmp.Compare(disk.Index, taken.Index)) > 0
}

// fresherThan returns a usable log of the recovered cluster that goes further than the source, or nil.
func (r *recovery) fresherThan(source *Candidate) *Candidate {
	i := slices.IndexFunc(r.sources.Candidates, func(c Candidate) bool {
		if c.place == nil || !c.Usable || c.Member == source.Member || c.Cluster != r.record.From || c.Cluster != source.Cluster {
			return false
		}
		// A snapshot, and a log that is still open, have no term to go by.
		if c.Term == 0 || source.Term == 0 {
			return c.Index > source.Index
		}
		return outruns(&c, &source.Origin, r.identity.ID)
	})
	if i < 0 {
		return nil
	}
	return &r.sources.Candidates[i]
}

func reaches(disk *Candidate, taken *world.Origin, current world.ClusterID) bool {
	return outruns(disk, taken, current) || disk != nil && disk.Cluster == taken.Cluster && (disk.Member == taken.Member || disk.Term == taken.Term && disk.Index == taken.Index)
}

func (r *recovery) onceVerified(c *Candidate) *Candidate {
	if c == nil {
		return nil
	}
	if _, verified := r.req.Verified[c.Path]; !verified {
		r.sources.Unverified = c.Path
		return nil
	}
	return c
}

// fresherFirst orders logs as raft does: by the term of the last entry, then by its index.
// A member that runs does not tell that term, so until all are stopped the index alone decides.
func (r *recovery) fresherFirst(disks []*Candidate) func(a, b *Candidate) int {
	byTerm := !slices.ContainsFunc(disks, func(c *Candidate) bool { return c.Term == 0 })
	last := func(is bool) int {
		if is {
			return 1
		}
		return 0
	}
	failed := func(c *Candidate) bool { return r.salvageFailure(c) != nil }
	return func(a, b *Candidate) int {
		return cmp.Or(
			last(a.Cluster != r.identity.ID)-last(b.Cluster != r.identity.ID),
			last(byTerm)*cmp.Compare(b.Term, a.Term), cmp.Compare(b.Index, a.Index), last(failed(a))-last(failed(b)),
		)
	}
}

func (r *recovery) salvageFailure(c *Candidate) *Failure {
	return r.failure(func(s world.Step) bool { return s.Action == world.RecoverySalvage && s.Member == c.Member })
}

func (r *recovery) disks() []*Candidate {
	var all []*Candidate
	for _, p := range r.places {
		disk, content := p.host.Disk, r.content(p)
		if content == Empty && p.seat == nil && r.resident(p) == nil {
			continue
		}
		c := &Candidate{place: p, Origin: world.Origin{Node: p.node, Path: p.site.Path(p.site.DataDir), Member: disk.Member, Cluster: disk.Cluster}}
		switch all = append(all, c); {
		case content != Current && content != Removed || disk.Cluster != r.identity.ID && disk.Cluster != r.record.From:
			c.Detail = r.detail(p)
		case disk.State != world.DiskIntact:
			c.Detail = "it is damaged: " + disk.Detail
		default:
			r.locate(c)
		}
	}
	return all
}

// locate says how far an intact data dir's log goes.
func (r *recovery) locate(c *Candidate) {
	host, x := c.place.host, r.memberByID(c.Member)
	c.Usable, c.Term, c.Index, c.Version = true, host.Disk.Term, host.Disk.LastIndex, cmp.Or(host.Disk.Version, r.clusterVersion())
	var notes []string
	switch {
	case host.Process.Running:
		c.Term, c.Index = 0, max(c.Index, r.obs.Memory.Marks.Applied[c.Member])
		if x != nil && x.answer != nil {
			c.Index, c.size = max(c.Index, x.answer.Applied), x.answer.DBSize
		}
		notes = append(notes, "it runs, so its log may go further; it is ranked again once stopped")
	case host.Disk.Unscanned:
		c.Term, c.Index = 0, r.obs.Memory.Marks.Applied[c.Member]
		notes = append(notes, "its log was not read to its end, so it may go further; it is ranked again once it is")
	case c.Index == 0:
		c.Usable, notes = false, append(notes, "its log has no entries")
	}
	switch {
	case x == nil && c.Cluster == r.identity.ID:
		notes = append(notes, "its member was removed")
	case x != nil && x.Learner:
		notes = append(notes, "a learner")
	}
	if b := r.obs.Backups; c.size == 0 && b != nil && len(b.Snapshots) > 0 {
		c.size = b.Snapshots[0].Size
	}
	c.Detail = strings.Join(notes, "; ")
}

// clusterVersion is that of the oldest member, which is the one that the data is for.
func (r *recovery) clusterVersion() string {
	oldest := ""
	for _, x := range r.members {
		if n := minor(x.Version); n != 0 && (oldest == "" || n < minor(oldest)) {
			oldest = x.Version
		}
	}
	return oldest
}

// snapshots are the named one and then the folder's, the newest first.
func (r *recovery) snapshots() []*Candidate {
	var listed []world.Snapshot
	if b := r.obs.Backups; b != nil {
		listed = b.Snapshots
		for _, fault := range b.Unusable {
			r.warn(world.SnapshotUnusable, "", fault, "Nothing: it is not recovered from.")
		}
		if b.Unknown != "" {
			r.warn(world.SnapshotsUnknown, "", fmt.Sprintf("the snapshots in %s cannot be listed: %s", b.Dir, b.Unknown), "Mend that, or name one with --from-snapshot.")
		}
	}
	if named := r.record.Snapshot; named != "" && !slices.ContainsFunc(listed, func(s world.Snapshot) bool { return s.Path == named }) {
		listed = append([]world.Snapshot{{Path: named}}, listed...)
	}
	var all []*Candidate
	for _, s := range listed {
		read, verified := r.req.Verified[s.Path]
		if verified && read.Fault == "" {
			s = read.Snapshot
			// A copy has lost its description, which the original may still have.
			if i := slices.IndexFunc(listed, func(o world.Snapshot) bool {
				return !o.TakenAt.IsZero() && o.UID == s.UID && o.Cluster == s.Cluster && o.Revision == s.Revision && o.Size == s.Size
			}); s.TakenAt.IsZero() && i >= 0 {
				s.TakenAt = listed[i].TakenAt
			}
		}
		c := &Candidate{Snapshot: true, uid: s.UID, size: s.Size, Origin: world.Origin{
			Path: s.Path, Cluster: s.Cluster, Index: read.Index, Version: s.Version, Revision: s.Revision, TakenAt: s.TakenAt,
		}}
		switch {
		case read.Fault != "":
			c.Detail = read.Fault
		case s.UID == "" && s.Cluster == 0:
			c.Usable, c.Detail = s.Path == r.record.Snapshot, "it does not say which cluster it is of"
		case r.identity == nil:
			c.Usable, c.Detail = true, fmt.Sprintf("it is of cluster %s, and none is remembered to compare that with", s.Cluster)
		case !r.isOurs(s):
			c.Detail = fmt.Sprintf("it is of another cluster, %s", s.Cluster)
		case !verified:
			c.Usable, c.Detail = true, "not verified"
		default:
			c.Usable = true
		}
		all = append(all, c)
	}
	return all
}

// isOurs goes by the UID where both have one, since two clusters can share an ID.
func (r *recovery) isOurs(s world.Snapshot) bool {
	if uid := r.identity.UID; s.UID != "" && uid != "" && uid != r.opts.Nonce {
		return s.UID == uid
	}
	return r.identity.Owns(s.Cluster)
}

func (r *recovery) explainNoSource() {
	another := r.command("recover", "--from-snapshot", "FILE")
	named := slices.IndexFunc(r.sources.Candidates, func(c Candidate) bool { return c.Snapshot && c.Path == r.record.Snapshot })
	switch {
	case named >= 0:
		r.block(world.RecoveryUnusable, "", fmt.Sprintf("the snapshot %s is refused: %s", r.record.Snapshot, r.sources.Candidates[named].Detail),
			fmt.Sprintf("Name a whole snapshot of this cluster, as in %s.", another))
	case r.sourceIsGone:
		taken := r.record.Source
		r.block(world.RecoveryUnusable, taken.Node, fmt.Sprintf("the copy of %s is gone, and no data dir that is left is as fresh", taken.Path),
			fmt.Sprintf("Move member %s's data back there from the quarantine folder in it, and run the command again. Or name a snapshot, as in %s. To choose afresh from what is left, first run %s.",
				taken.Member, another, r.acceptCommand(r.record.From)))
	case r.identity == nil:
		remedy := fmt.Sprintf("Name a snapshot, as in %s.", another)
		if seen := r.clustersSeen(); len(seen) > 0 {
			remedy += fmt.Sprintf(" To recover from the data dirs, first say that they are this cluster's with %s.", r.acceptCommand(seen[0]))
		}
		r.block(world.NothingToRecover, "", "no cluster is remembered, and no host is marked as that of one", remedy)
	default:
		r.block(world.NothingToRecover, "", "no data dir and no snapshot can be recovered from",
			fmt.Sprintf("Put a data dir back, or name a snapshot, as in %s. To give up the data and start over, run %s, then apply.", another, r.command("destroy")))
	}
}

// loss says what a recovery from the source leaves behind.
func (r *recovery) loss(source *Candidate) []string {
	var loss []string
	revision, applied := r.reached()
	if source.Snapshot {
		if source.uid == "" && source.Cluster == 0 && r.identity != nil {
			loss = append(loss, "This snapshot has no marker of Quorate's. It is from before this cluster was adopted, or of another cluster, and then ALL of this one's data is lost.")
		}
		text := fmt.Sprintf("Every write after revision %d is lost", source.Revision)
		if !source.TakenAt.IsZero() {
			text += fmt.Sprintf(": those since %s, %s ago", source.TakenAt.UTC().Format(time.RFC3339), r.obs.At.Sub(source.TakenAt).Round(time.Second))
		}
		if loss = append(loss, text+"."); revision > source.Revision {
			loss = append(loss, fmt.Sprintf("The cluster was seen at revision %d.", revision))
		}
	} else {
		loss = append(loss, fmt.Sprintf("Every write in the log of %s is kept, even one that was never acknowledged.", source.Node))
		if fresher := r.fresherThan(source); fresher != nil {
			loss = append(loss, fmt.Sprintf("The later writes in the log of %s are lost.", fresher.Node))
		} else if source.Cluster == r.identity.ID && source.Term != 0 && source.Index < applied {
			loss = append(loss, fmt.Sprintf("At least %d raft entries are lost: that log ends at %d, and the cluster was seen at %d.", applied-source.Index, source.Index, applied))
		} else if source.Cluster == r.record.From {
			loss = append(loss, r.lossElsewhere(source))
		}
	}
	return append(loss, "Every client's watch is told to list again, and every lease starts afresh.")
}

// lossElsewhere says whether an acknowledged write can have reached none of the logs that were found.
func (r *recovery) lossElsewhere(source *Candidate) string {
	voters := filter(r.record.Roster, func(x world.Member) bool { return !x.Learner })
	var unseen []string
	for _, x := range voters {
		// A log that was rolled back no longer has all that its member acknowledged.
		known := r.memberByID(x.ID)
		found := slices.ContainsFunc(r.sources.Candidates, func(c Candidate) bool { return c.Member == x.ID && c.Usable })
		switch {
		case known == nil && !found:
			unseen = append(unseen, cmp.Or(x.Name, x.ID.String()))
		case known != nil && (!found || known.condition == lost) && x.ID != source.Member:
			unseen = append(unseen, known.node)
		}
	}
	switch slices.Sort(unseen); {
	case len(voters) == 0:
		return "The members are not remembered. A write that had reached only ones whose log is not here is lost."
	case len(unseen) >= world.Quorum(len(voters)):
		return fmt.Sprintf("A write that had reached only %s is lost.", strings.Join(unseen, ", "))
	}
	return "No acknowledged write is lost, since every quorum includes one of these logs."
}
