package report

import (
	"fmt"
	"strings"
	"time"
)

// Recovery is what a cluster can be recovered from.
type Recovery struct {
	// Sources are the data dirs and then the snapshots. At most one is chosen.
	Sources []RecoverySource `json:"sources"`
	// Loss says, in sentences, what a recovery from the chosen one loses.
	Loss []string `json:"loss"`
	// BumpRevision is how far the revision is raised above the highest one known.
	BumpRevision int64 `json:"bumpRevision"`
}

// RecoverySource is a data dir or a snapshot.
type RecoverySource struct {
	// Node is empty for a snapshot.
	Node   string `json:"node,omitempty"`
	Path   string `json:"path"`
	Usable bool   `json:"usable"`
	Chosen bool   `json:"chosen"`
	// Term and Index are where its raft log ends. Each is 0 if it is not known.
	Term  uint64 `json:"term,omitempty"`
	Index uint64 `json:"index,omitempty"`
	// Revision, TakenAt and AgeSeconds are a snapshot's.
	Revision   int64     `json:"revision,omitempty"`
	TakenAt    time.Time `json:"takenAt,omitzero"`
	AgeSeconds int64     `json:"ageSeconds,omitempty"`
	// Detail says why it is not usable, or what else there is to know of it.
	Detail string `json:"detail,omitempty"`
}

func (r *Recovery) render(out *page) {
	if r == nil {
		return
	}
	var dirs, snapshots [][]string
	for _, s := range r.Sources {
		verdict := "-"
		if s.Chosen {
			verdict = "chosen"
		} else if s.Usable {
			verdict = "usable"
		}
		if s.Node == "" {
			snapshots = append(snapshots, []string{verdict, s.Path, s.describe()})
		} else {
			dirs = append(dirs, []string{verdict, s.Node, s.describe()})
		}
	}
	out.table("Data dirs", dirs)
	if out.table("Snapshots", snapshots); len(snapshots) == 0 {
		out.paragraph("No snapshot was found.")
	}
	var loss [][]string
	for _, sentence := range r.Loss {
		loss = append(loss, []string{sentence})
	}
	out.table("What is lost", loss)
}

func (s RecoverySource) describe() string {
	var facts []string
	if !s.TakenAt.IsZero() {
		facts = append(facts, fmt.Sprintf("%s old", time.Duration(s.AgeSeconds)*time.Second))
	} else if s.Node == "" && s.Revision != 0 {
		facts = append(facts, "age unknown")
	}
	if s.Revision != 0 {
		facts = append(facts, fmt.Sprintf("revision %d", s.Revision))
	}
	if s.Term != 0 {
		facts = append(facts, fmt.Sprintf("term %d", s.Term))
	}
	if s.Index != 0 {
		facts = append(facts, fmt.Sprintf("entry %d", s.Index))
	}
	return strings.Trim(strings.Join(facts, ", ")+"; "+s.Detail, "; ")
}
