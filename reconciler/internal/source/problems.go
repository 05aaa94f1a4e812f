package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func short(id string) string { return printable(id[:min(len(id), 12)]) }

// place names the branch and its repository.
func (b *branch) place() string {
	return cmp.Or(b.State().Branch, "HEAD") + " of " + b.remote.location
}

func (a anchor) accept(id string) string {
	return "`" + cmp.Or(a.acceptCommand, "quorate accept DIR") + " --commit " + id + "`"
}

func (b *branch) unsigned(ctx context.Context, commit *Commit) *world.Problem {
	if !b.opts.RequireSigned {
		return nil
	}
	fault := b.clone.signatureFault(ctx, commit.ID)
	if fault == "" {
		return nil
	}
	return &world.Problem{Code: world.CommitUnsigned, Message: fmt.Sprintf("commit %s on %s %s", short(commit.ID), b.place(), fault),
		Remedy: "Push a commit that is signed with a trusted key. To trust a key, add it to the file that gpg.ssh.allowedSignersFile names " +
			"in the global git configuration of the user that runs Quorate, or import and certify it in that user's GPG keyring."}
}

func (b *branch) badCommit(commit *Commit, err error) *world.Problem {
	then := "Push a commit that corrects the mistake. In a checkout, " + world.Command("validate", world.ShellWord(cmp.Or(b.opts.Path, "."))) + " lists every mistake."
	if _, ok := errors.AsType[*schema.Error](err); !ok {
		then = "Push a commit that corrects the mistake, or correct --path."
	}
	return invalid(fmt.Sprintf("commit %s on %s", short(commit.ID), b.place()), err, then)
}

func (b *branch) rewritten(tip *Commit, base string, anchor anchor) *world.Problem {
	what := "the last commit applied or accepted"
	if anchor.commit == "" {
		what = "the commit in force"
	}
	return &world.Problem{Code: world.HistoryRewritten,
		Message: fmt.Sprintf("%s is at commit %s, which does not follow from %s, %s: the branch's history was rewritten or rewound",
			b.place(), short(tip.ID), short(base), what),
		Remedy: fmt.Sprintf("If you meant to rewrite the history, review the commit and run %s. If not, push a history that holds %s.", anchor.accept(tip.ID), short(base))}
}

func (b *branch) behind(commit *Commit, anchor anchor) *world.Problem {
	return &world.Problem{Code: world.CommitBehind,
		Message: fmt.Sprintf("commit %s does not follow from %s, the last commit applied or accepted, so the watcher does not apply it", short(commit.ID), short(anchor.commit)),
		Remedy:  fmt.Sprintf("This problem ends once the newer commit is fetched. To go back to the older commit instead, run %s.", anchor.accept(commit.ID))}
}

func (b *branch) damaged(err error) *world.Problem {
	return &world.Problem{Code: world.SourceDamaged, Message: fmt.Sprintf("the clone in %s cannot be used: %v", b.cache.dir, err),
		Remedy: "The watcher makes a new clone at the next fetch. If this problem stays, make room on the clone's disk, or correct the folder's permissions."}
}

// outageOf is the problem with a fetch, or nil if it went well.
func (b *branch) outageOf(h head, err error) *world.Problem {
	_, local := errors.AsType[*cloneError](err)
	switch {
	case local:
		return b.damaged(err)
	case err != nil:
		return &world.Problem{Code: world.SourceUnreachable, Message: fmt.Sprintf("cannot fetch from %s: %v", b.remote.location, err),
			Remedy: fmt.Sprintf("Check that `git ls-remote %s` works, without a prompt, for the user that runs Quorate.", world.ShellWord(b.remote.location))}
	case h.id == "" && b.opts.Branch == "":
		return &world.Problem{Code: world.SourceMissing, Message: "the HEAD of " + b.remote.location + " leads to no commit",
			Remedy: "Push the repository's default branch, or name another branch with --branch."}
	case h.id == "":
		return &world.Problem{Code: world.SourceMissing, Message: fmt.Sprintf("%s has no branch %s", b.remote.location, b.opts.Branch),
			Remedy: "Push that branch, or name another branch with --branch."}
	}
	return nil
}

// both joins a problem with the tip and a failed fetch. The user needs to hear of both, since a corrected commit cannot arrive
// while fetches fail.
func both(tip, outage *world.Problem) *world.Problem {
	if tip == nil || outage == nil || tip.Code == outage.Code {
		return cmp.Or(outage, tip)
	}
	return &world.Problem{Code: tip.Code, Message: tip.Message + "; also, " + outage.Message, Remedy: tip.Remedy + " " + outage.Remedy}
}
