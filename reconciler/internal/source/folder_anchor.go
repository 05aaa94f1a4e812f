package source

import (
	"context"
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// lineage records whether a folder's files include the anchor, which another watcher may have applied.
type lineage struct {
	// base is the HEAD of the work tree when the files came into force. It is empty outside a work tree, and the files then count as
	// including the anchor.
	base string
	// judged is the base and the anchor that were last compared. why says why that base lacks that anchor, and is empty if it does
	// not.
	judged [2]string
	why    string
}

// baseOf returns the commit that the folder's files come from, with or without uncommitted edits.
func (f *folder) baseOf(ctx context.Context, commit *Commit) string {
	if commit != nil {
		return commit.ID
	}
	if headStamp(f.dir) == "" {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	id, _, _ := headOf(ctx, workTree(f.dir))
	return id
}

// judge compares the base with the anchor, and returns the edit that posts the result.
func (f *folder) judge(ctx context.Context) func(*State) {
	anchor, l := f.currentAnchor(), &f.lineage
	// A `git fetch` by the user can change the answer without moving HEAD, so a base that lacks the anchor is compared again each
	// time.
	if pair := [2]string{l.base, anchor.commit}; pair != l.judged || l.why != "" {
		ctx, cancel := context.WithTimeout(ctx, describeTimeout)
		defer cancel()
		if l.judged, l.why = pair, ""; l.base != "" && anchor.commit != "" {
			l.why = lacks(ctx, workTree(f.dir), l.base, anchor.commit)
		}
	}
	return func(s *State) {
		if f.anchor != anchor {
			return
		}
		if s.Problem != nil && s.Problem.Code == world.CommitBehind {
			s.Problem = nil
		}
		if s.Behind, s.Held = l.why != "", ""; !s.Behind {
			return
		}
		if s.Held = l.base; s.Problem == nil {
			s.Problem = &world.Problem{Code: world.CommitBehind,
				Message: fmt.Sprintf("the files in %s are not acted on, since they could undo commit %s, the last commit applied: %s", f.dir, short(anchor.commit), l.why),
				Remedy:  fmt.Sprintf("Pull that commit into the work tree. To go back to these files instead, run %s.", anchor.accept(l.base))}
		}
	}
}
