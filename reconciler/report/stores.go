package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Store is what one store has of the cluster.
type Store struct {
	Location string `json:"location"`
	// OffHost is true for a bucket. A folder may be lost with the management host.
	OffHost bool `json:"offHost"`
	// Reachable is false if the store cannot be listed or written to.
	Reachable bool `json:"reachable"`
	// Revision is the last one that the store can restore, or 0 if there is none. The store has no write from after At.
	Revision int64     `json:"revision"`
	At       time.Time `json:"at,omitzero"`
	// BeforeRecovery is true if the store has backups only from before the cluster's last recovery. Revision is then 0.
	BeforeRecovery bool `json:"beforeRecovery,omitempty"`
	// RevisionsAtRisk counts the later revisions, which a total loss would cost. It is nil if no member serves, or the store has nothing.
	RevisionsAtRisk *int64 `json:"revisionsAtRisk,omitempty"`
	// Continuous is true if the files ask for a change log, and Stalled if that does not keep up.
	Continuous bool `json:"continuous"`
	Stalled    bool `json:"stalled"`
	// LagSeconds is the age of the oldest write that the change log may lack. Only the watcher that keeps the log tells it.
	LagSeconds float64 `json:"lagSeconds,omitempty"`
	// Drill is nil if no drill was made from this state folder.
	Drill *Drill `json:"drill,omitempty"`
}

// Drill is the outcome of a trial restore from one store.
type Drill struct {
	Store string    `json:"store"`
	At    time.Time `json:"at"`
	// Outcome is "passed", "failed" or "skipped".
	Outcome string `json:"outcome"`
	// Revision is the one that was restored. Compared is true if the cluster still had that revision to compare with.
	Revision int64  `json:"revision,omitempty"`
	Compared bool   `json:"compared"`
	Detail   string `json:"detail"`
}

func localTime(t time.Time) string { return t.Local().Format(time.RFC3339) }

// Cost says in words what the loss of every member would cost, if only this store were left.
func (s Store) Cost() string {
	if !s.OffHost && s.Revision > 0 {
		return s.lacks() + "; but this folder could be lost too"
	}
	return s.lacks()
}

func (s Store) lacks() string {
	switch {
	case s.Revision == 0 && !s.Reachable:
		return "the loss is not known, since the store cannot be listed"
	case s.BeforeRecovery:
		return "every write since the recovery would be lost, until a snapshot is taken"
	case s.Revision == 0:
		return "all data would be lost, since the store has no snapshot of this cluster"
	case s.Drill != nil && s.Drill.Outcome == string(world.OutcomeFailed):
		return fmt.Sprintf("the loss is not known: the store goes up to revision %d, but its last drill failed", s.Revision)
	case s.RevisionsAtRisk == nil:
		return fmt.Sprintf("any write after revision %d would be lost, and that revision dates from %s", s.Revision, localTime(s.At))
	case *s.RevisionsAtRisk == 0:
		return fmt.Sprintf("no write would be lost, since the store has everything up to revision %d", s.Revision)
	}
	return fmt.Sprintf("%s, written since %s, would be lost", world.Count(int(*s.RevisionsAtRisk), "revision"), localTime(s.At))
}

func renderStores(out *page, stores []Store) {
	var rows [][]string
	for _, s := range stores {
		cost := s.Cost()
		switch d := s.Drill; {
		case d == nil:
		case d.Outcome == string(world.OutcomeSkipped):
			cost += "; the last drill was skipped: " + d.Detail
		default:
			cost += fmt.Sprintf("; the last drill %s at %s", d.Outcome, localTime(d.At))
		}
		rows = append(rows, []string{"with the backups in " + s.Location, cost})
	}
	out.table("If every member were lost now", rows)
}

// DrillOutcome is how `backup verify` ended.
type DrillOutcome struct {
	Summary
	Drills []Drill `json:"drills"`
	// Problems has one entry for each drill that has not passed.
	Problems []Problem `json:"problems"`
	Warnings []Problem `json:"warnings"`
}

// String renders the outcome as text.
func (o DrillOutcome) String() string {
	var out page
	out.paragraph(o.headline())
	var rows [][]string
	for _, d := range o.Drills {
		if d.Outcome == string(world.OutcomePassed) {
			rows = append(rows, []string{d.Store, d.Detail})
		}
	}
	out.table("Passed", rows)
	out.problems("Problems", o.Problems)
	out.problems("Warnings", o.Warnings)
	return out.text()
}

// BackupList is the moments that can be restored.
type BackupList struct {
	Summary
	Stores []StoreList `json:"stores"`
	// Deletions is nil unless a prefix was given.
	Deletions *Deletions `json:"deletions,omitempty"`
	Warnings  []Problem  `json:"warnings"`
}

// StoreList is what one store can restore.
type StoreList struct {
	Location string `json:"location"`
	// Spans are sorted, the oldest first.
	Spans []Span `json:"spans"`
}

// Span is a stretch of history in which every revision can be restored. A snapshot without a change log is a span of one revision.
type Span struct {
	ClusterID    string    `json:"clusterID"`
	From         time.Time `json:"from"`
	To           time.Time `json:"to"`
	FromRevision int64     `json:"fromRevision"`
	ToRevision   int64     `json:"toRevision"`
	// Snapshots are the locations of those in the span, the oldest first.
	Snapshots []string `json:"snapshots"`
	// GapBefore says why the moments between the previous span and this one cannot be restored. It is empty if there are none.
	GapBefore string `json:"gapBefore,omitempty"`
}

// Deletions are the largest bursts of deletions under some prefixes.
type Deletions struct {
	Prefixes []string `json:"prefixes"`
	// Bursts are sorted, the oldest first. Smaller counts those that are left out.
	Bursts  []Burst `json:"bursts"`
	Smaller int     `json:"smaller"`
	// HistoryFrom is the oldest revision that etcd itself still has, or 0 if no member serves.
	HistoryFrom int64 `json:"historyFrom"`
	// Incomplete is true if a part of the change log or of etcd's history could not be read. A warning says why.
	Incomplete bool `json:"incomplete,omitempty"`
}

// Burst is a series of deletions. The revision before FirstRevision still has the keys.
type Burst struct {
	FirstRevision int64 `json:"firstRevision"`
	LastRevision  int64 `json:"lastRevision"`
	// From and To are absent if no watcher saw the deletions as they happened.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`
	Keys int       `json:"keys"`
	// Example is the first key that was deleted.
	Example string `json:"example"`
}

// String renders the list as text.
func (l BackupList) String() string {
	var out page
	out.paragraph(l.headline())
	for _, store := range l.Stores {
		var rows [][]string
		for _, s := range store.Spans {
			if s.GapBefore != "" {
				rows = append(rows, []string{"gap", "", "", s.GapBefore})
			}
			if s.FromRevision == s.ToRevision {
				rows = append(rows, []string{"snapshot", localTime(s.From), fmt.Sprint("revision ", s.FromRevision), s.Snapshots[0]})
			} else {
				rows = append(rows, []string{"span", localTime(s.From) + " to " + localTime(s.To), fmt.Sprintf("revisions %d to %d", s.FromRevision, s.ToRevision), "the change log, and " + world.Count(len(s.Snapshots), "snapshot")})
			}
		}
		if out.table("In "+store.Location, rows); len(rows) == 0 {
			out.paragraph(store.Location + " has no backup of this cluster. If you expect backups there, check the backup settings in the files. For a folder, also check that its volume is mounted.")
		}
	}
	l.Deletions.render(&out)
	out.problems("Warnings", l.Warnings)
	return out.text()
}

func (d *Deletions) render(out *page) {
	if d == nil {
		return
	}
	var rows [][]string
	for _, b := range d.Bursts {
		when, revisions := "time not known", fmt.Sprint("revision ", b.FirstRevision)
		if !b.From.IsZero() {
			when = localTime(b.From)
		}
		if b.LastRevision > b.FirstRevision {
			revisions = fmt.Sprintf("revisions %d to %d", b.FirstRevision, b.LastRevision)
		}
		rows = append(rows, []string{when, revisions, world.Count(b.Keys, "key"), fmt.Sprint("undo with --at ", b.FirstRevision-1), fmt.Sprintf("the first is %.200s", b.Example)})
	}
	under := strings.Join(d.Prefixes, ", ")
	if out.table("Deletions under "+under, rows); d.Incomplete {
		out.paragraph("The search for deletions under " + under + " could not be completed, so deletions may be missing here. The warning below says why.")
	} else if len(rows) == 0 {
		out.paragraph("No deletion under " + under + " was found.")
	}
	if d.Smaller > 0 {
		out.paragraph(fmt.Sprintf("Smaller bursts that are not shown: %d. To see those bursts, give a longer prefix, or --since.", d.Smaller))
	}
	if d.HistoryFrom > 0 {
		out.paragraph(fmt.Sprintf("etcd's own history goes back to revision %d. Earlier deletions are found only in the spans of the change log.", d.HistoryFrom))
	}
}
