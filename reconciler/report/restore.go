package report

import (
	"cmp"
	"fmt"
	"strings"
)

// missingShown is how many of the keys to recreate the text of a plan names.
const missingShown = 20

// Restore says how the keys of an earlier revision compare with the present ones. It has no values.
type Restore struct {
	Prefixes []string `json:"prefixes"`
	Revision int64    `json:"revision"`
	// Source is the location of the backup that the keys were read from, or empty for etcd's own history.
	Source string `json:"source,omitempty"`
	// Overwrite is true if the Changed keys are reset.
	Overwrite bool `json:"overwrite"`
	// Missing keys are recreated. Changed keys have another value or lease now.
	Missing Keys `json:"missing"`
	Changed Keys `json:"changed"`
	// These count the keys that are left alone: those that are as they were, those whose lease has ended, and those that did not exist then.
	Unchanged  int `json:"unchanged"`
	LeaseEnded int `json:"leaseEnded"`
	Added      int `json:"added"`
}

// Keys counts keys, and names up to 1,000 of them.
type Keys struct {
	Count int      `json:"count"`
	Names []string `json:"names,omitempty"`
}

func (k Keys) render(out *page, title string, most int) {
	var rows [][]string
	for _, name := range k.Names[:min(most, len(k.Names))] {
		rows = append(rows, []string{name})
	}
	if more := k.Count - len(rows); more > 0 {
		rows = append(rows, []string{fmt.Sprintf("and %d more", more)})
	}
	out.table(fmt.Sprintf("%s: %d", title, k.Count), rows)
}

func (r *Restore) render(out *page) {
	if r == nil {
		return
	}
	out.paragraph(fmt.Sprintf("The keys under %s at revision %d, read from %s:", strings.Join(r.Prefixes, ", "), r.Revision, cmp.Or(r.Source, "etcd's own history")))
	if r.Missing.Count+r.Changed.Count+r.Unchanged+r.LeaseEnded == 0 {
		out.paragraph("There was no such key at that revision. Check --at, which must be before the deletion and not the deletion's own revision. Check --prefix too, which must match from the key's first character.")
		return
	}
	r.Missing.render(out, "Missing now, and to be recreated", missingShown)
	if r.Overwrite {
		r.Changed.render(out, "Changed since, and to be reset", len(r.Changed.Names))
	} else {
		r.Changed.render(out, "Changed since, and left as they are without --overwrite", len(r.Changed.Names))
	}
	out.paragraph(fmt.Sprintf("Left alone: %d unchanged, %d whose lease has ended, and %d created since.", r.Unchanged, r.LeaseEnded, r.Added))
}
