package report

import (
	"cmp"
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Backup is the state of the cluster's snapshots.
type Backup struct {
	Dir string `json:"dir"`
	// Count is the number of this cluster's snapshots. It leaves out those of other clusters, and those counted in Earlier.
	Count int `json:"count"`
	// Earlier counts the snapshots of the clusters that this cluster was recovered from.
	Earlier int `json:"earlier"`
	// Newest is nil if there is none, or the folder cannot be listed.
	Newest *SnapshotFile `json:"newest,omitempty"`
	// OverdueSeconds is the age at which the newest is overdue, or 0 without a schedule.
	OverdueSeconds float64 `json:"overdueSeconds"`
	// Stores say what a total loss would cost. A watcher has them only while it keeps the backups.
	Stores []Store `json:"stores,omitempty"`
}

// SnapshotFile is one snapshot.
type SnapshotFile struct {
	Path string `json:"path"`
	// Uploaded is the URL of its copy in the bucket. Only the snapshot command sets it.
	Uploaded string    `json:"uploaded,omitempty"`
	TakenAt  time.Time `json:"takenAt"`
	// AgeSeconds is as of the observation. It is negative if the clock has been set back since.
	AgeSeconds float64 `json:"ageSeconds"`
	// Version is that of the member that it was taken from.
	Version  string `json:"version"`
	Revision int64  `json:"revision"`
	Size     int64  `json:"size"`
	// Verdict is "agreed" if a majority of the voters had the same data, and otherwise "not-compared" or "suspect". Finding may say why.
	Verdict string `json:"verdict"`
	Finding string `json:"finding,omitempty"`
	// BeforeChange is true if it was taken ahead of a removal or an upgrade.
	BeforeChange bool `json:"beforeChange"`
	// LacksV2Data is true if the cluster had data in etcd's v2 store, which no snapshot holds.
	LacksV2Data bool `json:"lacksV2Data"`
}

// SnapshotOutcome is how the snapshot command ended.
type SnapshotOutcome struct {
	Summary
	// Snapshot is nil if something is blocked.
	Snapshot *SnapshotFile `json:"snapshot,omitempty"`
	Blocked  []Problem     `json:"blocked"`
	Warnings []Problem     `json:"warnings"`
}

// Comparison is the members' hashes of their keys.
type Comparison struct {
	// Revision is the one that they were hashed at.
	Revision int64 `json:"revision"`
	// Agree is true if every voter was compared, and all have the same data.
	Agree   bool         `json:"agree"`
	Members []MemberHash `json:"members"`
}

// MemberHash is one member's part in a Comparison.
type MemberHash struct {
	Node string `json:"node"`
	ID   string `json:"id"`
	// Hash is what `etcdctl endpoint hashkv` prints, and empty if the member gave none.
	Hash            string `json:"hash"`
	CompactRevision int64  `json:"compactRevision"`
	// Detail says how it compares, or why it was left out.
	Detail string `json:"detail"`
}

// String renders the outcome as text.
func (o SnapshotOutcome) String() string {
	var out page
	out.paragraph(o.headline())
	out.problems("Blocked", o.Blocked)
	out.problems("Warnings", o.Warnings)
	if s := o.Snapshot; s != nil {
		out.paragraph(fmt.Sprintf("Saved and verified %s (revision %d, %s).", s.Path, s.Revision, world.Bytes(s.Size)))
		if s.Uploaded != "" {
			out.paragraph("The bucket has the snapshot as " + s.Uploaded + ".")
		}
		if s.LacksV2Data {
			out.paragraph("The snapshot has the v3 data only, and is not a whole backup of this cluster.")
		}
		if s.Verdict == string(world.SnapshotNotCompared) {
			out.paragraph("The snapshot's data was not compared with a majority of the members, since " + s.Finding + ".")
		}
	} else {
		out.paragraph("No snapshot was taken.")
	}
	return out.text()
}

func (b *Backup) render(out *page) {
	if b == nil {
		return
	}
	defer renderStores(out, b.Stores)
	switch {
	case b.Newest == nil && b.Earlier > 0:
		out.paragraph(fmt.Sprintf("Snapshots: none since the cluster was recovered or restored; %d from before that in %s", b.Earlier, b.Dir))
	case b.Newest == nil:
		out.paragraph("Snapshots: none found in " + b.Dir)
	default:
		age := "dated ahead of the clock"
		if seconds := b.Newest.AgeSeconds; seconds >= 0 {
			age = (time.Duration(seconds) * time.Second).String() + " old"
		}
		size := world.Bytes(b.Newest.Size)
		if verdict := b.Newest.Verdict; verdict != "" && verdict != string(world.SnapshotAgreed) {
			size += ", " + verdict
		}
		if b.Newest.LacksV2Data {
			size += ", without the v2 data"
		}
		out.paragraph(fmt.Sprintf("Snapshots: the newest is %s (revision %d, %s); %d in %s", age, b.Newest.Revision, size, b.Count, b.Dir))
	}
}

func (c *Comparison) render(out *page) {
	if c == nil {
		return
	}
	var rows [][]string
	for _, m := range c.Members {
		rows = append(rows, []string{m.Node, cmp.Or(m.Hash, "-"), m.Detail})
	}
	title := "Hashes"
	if c.Revision > 0 {
		title += fmt.Sprintf(" at revision %d", c.Revision)
	}
	out.table(title, rows)
}
