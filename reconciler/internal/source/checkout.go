package source

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/quorate/quorate/schema"
)

const (
	// maxLookBack is how many earlier versions of the files an uncommitted edit is compared with.
	maxLookBack = 20
	// historyTimeout is generous, since a history that cannot be read in time makes a command refuse.
	historyTimeout = 20 * time.Second
)

// workTree runs git in the work tree that holds dir. With no protocol allowed, a partial clone cannot fetch what it lacks.
func workTree(dir string) git {
	return git{options: []string{"-C", dir}, env: []string{"GIT_ALLOW_PROTOCOL=", "GIT_NO_LAZY_FETCH=1"}}
}

// headOf returns the HEAD of a work tree, and the path in the repository of the folder that it was opened at.
func headOf(ctx context.Context, repo git) (id, path string, err error) {
	out, err := repo.run(ctx, "rev-parse", "HEAD", "--show-prefix")
	id, prefix, _ := strings.Cut(out, "\n")
	return id, cleanPath(prefix), err
}

// lacks returns "" if the commit head is the commit applied or descends from it. Otherwise it says why that cannot be shown.
func lacks(ctx context.Context, repo git, head, applied string) string {
	_, err := repo.run(ctx, "merge-base", "--is-ancestor", "--end-of-options", applied, head)
	exit, ran := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
		return ""
	case !ran:
		return fmt.Sprintf("the files' git history cannot be read (%v)", err)
	case exit.ExitCode() == 1:
		return fmt.Sprintf("the files are based on commit %s, which does not descend from the applied commit", short(head))
	}
	return fmt.Sprintf("the files are based on commit %s, in a repository that has not fetched the applied commit", short(head))
}

// Lacks returns "" if the files include the commit applied. Otherwise it says why that cannot be shown. It asks no remote.
// Uncommitted edits on top of that commit count as including it, unless they only bring an earlier version of the files back.
func Lacks(ctx context.Context, files schema.Files, applied string) string {
	if headStamp(files.Dir) == "" {
		return "the files are in no git work tree, so Quorate cannot tell how old they are"
	}
	ctx, cancel := context.WithTimeout(ctx, historyTimeout)
	defer cancel()
	repo := workTree(files.Dir)
	head, path, err := headOf(ctx, repo)
	if err != nil {
		return fmt.Sprintf("the files' git history cannot be read (%v)", err)
	}
	why := lacks(ctx, repo, head, applied)
	same := func(id string) bool {
		_, read, err := readCommit(ctx, repo, id, path, files.Dir)
		return err == nil && read.equal(reading{files: files})
	}
	if why == "" && same(head) {
		return ""
	}
	// Files that were read earlier, such as those that a state folder keeps, may be older than HEAD is now.
	if now, _ := readFolder(files.Dir); !now.equal(reading{files: files}) {
		return "the files are a copy that no longer matches its work tree, so Quorate cannot tell how old they are"
	}
	if why != "" {
		return why
	}
	// If the history cannot be read, the files pass, since HEAD has already shown that the edits were made on top of the commit.
	earlier, _ := repo.run(ctx, "rev-list", fmt.Sprint("--max-count=", maxLookBack), "--end-of-options", applied, "--", ".")
	for i, id := range strings.Fields(earlier) {
		// The first commit of the list has the same files as the commit applied, so matching that one undoes nothing.
		if matches := same(id); matches && i > 0 {
			return fmt.Sprintf("uncommitted changes take the files back to the earlier commit %s", short(id))
		} else if matches {
			break
		}
	}
	return ""
}
