package recovery

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/planner/remember"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// withBackedUpCluster returns the observation that a recovery starts from. If only the backups tell of a cluster, that cluster is put in the
// memory. The choice is left to a person if the backups are of several clusters, or if a host has data that may be fresher.
func withBackedUpCluster(cfg *schema.Config, obs *world.Observed, opts cluster.Options, named string) *world.Observed {
	if obs.Memory.Cluster != nil && !obs.Memory.Operation.Is(world.Bootstrapping) {
		return obs
	}
	plan := draft.New(cfg, obs, opts)
	if !plan.LacksCluster() || len(plan.StandingBackups()) == 0 {
		return obs
	}
	recalled := *obs
	recalled.Memory = world.Memory{Generation: obs.Memory.Generation, DataDirs: remember.WithoutMembers(obs.Memory.DataDirs)}
	snapshots := plan.StandingSnapshots()
	ofAnother := func(s world.Snapshot) bool {
		return s.UID != snapshots[0].UID || s.UID == "" && s.Cluster != snapshots[0].Cluster
	}
	mayBeFresher := func(id world.ClusterID) bool { return !plan.Released(id) }
	if named != "" || len(snapshots) == 0 || slices.ContainsFunc(snapshots, ofAnother) || slices.ContainsFunc(plan.ClustersSeen(), mayBeFresher) {
		return &recalled
	}
	ids := make([]world.ClusterID, len(snapshots))
	for i, s := range snapshots {
		ids[i] = s.Cluster
	}
	recalled.Memory.Cluster = &world.Identity{
		Name: cfg.Cluster.Name, UID: snapshots[0].UID, ID: ids[0], Predecessors: cluster.Without(ids, ids[0]), AutoCompaction: snapshots[0].AutoCompaction,
	}
	return &recalled
}

// heedVerdict keeps a recovery from choosing a suspect snapshot, unless a person has named it.
func (r *recovery) heedVerdict(c *draft.Candidate, s world.Snapshot) {
	if c.Usable && guard.Forbids("a suspect snapshot is not chosen", s.Verdict == world.SnapshotSuspect) {
		c.Doubt = "may have the wrong data, since " + s.Finding
		if c.Usable, c.Detail = s.Path == r.record.Snapshot, "the snapshot "+c.Doubt; !c.Usable {
			c.Detail += "; it is used only if --from-snapshot names it"
		}
	}
}

// choose lists the candidates, and returns the one to recover from, or nil.
func (r *recovery) choose() *draft.Candidate {
	disks, snapshots := r.disks(), r.snapshots()
	r.findBases(disks, snapshots)
	for _, c := range disks {
		if f := r.salvageFailure(c); f != nil && c.Usable && r.accepts(c.Node) {
			c.Usable, c.Detail = false, "the data dir could not be salvaged: "+f.Cause
		}
	}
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

func (r *recovery) freshest(disks, snapshots []*draft.Candidate) *draft.Candidate {
	usable := func(c *draft.Candidate) bool { return c.Usable }
	taken := r.record.Source
	if r.seedIsGood() {
		if c := world.Find(snapshots, func(c *draft.Candidate) bool { return c.Path == taken.Path }); c != nil {
			c.Origin, c.Usable, c.Detail = *taken, true, "taken already"
			return c
		}
		return &draft.Candidate{Origin: *taken, Snapshot: taken.IsSnapshot(), Usable: true, Detail: "taken already"}
	}
	if named := r.record.Snapshot; named != "" {
		return r.onceVerified(world.Find(snapshots, func(c *draft.Candidate) bool { return c.Path == named && c.Usable }))
	}
	if r.Identity == nil {
		return nil
	}
	disks = world.Filter(disks, usable)
	slices.SortStableFunc(disks, r.fresherFirst(disks))
	var disk *draft.Candidate
	if len(disks) > 0 {
		disk = disks[0]
	}
	// The first member of an earlier attempt may have served since, and a host that was away may be back.
	if taken != nil && !taken.IsSnapshot() && r.req.Salvaged && (disk == nil || !r.goesFurther(disk, &draft.Candidate{Origin: *taken})) {
		return &draft.Candidate{Origin: *taken, Usable: true, Detail: "salvaged already"}
	}
	if r.sourceIsGone = taken != nil && !taken.IsSnapshot() && !reaches(disk, taken, r.Identity.ID); r.sourceIsGone {
		return nil
	}
	// A fenced member may have served again, so a snapshot of a predecessor can be the newest and still lack this cluster's writes.
	own := func(c *draft.Candidate) bool {
		return c.Usable && (c.Cluster == r.Identity.ID || c.Cluster == r.record.From)
	}
	snapshot := cmp.Or(world.Find(snapshots, own), world.Find(snapshots, usable))
	// Raft entries are counted anew in each recovered cluster.
	if snapshot == nil || disk != nil && (snapshot.Cluster != disk.Cluster || disk.Index == 0) {
		return disk
	}
	// If a log has every entry that was ever seen, a snapshot that has no more need not be read.
	if revision, applied := r.reached(); disk != nil && applied > 0 && disk.Index >= applied && snapshot.Revision <= revision {
		return disk
	}
	// The end of a change log tells its raft entry without being read.
	if (disk == nil || snapshot.Index == 0 || disk.Index < snapshot.Index) && r.onceVerified(snapshot) == nil {
		return nil
	}
	if disk != nil && disk.Index >= snapshot.Index {
		return disk
	}
	return snapshot
}

func outruns(disk *draft.Candidate, taken *world.Origin, current world.ClusterID) bool {
	switch {
	case disk == nil:
		return false
	case disk.Cluster != taken.Cluster:
		return disk.Cluster == current
	}
	return cmp.Or(cmp.Compare(disk.Term, taken.Term), cmp.Compare(disk.Index, taken.Index)) > 0
}

// fresherThan returns a usable log of the recovered cluster that goes further than the source, or nil.
func (r *recovery) fresherThan(source *draft.Candidate) *draft.Candidate {
	i := slices.IndexFunc(r.sources.Candidates, func(c draft.Candidate) bool {
		// The source's own member may have run again. That shows only if the end of its log was known when it was taken.
		if c.DataDir == nil || !c.Usable || c.Member == source.Member && source.Term == 0 || c.Cluster != r.record.From {
			return false
		}
		// A snapshot of another cluster is from before an earlier recovery, so it lacks all of this log.
		return c.Cluster == source.Cluster && r.goesFurther(&c, source) || c.Cluster != source.Cluster && source.Snapshot
	})
	if i < 0 {
		return nil
	}
	return &r.sources.Candidates[i]
}

func reaches(disk *draft.Candidate, taken *world.Origin, current world.ClusterID) bool {
	return outruns(disk, taken, current) || disk != nil && disk.Cluster == taken.Cluster && (disk.Member == taken.Member || disk.Term == taken.Term && disk.Index == taken.Index)
}

func (r *recovery) onceVerified(c *draft.Candidate) *draft.Candidate {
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
func (r *recovery) fresherFirst(disks []*draft.Candidate) func(a, b *draft.Candidate) int {
	byTerm := !slices.ContainsFunc(disks, func(c *draft.Candidate) bool { return c.Term == 0 })
	last := func(is bool) int {
		if is {
			return 1
		}
		return 0
	}
	failed := func(c *draft.Candidate) bool { return r.salvageFailure(c) != nil }
	return func(a, b *draft.Candidate) int {
		return cmp.Or(
			last(a.Cluster != r.Identity.ID)-last(b.Cluster != r.Identity.ID),
			last(byTerm)*cmp.Compare(b.Term, a.Term), cmp.Compare(b.Index, a.Index), last(failed(a))-last(failed(b)),
			last(r.DivergedAt(a.Member) != nil)-last(r.DivergedAt(b.Member) != nil), last(damaged(a))-last(damaged(b)),
		)
	}
}

func (r *recovery) salvageFailure(c *draft.Candidate) *cluster.Failure {
	return r.Failure(func(s world.Step) bool { return s.Action == world.RecoverySalvage && s.Member == c.Member })
}

func (r *recovery) disks() []*draft.Candidate {
	var all []*draft.Candidate
	for _, p := range r.DataDirs {
		disk, content := p.Host.Disk, r.Content(p)
		if content == cluster.Empty && p.Wanted == nil && r.Resident(p) == nil {
			continue
		}
		c := &draft.Candidate{DataDir: p, Origin: world.Origin{Node: p.Node, Path: p.HostSpec.Path(p.HostSpec.DataDir), Member: disk.Member, Cluster: disk.Cluster}}
		switch all = append(all, c); {
		case content != cluster.Current && content != cluster.Removed || disk.Cluster != r.Identity.ID && disk.Cluster != r.record.From:
			c.Detail = r.DescribeDataDir(p)
		case disk.State != world.DiskIntact:
			r.locateDamaged(c)
		default:
			r.locate(c)
		}
	}
	return all
}

// locate says how far an intact data dir's log goes.
func (r *recovery) locate(c *draft.Candidate) {
	host, x := c.DataDir.Host, r.MemberByID(c.Member)
	c.Usable, c.Term, c.Index, c.Version = true, host.Disk.Term, host.Disk.LastIndex, cmp.Or(host.Disk.Version, r.clusterVersion())
	var notes []string
	switch {
	case host.Process.Running:
		c.Term, c.Index = 0, max(c.Index, r.Observed.Memory.Watermarks.Applied[c.Member])
		// The answers are searched, since an old member is no longer listed once the new cluster is remembered.
		for _, a := range r.Observed.Clients {
			if a.Cluster == c.Cluster && a.Member == c.Member {
				c.Index, c.Size = max(c.Index, a.Applied), a.DBSize
			}
		}
		// The log tells its version only once the member has stopped. If no node can run that version, the plan must block before the stop.
		if c.Version == "" && host.Config != nil {
			c.Version = host.Config.Version
		}
		notes = append(notes, "the member still runs and may have later entries, so Quorate compares the sources again after stopping it")
	case host.Disk.Unscanned:
		c.Term, c.Index = 0, r.Observed.Memory.Watermarks.Applied[c.Member]
		notes = append(notes, "its log was not read to its end and may have later entries, so Quorate compares the sources again after a full read")
	case c.Index == 0:
		c.Usable, notes = false, append(notes, "its log has no entries")
	}
	switch {
	case x == nil && c.Cluster == r.Identity.ID:
		notes = append(notes, "its member was removed")
	case x != nil && x.Learner:
		notes = append(notes, "a learner")
	}
	if b := r.Observed.Backups; c.Size == 0 && b != nil && len(b.Snapshots) > 0 {
		c.Size = b.Snapshots[0].Size
	}
	c.Detail = strings.Join(notes, "; ")
}

// clusterVersion is the version of the oldest member, which is the version that the data is written for.
func (r *recovery) clusterVersion() string {
	oldest := ""
	for _, x := range r.Members {
		if n := world.Minor(x.Version); n != 0 && (oldest == "" || n < world.Minor(oldest)) {
			oldest = x.Version
		}
	}
	return oldest
}

// snapshots returns the named snapshot, and then those in the backup folder, the newest first.
func (r *recovery) snapshots() []*draft.Candidate {
	var listed []world.Snapshot
	if b := r.Observed.Backups; b != nil {
		listed = b.Snapshots
		for _, fault := range b.Unusable {
			r.Warn(world.SnapshotUnusable, "", fault, "You need to do nothing. The recovery does not use this snapshot.")
		}
		if unlisted, cause := b.Unlisted(); cause != "" {
			r.Warn(world.SnapshotsUnknown, "", fmt.Sprintf("the snapshots in %s cannot be listed: %s", unlisted, cause), fmt.Sprintf("Restore access to %s, or name a snapshot with --from-snapshot.", unlisted))
		}
	}
	if named := r.record.Snapshot; named != "" && !slices.ContainsFunc(listed, func(s world.Snapshot) bool { return s.Path == named }) {
		listed = append([]world.Snapshot{{Path: named}}, listed...)
	}
	var all []*draft.Candidate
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
		c := &draft.Candidate{Snapshot: true, UID: s.UID, V2: s.V2Data, AutoCompaction: s.AutoCompaction, Size: s.Size, Origin: world.Origin{
			Path: s.Path, Cluster: s.Cluster, Index: cmp.Or(s.Index, read.Index), Version: s.Version, Revision: s.Revision, TakenAt: s.TakenAt,
		}}
		switch {
		case read.Fault != "":
			c.Detail = read.Fault
		case s.UID == "" && s.Cluster == 0:
			c.Usable, c.Detail = s.Path == r.record.Snapshot, "the snapshot does not say which cluster it is from"
		case r.Identity == nil:
			c.Usable, c.Detail = true, fmt.Sprintf("the snapshot is of cluster %s, and no cluster is remembered to compare it with", s.Cluster)
		case !r.isOurs(s):
			if c.Detail = fmt.Sprintf("the snapshot is of another cluster, %s", s.Cluster); !s.TakenAt.IsZero() && r.isDismissed(s) {
				c.Detail += ", which has been marked as destroyed"
			}
		case !verified:
			c.Usable, c.Detail = true, "not verified"
		default:
			c.Usable = true
		}
		r.heedVerdict(c, s)
		all = append(all, c)
	}
	if i := slices.IndexFunc(listed, func(s world.Snapshot) bool { return r.Identity != nil && !r.isOurs(s) && r.isDismissed(s) }); i >= 0 && r.guessed {
		r.Warn(world.BackupsExist, "", fmt.Sprintf("the backups are of two clusters with this name: cluster %s is recovered, since a destroy has marked the snapshots of cluster %s as those of a destroyed cluster", r.Identity.ID, listed[i].Cluster),
			fmt.Sprintf("If you want the destroyed cluster, answer no, and run %s.", r.Command("recover", "--from-snapshot", world.ShellWord(listed[i].Path))))
	}
	return all
}

// isDismissed reports whether the snapshot is in a store, and is marked there as that of a destroyed cluster.
func (r *recovery) isDismissed(s world.Snapshot) bool {
	log, _ := world.SplitLogMoment(s.Path)
	return log == "" && s.Path != r.record.Snapshot && !slices.Contains(r.StandingBackups(), s.Path)
}

// isOurs reports whether the snapshot is of this cluster. It goes by the UID where both have a UID, since two clusters can share an ID.
func (r *recovery) isOurs(s world.Snapshot) bool {
	if uid := r.Identity.UID; s.UID != "" && uid != "" && uid != r.Options.Nonce {
		return s.UID == uid
	}
	return r.Identity.Owns(s.Cluster)
}

func (r *recovery) explainNoSource() {
	another := r.Command("recover", "--from-snapshot", "FILE")
	named := slices.IndexFunc(r.sources.Candidates, func(c draft.Candidate) bool { return c.Snapshot && c.Path == r.record.Snapshot })
	unlisted, cause := r.Observed.Backups.Unlisted()
	switch unread := r.unreadBackup(nil); {
	case named >= 0:
		r.Block(world.RecoveryUnusable, "", fmt.Sprintf("the snapshot %s is refused: %s", r.record.Snapshot, r.sources.Candidates[named].Detail),
			fmt.Sprintf("Fix the cause and run the command again, or name a whole snapshot of this cluster, as in %s.", another))
	case r.sourceIsGone:
		taken := r.record.Source
		r.Block(world.RecoveryUnusable, taken.Node, fmt.Sprintf("the copy of %s is gone, and no remaining data dir has data as new as that copy", taken.Path),
			fmt.Sprintf("Move the data of member %s back to %s from the quarantine folder beside it, and run the command again. Or name a snapshot, as in %s. To choose afresh from what is left, first run %s.",
				taken.Member, taken.Path, another, r.AcceptCommand(r.record.From)))
	case world.InBucket(unlisted):
		r.Block(world.NothingToRecover, "", fmt.Sprintf("no data dir can be used for a recovery, and the backups in %s cannot be listed: %s", unlisted, cause), cluster.MendStore(unlisted))
	case r.Identity == nil:
		remedy := fmt.Sprintf("Name a snapshot, as in %s.", another)
		if seen := r.ClustersSeen(); len(seen) > 0 {
			remedy += fmt.Sprintf(" To recover from the data dirs, first say that they are this cluster's with %s.", r.AcceptCommand(seen[0]))
		}
		message := "no cluster is remembered, and no host has a cluster's marker"
		switch b, standing := r.Observed.Backups, r.StandingSnapshots(); {
		case b == nil:
		case len(b.Snapshots) == 0 && b.Bucket != "":
			message += fmt.Sprintf("; %s has no snapshot of a cluster named %q", b.Bucket, r.Config.Cluster.Name)
			remedy = "Check the bucket and the prefix in backup.s3. " + remedy
		case len(b.Snapshots) == 0:
			message += fmt.Sprintf("; the folder %s does not exist, or has no snapshot of a cluster named %q", b.Dir, r.Config.Cluster.Name)
			remedy = "Check backup.dir, and that the folder's volume is mounted. " + remedy
		case slices.ContainsFunc(standing, func(s world.Snapshot) bool { return s.UID != standing[0].UID }):
			message += fmt.Sprintf("; the snapshots in %s are of several unrelated clusters with this name", b.StoresOf(b.Standing))
		}
		r.Block(world.NothingToRecover, "", message, remedy)
	case unread != nil:
		r.Block(world.RecoveryUnusable, "", "no data dir and no backup can be used for a recovery: "+unread.Detail,
			fmt.Sprintf("Fix the cause, and run the command again. %s shows the other moments that can be named with --at.", r.Command("backup list")))
	default:
		looked := ""
		if b := r.Observed.Backups; b != nil && len(b.Snapshots) == 0 {
			looked = fmt.Sprintf("Quorate has looked for snapshots in %s. If you expect snapshots there, check the backup settings in the files, and check that the folder's volume is mounted. ", b.Places())
		}
		r.Block(world.NothingToRecover, "", "no data dir and no snapshot can be used for a recovery",
			looked+fmt.Sprintf("Put a data dir back, or name a snapshot, as in %s. To give up the data and start over, run %s, and then run %s.", another, r.Command("destroy"), r.Command("apply")))
	}
}
