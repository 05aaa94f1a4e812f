package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// StandingBackups are the paths of the snapshots of this cluster name whose cluster was not destroyed.
// After the loss of every host and of the state folder, they are the only sign that the cluster exists.
func (cl *Cluster) StandingBackups() []string {
	if cl.Observed.Backups == nil {
		return nil
	}
	return cl.Observed.Backups.Standing
}

// StandingSnapshots are those of StandingBackups that have a description, the newest first.
func (cl *Cluster) StandingSnapshots() []world.Snapshot {
	if cl.Observed.Backups == nil {
		return nil
	}
	return world.Filter(cl.Observed.Backups.Snapshots, func(s world.Snapshot) bool { return slices.Contains(cl.Observed.Backups.Standing, s.Path) })
}

// hasBackups reports whether the backup folder shows that a cluster of this name exists.
func (cl *Cluster) hasBackups() bool {
	return guard.Forbids("no empty cluster is founded over backups", len(cl.StandingBackups()) > 0)
}

// BackupsProblem returns nil if the backup folder is known to have nothing of an earlier cluster, and otherwise why no cluster may be founded.
func (cl *Cluster) BackupsProblem() *world.Problem {
	b := cl.Observed.Backups
	switch unlisted, cause := b.Unlisted(); {
	case guard.Forbids("a bootstrap needs a backup folder that can be listed", cause != ""):
		return world.NewProblem(world.SnapshotsUnknown, "",
			fmt.Sprintf("no new cluster is created while %s cannot be listed, since snapshots of an earlier cluster with this name may be stored there: %s", unlisted, cause), MendStore(unlisted))
	case cl.hasBackups():
		return world.NewProblem(world.BackupsExist, "",
			fmt.Sprintf("no new, empty cluster is created, since %s has %s of a cluster named %q that was not destroyed", b.StoresOf(b.Standing), world.Count(len(b.Standing), "snapshot"), cl.Config.Cluster.Name),
			fmt.Sprintf("To bring that cluster back with its data, run %s. If these files are for a second cluster, give the second cluster another cluster.name or another backup store. If the first cluster is gone for good, run %s, which deletes no snapshot, and then run %s.",
				cl.Command("recover"), cl.Command("destroy"), cl.Command("apply")))
	}
	return nil
}

// LacksCluster reports whether nothing but the backups could tell of a cluster.
func (cl *Cluster) LacksCluster() bool { return cl.Identity == nil || cl.BootstrapIsVoid() }

// MendBackupDir is the remedy for a backup folder that cannot be listed.
const MendBackupDir = "Fix the backup folder or its mount, or set backup.dir to another folder."

// MendStore is the remedy for a backup folder or a bucket that cannot be used.
func MendStore(location string) string {
	if world.InBucket(location) {
		return "Check that the object store is up, that backup.s3 is right, and that the credentials may list, read and write the bucket."
	}
	return MendBackupDir
}

// IssuerProblem returns nil unless the files of the issuer cannot be used, or the management host lacks the issuer's key.
func (cl *Cluster) IssuerProblem() *world.Problem {
	if fault := cl.Observed.Certificates.IssuerFault; fault != "" {
		return &world.Problem{
			Code: world.IssuerUnusable, Message: fault, Brief: "the files of an authority in etcd.tls cannot be used",
			Remedy: fmt.Sprintf("Correct the path, or put the right file there on the management host. Until then, Quorate makes no plan and changes no member. "+
				"If the key is damaged and the backups are encrypted, move the key away and run %s.", cl.Command("backup issuer-key")),
		}
	}
	if issuer := cl.Config.Client.Issuer; issuer != nil && cl.Observed.Certificates.IssuerKeyMissing {
		return world.NewProblem(world.IssuerKeyMissing, "", fmt.Sprintf("no certificate can be issued or renewed, since the issuer's key %s does not exist", issuer.KeyFile),
			fmt.Sprintf("Put the key there. If the backups are encrypted, they contain the key, and %s writes the key back. If the key is lost, name another authority as etcd.tls.issuer; %s creates an authority.",
				cl.Command("backup issuer-key"), cl.AuthorityCommand()))
	}
	return nil
}

// OwnSnapshots returns the snapshots of this cluster, without those of its predecessors or of other clusters with this name.
func (cl *Cluster) OwnSnapshots() []world.Snapshot {
	if cl.Observed.Backups == nil || cl.Identity == nil {
		return nil
	}
	return world.Filter(cl.Observed.Backups.Snapshots, cl.owns)
}

func (cl *Cluster) owns(s world.Snapshot) bool {
	return s.Cluster == cl.Identity.ID && (s.UID == "" || s.UID == cl.Identity.UID)
}

// DivergedAt returns the snapshot whose comparison found that the member's data differs from the
// majority's, or nil. The finding stands until a later snapshot records that the member agreed.
func (cl *Cluster) DivergedAt(id world.MemberID) *world.Snapshot {
	if cl.Observed.Backups == nil || cl.Identity == nil {
		return nil
	}
	for i := range cl.Observed.Backups.Snapshots {
		switch s := &cl.Observed.Backups.Snapshots[i]; {
		case !cl.owns(*s):
		case slices.Contains(s.Diverged, id):
			return s
		case slices.Contains(s.Agreed, id):
			return nil
		}
	}
	return nil
}

const (
	// LeastGain is the least space that is worth a defragmentation. Any database has some free pages a few writes after a defragmentation.
	LeastGain = 256 << 10
	// DefragRest is how long a watcher leaves a member alone after it has defragmented it, or tried to.
	DefragRest = time.Hour
	// DefragOnset is how long a request to defragment may be on its way. Once the request has arrived, the member serves no read until it is done.
	DefragOnset = 10 * time.Second
)

// LastDefrag returns the record of the member's last defragmentation, which is zero if there is none.
func (cl *Cluster) LastDefrag(x *Member) world.Defrag {
	if cl.Observed.Backups == nil {
		return world.Defrag{}
	}
	return cl.Observed.Backups.Defrags[x.ID]
}

// DefragOpen reports whether a defragmentation was asked of the member within that time, and has not been seen to end.
func (cl *Cluster) DefragOpen(x *Member, within time.Duration) bool {
	last := cl.LastDefrag(x)
	return !last.Began.IsZero() && last.Ended.IsZero() && cl.Observed.At.Sub(last.Began).Abs() < within
}

// V2Data is what is known of the cluster's v2 store. A stopped member's files may be out of date, so they cannot overrule the memory of v2 data.
func (cl *Cluster) V2Data() world.V2Data {
	remembered := cl.Observed.Memory.Watermarks.V2Data
	if remembered == world.V2Present && !cl.Quorum {
		return remembered
	}
	return cmp.Or(cl.Observed.V2Data, remembered)
}
