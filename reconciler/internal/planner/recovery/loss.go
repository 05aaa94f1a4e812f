package recovery

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// loss says what a recovery from the source leaves behind.
func (r *recovery) loss(source *draft.Candidate) []string {
	var loss []string
	revision, applied := r.reached()
	if source.Snapshot {
		if source.UID == "" && source.Cluster == 0 && r.Identity != nil {
			loss = append(loss, "This snapshot has no marker of Quorate's. Either the snapshot is from before this cluster was adopted, or it is of another cluster. If it is of another cluster, ALL of this cluster's data is lost.")
		}
		if i := slices.IndexFunc(r.sources.Candidates, isStillWritten); i >= 0 && r.record.Snapshot == "" {
			loss = append(loss, fmt.Sprintf("The log of %s is read once its member has stopped. If that log goes further than this snapshot, the recovery uses the log, and loses less than is listed here.", r.sources.Candidates[i].Node))
		}
		if source.Doubt != "" {
			loss = append(loss, "This snapshot "+source.Doubt+".")
		}
		text := fmt.Sprintf("Every write after revision %d is lost", source.Revision)
		if !source.TakenAt.IsZero() {
			text += fmt.Sprintf(": the writes since %s, %s ago", source.TakenAt.UTC().Format(time.RFC3339), r.Observed.At.Sub(source.TakenAt).Round(time.Second))
		}
		if loss = append(loss, text+"."); revision > source.Revision {
			loss = append(loss, fmt.Sprintf("The cluster was seen at revision %d.", revision))
		}
	} else {
		loss = append(loss, fmt.Sprintf("Every write in the log of %s is kept, even one that was never acknowledged.", source.Node))
		if fresher := r.fresherThan(source); fresher != nil {
			loss = append(loss, fmt.Sprintf("The later writes in the log of %s are lost.", fresher.Node))
		} else if source.Cluster == r.Identity.ID && source.Term != 0 && source.Index < applied {
			loss = append(loss, fmt.Sprintf("At least %d raft entries are lost: that log ends at entry %d, and the cluster was seen at entry %d.", applied-source.Index, source.Index, applied))
		} else if source.Cluster == r.record.From {
			loss = append(loss, r.lossElsewhere(source))
		}
	}
	for _, c := range r.unusableWithMore(source) {
		loss = append(loss, fmt.Sprintf("What only %s has is lost: %s.", c.Node, lead(c, source)))
	}
	switch v2 := r.v2Lost(source); {
	case v2 == world.V2Present:
		loss = append(loss, "All keys, users and roles in etcd's v2 store are lost.")
	case v2 == world.V2Unknown:
		loss = append(loss, "If the cluster had keys in etcd's v2 store, those keys are lost.")
	case r.accepts(world.LossOfV2):
		loss = append(loss, "The keys in etcd's v2 store are lost if they cannot be read.")
	}
	return append(loss, "Every client that watches keys must list them again, and every lease starts again with its full time to live.")
}

func isStillWritten(c draft.Candidate) bool {
	return c.Usable && c.DataDir != nil && c.DataDir.Host.Process.Running
}

// lossElsewhere says whether an acknowledged write can have reached none of the logs that were found.
func (r *recovery) lossElsewhere(source *draft.Candidate) string {
	switch unseen, covered := r.unseenVoters(source); {
	// The log positions of the old members are forgotten with the old cluster, and only they could show a log that was rolled back.
	case covered && r.Identity.ID != r.record.From:
		return "Every quorum includes one of these logs. The plan in which the source was chosen said whether any of them had lost entries."
	case covered:
		return "No acknowledged write is lost, since every quorum includes one of these logs."
	case len(unseen) == 0:
		return "The members are not remembered. A write that had reached only members whose log is not here is lost."
	default:
		return fmt.Sprintf("A write that had reached only %s is lost.", strings.Join(unseen, ", "))
	}
}

// unseenVoters names the voters that may have had entries which the source lacks. covered is true if they are too few to have acknowledged a write.
func (r *recovery) unseenVoters(source *draft.Candidate) (unseen []string, covered bool) {
	voters := world.Filter(r.record.Roster, func(x world.Member) bool { return !x.Learner })
	for _, x := range voters {
		known := r.MemberByID(x.ID)
		vouches := func(c draft.Candidate) bool {
			if damaged(&c) {
				return c.Member == x.ID && c.Term != 0 && c.Index >= r.Observed.Memory.Watermarks.Applied[x.ID] && !r.goesFurther(&c, source)
			}
			// A log that was rolled back no longer has all that its member acknowledged.
			return c.Member == x.ID && c.Usable && (known == nil || known.Condition != cluster.Lost)
		}
		switch {
		case x.ID == source.Member || slices.ContainsFunc(r.sources.Candidates, vouches):
		case known == nil:
			unseen = append(unseen, cmp.Or(x.Name, x.ID.String()))
		default:
			unseen = append(unseen, known.Node)
		}
	}
	slices.Sort(unseen)
	return unseen, len(voters) > 0 && len(unseen) < world.Quorum(len(voters))
}

// goesFurther reports whether a data dir is known to have entries that the source lacks.
func (r *recovery) goesFurther(c, source *draft.Candidate) bool {
	// A snapshot, and a log that is still open, have no term to go by.
	if c.Cluster == source.Cluster && (c.Term == 0 || source.Term == 0) {
		return c.Index > source.Index
	}
	return outruns(c, &source.Origin, r.Identity.ID)
}

// unusableWithMore returns the data dirs that cannot be recovered from, and have or may have acknowledged writes that the source lacks.
func (r *recovery) unusableWithMore(source *draft.Candidate) []draft.Candidate {
	if r.record.Snapshot != "" || r.seedIsGood() {
		return nil
	}
	_, covered := r.unseenVoters(source)
	return world.Filter(r.sources.Candidates, func(c draft.Candidate) bool {
		if c.DataDir == nil || c.Usable || c.Member != 0 && c.Member == source.Member {
			return false
		}
		if c.Cluster == r.Identity.ID || c.Cluster == r.record.From {
			if c.Index > 0 && r.goesFurther(&c, source) {
				return true
			}
		} else if r.Content(c.DataDir) != cluster.Corrupt || halfInstalled(r.Cluster, c.DataDir) {
			return false
		}
		endUnknown := damaged(&c) && c.Term == 0 || r.Content(c.DataDir) == cluster.Corrupt
		wasVoter := slices.ContainsFunc(r.Members, func(x *cluster.Member) bool { return x.DataDir == c.DataDir && !x.Learner })
		// The first member of an earlier attempt acknowledges writes alone once it is started, whatever the old members' logs cover.
		if r.Identity.ID != r.record.From && wasVoter && c.Cluster != r.record.From {
			return endUnknown && c.DataDir.Host.Config != nil
		}
		wasVoter = wasVoter || slices.ContainsFunc(r.record.Roster, func(x world.Member) bool { return x.ID == c.Member && !x.Learner })
		return endUnknown && wasVoter && !covered
	})
}

// lead says how far a data dir is ahead of the source.
func lead(c draft.Candidate, source *draft.Candidate) string {
	switch {
	case c.Cluster != 0 && c.Cluster != source.Cluster:
		return fmt.Sprintf("its data has the writes since an earlier recovery, and %s is from before that recovery", source.Path)
	case c.Index > source.Index && c.Term != 0:
		return fmt.Sprintf("its log goes to entry %d, which is %s beyond %s", c.Index, entries(c.Index-source.Index), source.Path)
	case c.Index > source.Index:
		return fmt.Sprintf("its data goes to entry %d or further, which is at least %s beyond %s", c.Index, entries(c.Index-source.Index), source.Path)
	case c.Term != 0:
		return fmt.Sprintf("its log ends in term %d, and the log of %s ends in term %d", c.Term, source.Path, source.Term)
	}
	return fmt.Sprintf("the last entry of its data cannot be read, so that data may have writes that %s lacks", source.Path)
}

func entries(n uint64) string {
	if n == 1 {
		return "1 raft entry"
	}
	return fmt.Sprintf("%d raft entries", n)
}

// v2Lost says whether the recovery would leave v2 data behind.
func (r *recovery) v2Lost(source *draft.Candidate) world.V2Data {
	had := r.V2Data()
	// What is remembered of the v2 store may be older than the snapshot. And if a predecessor had v2 clients, they may have written to this cluster unseen.
	// The answer must not change once the members are stopped.
	if seen, _ := r.reached(); source.V2 == world.V2Present && (seen <= source.Revision || source.Cluster != r.record.From) || had == world.V2Unknown {
		had = source.V2
	}
	switch carried := !source.Snapshot || r.req.Verified[source.Path].CarriesV2; {
	case world.DropsV2(source.Version) && had != world.V2Present, carried && r.refusesV2() == nil:
		return world.V2Absent
	case had == world.V2Unknown && carried && !r.accepts(world.LossOfV2):
		// The salvage shows whether there is any v2 data.
		return world.V2Absent
	case had == world.V2Unknown && slices.ContainsFunc(r.Wanted(), servesV2):
		return world.V2Present
	}
	return had
}

func servesV2(s *cluster.Spec) bool {
	enabled, _ := strconv.ParseBool(s.Etcd.Settings["enable-v2"])
	return enabled
}

// refusesV2 returns a node whose etcd would not start with v2 data, or nil.
func (r *recovery) refusesV2() *cluster.Spec {
	return world.Find(r.Wanted(), func(s *cluster.Spec) bool { return world.DropsV2(r.VersionOf(s)) })
}

func (r *recovery) accepts(loss string) bool { return slices.Contains(r.record.AcceptedLoss, loss) }

// hasEveryWrite reports whether the source is known to have every acknowledged write.
func (r *recovery) hasEveryWrite(source *draft.Candidate) bool {
	_, covered := r.unseenVoters(source)
	_, applied := r.reached()
	return covered && source.Index >= applied
}

// unreadBackup returns an encrypted, remote or replayed backup that could not be read and goes beyond the source, or nil.
// The cause may be a wrong key or a store that is down, so the recovery must not quietly settle for older data.
func (r *recovery) unreadBackup(source *draft.Candidate) *draft.Candidate {
	i := slices.IndexFunc(r.sources.Candidates, func(c draft.Candidate) bool {
		switch {
		case !c.Snapshot || world.IsPlainSnapshot(c.Path) || r.req.Verified[c.Path].Fault == "" || r.Identity == nil || !r.isOurs(world.Snapshot{Cluster: c.Cluster, UID: c.UID}):
			return false
		case source == nil:
			return true
		case source.Snapshot:
			return c.Revision > source.Revision
		}
		return c.Cluster == source.Cluster && (c.Index == 0 || c.Index > source.Index)
	})
	if i < 0 {
		return nil
	}
	return &r.sources.Candidates[i]
}

// backupsProblem returns why the backups may have writes that the source lacks, or nil.
func (r *recovery) backupsProblem(source *draft.Candidate) *world.Problem {
	if r.record.Snapshot != "" || r.seedIsGood() || r.hasEveryWrite(source) {
		return nil
	}
	if unlisted, cause := r.Observed.Backups.Unlisted(); cause != "" {
		return &world.Problem{Message: fmt.Sprintf("%s cannot be listed, and a snapshot there may have writes that %s lacks", unlisted, source.Path), Remedy: cluster.MendStore(unlisted)}
	}
	if c := r.unreadBackup(source); c != nil {
		return &world.Problem{
			Message: fmt.Sprintf("the backup of revision %d may have writes that %s lacks, and cannot be used: %s", c.Revision, source.Path, c.Detail),
			Remedy:  fmt.Sprintf("Fix the cause, or name another moment with --at; %s shows the moments that can be restored.", r.Command("backup list")),
		}
	}
	return nil
}

// explainLoss blocks until a person has accepted, by name, each loss that choosing the source does not imply.
func (r *recovery) explainLoss(source *draft.Candidate) {
	var names []string
	var problems []world.Problem
	for _, c := range r.unusableWithMore(source) {
		if r.accepts(c.Node) {
			continue
		}
		remedy := fmt.Sprintf("Repair the data dir of %s.", c.Node)
		if c.Term != 0 {
			remedy = fmt.Sprintf("Bring back a data dir that reaches entry %d, or put a snapshot that Quorate took at or after that entry into backup.dir.", c.DataDir.Host.Disk.Remains.LogAfter)
		} else if c.Index > source.Index || r.Content(c.DataDir) == cluster.Corrupt {
			remedy = fmt.Sprintf("Repair the data dir of %s. If its database is whole, %srun `%s`, and name the resulting file, rescued.db, with --from-snapshot.", c.Node, c.DataDir.There(), sealDatabase(c.DataDir))
		}
		names, problems = append(names, c.Node), append(problems, world.Problem{
			Node: c.Node, Message: fmt.Sprintf("this node's data cannot be used for the recovery (%s), and %s", c.Detail, lead(c, source)), Remedy: remedy,
		})
	}
	if !r.seedIsGood() && guard.Forbids("v2 data is dropped only by name", r.v2Lost(source) == world.V2Present) && !r.accepts(world.LossOfV2) {
		problem := world.Problem{
			Message: "the cluster uses etcd's v2 store, and no snapshot holds the v2 store, so all v2 keys, users and roles would be lost",
			Remedy:  "Only a member's data dir has the v2 store. If a member still serves the v2 API, copy the keys out first.",
		}
		if s := r.refusesV2(); s != nil && !source.Snapshot {
			problem = world.Problem{
				Node: s.Node, Message: fmt.Sprintf("the cluster has data in etcd's v2 store, and etcd %s does not start with such data", r.VersionOf(s)),
				Remedy: "To keep that data, give every node the minor version of etcd that the cluster had.",
			}
		}
		names, problems = append(names, world.LossOfV2), append(problems, problem)
	}
	if problem := r.backupsProblem(source); guard.Forbids("no snapshot is passed over unseen", problem != nil) && !r.accepts(world.LossOfBackups) {
		names, problems = append(names, world.LossOfBackups), append(problems, *problem)
	}
	for _, p := range problems {
		p.Code, p.Remedy = world.LossUnaccepted, fmt.Sprintf("%s To accept the loss, run %s.", p.Remedy, r.again(nil, names))
		r.Report(p)
	}
}

// sealDatabase is a shell command that makes a snapshot of a stopped member's database, by adding the checksum that etcd would.
func sealDatabase(p *cluster.DataDir) string {
	db := world.ShellWord(p.HostSpec.DataDir + "/member/snap/db")
	return fmt.Sprintf("(umask 077; openssl dgst -sha256 -binary %s | cat %[1]s - >%s)", db, world.ShellWord(p.HostSpec.DataDir+"/rescued.db"))
}

// again is the command that repeats this recovery, with more nodes fenced and more losses accepted.
func (r *recovery) again(fenced, accepted []string) string {
	var flags []string
	if names := union(r.record.Fenced, fenced); len(names) > 0 {
		flags = append(flags, "--fenced", world.ShellWord(strings.Join(names, ",")))
	}
	if r.record.Snapshot != "" {
		flags = append(flags, "--from-snapshot", world.ShellWord(r.record.Snapshot))
	}
	if r.record.Bump != defaultBump {
		flags = append(flags, "--bump-revision", fmt.Sprint(r.record.Bump))
	}
	if names := union(r.record.AcceptedLoss, accepted); len(names) > 0 {
		flags = append(flags, "--accept-loss", world.ShellWord(strings.Join(names, ",")))
	}
	return r.Command("recover", flags...)
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
