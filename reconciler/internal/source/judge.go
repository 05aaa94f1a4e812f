package source

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// maxAncestry is how many answers of descends are remembered. Only the last few are ever asked for again.
const maxAncestry = 16

// verdict is the commit that is to be in force and, if that is not the branch's tip, the reason.
type verdict struct {
	config  *schema.Config
	commit  *Commit
	problem *world.Problem
	held    string
	behind  bool
}

// restore puts in force the last good commit that the clone has kept, or returns why that commit cannot be used. If the clone has
// kept no commit, restore does nothing and returns nil.
func (b *branch) restore(ctx context.Context) *world.Problem {
	ctx, cancel := within(ctx, localTimeout)
	defer cancel()
	id := b.clone.commitAt(ctx, goodRef)
	if id == "" {
		return nil
	}
	commit, read, err := readCommit(ctx, b.clone.git, id, b.opts.Path, b.dir)
	if err != nil {
		b.damage = err
		return b.damaged(err)
	}
	if problem := b.unsigned(ctx, commit); problem != nil {
		return problem
	}
	read.files.Copies = map[string]string{}
	config, err := b.loader.load(ctx, read, nil)
	if err != nil {
		return b.badCommit(commit, err)
	}
	copies, err := b.copyPublicFiles(ctx, id, config)
	if err != nil {
		b.damage = err
		return b.damaged(err)
	}
	if config, err = withCopies(ctx, config, copies); err != nil {
		return b.badCommit(commit, err)
	}
	b.post(func(s *State) { s.Config, s.Commit, s.LoadedAt = config, commit, time.Now() })
	return nil
}

// judge decides, without the remote, whether the clone's tip comes into force, and posts the state.
func (b *branch) judge(parent context.Context) {
	ctx, cancel := within(parent, localTimeout)
	defer cancel()
	old, anchor := b.State(), b.currentAnchor()
	v := verdict{config: old.Config, commit: old.Commit}
	err := b.weighTip(ctx, &v, anchor)
	if parent.Err() != nil {
		return
	}
	if v.commit != nil && anchor.commit != "" {
		// A commit whose history cannot be read is not known to follow from the anchor.
		follows, _ := b.descends(ctx, v.commit.ID, anchor.commit)
		v.behind = !follows
	}
	switch {
	case parent.Err() != nil:
		return
	case err != nil && (v.commit != nil || b.outage == nil):
		b.damage, v.problem = err, b.damaged(err)
	case v.behind && v.held != "" && b.fetchedFor != anchor.commit:
		// Only a fetch can tell a rewritten history from an anchor that is newer than the clone.
		v.held, v.problem = "", b.behind(v.commit, anchor)
	case v.behind && v.problem != nil && v.held == "":
		v.problem.Message += fmt.Sprintf("; and nothing is done meanwhile, since commit %s does not follow from the last commit applied, %s",
			short(v.commit.ID), short(anchor.commit))
	}

	doubtful := v.problem != nil || b.outage != nil && b.outage.Code != world.SourceUnreachable
	b.post(func(s *State) {
		if s.Config != v.config {
			s.Config, s.Commit, s.LoadedAt = v.config, v.commit, time.Now()
		}
		s.Problem, s.Doubtful, s.Held, s.Behind = both(v.problem, b.outage), doubtful, v.held, v.behind
		s.Unfetched = b.outage != nil
		if b.anchor.commit != anchor.commit {
			s.Behind = b.anchor.needsComparing(s.Commit)
		}
	})
}

// weighTip decides whether the branch's tip can come into force, and records that in v. An error means that the clone is damaged.
// The tip's objects are read at every call, so that damage is found early, while the remote can still be fetched to repair it.
func (b *branch) weighTip(ctx context.Context, v *verdict, anchor anchor) error {
	id := b.clone.commitAt(ctx, tipRef)
	if id == "" {
		return errors.New("the last fetched commit cannot be read")
	}
	tip, read, err := readCommit(ctx, b.clone.git, id, b.opts.Path, b.dir)
	if err != nil {
		return err
	}
	base := anchor.commit
	if base == "" && v.commit != nil {
		base = v.commit.ID
	}
	follows := true
	if base != "" {
		if follows, err = b.descends(ctx, id, base); err != nil {
			return err
		}
	}

	config := v.config
	// Only an evaluation tells which public files a commit names. Most commits keep those in force, and so need no second one.
	if read.files.Copies = map[string]string{}; config != nil {
		read.files.Copies = config.Files.Copies
	}
	// The signature comes first, so that no one is asked to accept a commit that lacks one.
	switch v.problem = b.unsigned(ctx, tip); {
	case v.problem != nil:
	case !follows:
		v.held, v.problem = id, b.rewritten(tip, base, anchor)
	case config == nil || !read.equal(reading{files: config.Files}):
		if config, err = b.loader.load(ctx, read, config); err != nil {
			v.problem = b.badCommit(tip, err)
		}
	case v.commit.ID != id:
		config = new(*config)
	}
	if v.problem == nil {
		copies, err := b.copyPublicFiles(ctx, id, config)
		if err != nil {
			return err
		}
		if config, err = withCopies(ctx, config, copies); err != nil {
			v.problem = b.badCommit(tip, err)
		}
	}
	if v.problem != nil {
		return b.checkKept(ctx, v.commit)
	}
	if err := b.clone.keep(ctx, id); err != nil {
		return err
	}
	v.config, v.commit = config, tip
	return nil
}

// checkKept checks that a restart would find the commit in force in the clone. If a rebuilt clone lacks that commit altogether,
// that does not count as damage, since another rebuild would not bring the commit back.
func (b *branch) checkKept(ctx context.Context, commit *Commit) error {
	if commit == nil || b.clone.keep(ctx, commit.ID) != nil {
		return nil
	}
	_, _, err := readCommit(ctx, b.clone.git, commit.ID, b.opts.Path, b.dir)
	return err
}

func (b *branch) descends(ctx context.Context, id, ancestor string) (bool, error) {
	key := [2]string{id, ancestor}
	if answer, known := b.ancestry[key]; known || names(ancestor, id) {
		return answer || !known, nil
	}
	answer, err := b.clone.descends(ctx, id, ancestor)
	if err == nil {
		if len(b.ancestry) >= maxAncestry {
			clear(b.ancestry)
		}
		b.ancestry[key] = answer
	}
	return answer, err
}
