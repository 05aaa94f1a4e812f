package source

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const describeTimeout = 3 * time.Second

// operations lists the files that mark an unfinished rebase, merge or the like in the .git folder, each with the git command that
// ends it.
var operations = []struct{ marker, verb string }{
	{"rebase-merge", "rebase"},
	{"rebase-apply/applying", "am"},
	{"rebase-apply", "rebase"},
	{"MERGE_HEAD", "merge"},
	{"CHERRY_PICK_HEAD", "cherry-pick"},
	{"REVERT_HEAD", "revert"},
	{"sequencer", "cherry-pick"},
}

// gitFolder returns the folder in which git keeps the state of the work tree at top. It returns "" if top is not the top of a work
// tree.
func gitFolder(top string) string {
	path := filepath.Join(top, ".git")
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		return path
	case err == nil && info.Mode().IsRegular():
		// In a linked work tree or a submodule, .git is a file that names the folder.
		return pathIn(path, "gitdir: ", top)
	}
	return ""
}

// pathIn reads the path that follows prefix in a file, or returns "". A relative one starts from base.
func pathIn(file, prefix, base string) string {
	data, err := os.ReadFile(file)
	path, found := strings.CutPrefix(strings.TrimSpace(string(data)), prefix)
	switch {
	case err != nil || !found:
		return ""
	case filepath.IsAbs(path):
		return path
	}
	return filepath.Join(base, path)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// gitAtWork reports an unfinished operation in any work tree that holds the folder, one of its files or a link to one.
func gitAtWork(s *survey) *world.Problem {
	places := s.fileFolders()
	maps.Copy(places, s.waypoints)
	for _, top := range slices.Sorted(maps.Keys(withAncestors(places))) {
		dir := gitFolder(top)
		if dir == "" {
			continue
		}
		if lock := filepath.Join(dir, "index.lock"); exists(lock) {
			return &world.Problem{Code: world.SourceBusy,
				Message: fmt.Sprintf("the changed files in %s may be half-written, since git holds the lock %s", s.dir, lock),
				Remedy: fmt.Sprintf("Let git finish. If no git command is running, check the files with `git -C %s status`, and run `rm %s`.",
					world.ShellWord(top), world.ShellWord(lock))}
		}
		for _, op := range operations {
			if exists(filepath.Join(dir, op.marker)) {
				command := "git -C " + world.ShellWord(top) + " " + op.verb
				return &world.Problem{Code: world.SourceBusy,
					Message: fmt.Sprintf("the changed files in %s may be half-written, since a `git %s` in %s is unfinished", s.dir, op.verb, top),
					Remedy:  fmt.Sprintf("Finish that operation with `%s --continue`, or undo it with `%s --abort`.", command, command)}
			}
		}
	}
	return nil
}

// headStamp returns a string that changes whenever HEAD moves in the work tree that holds dir, or "" outside a work tree. It
// starts no process.
func headStamp(dir string) string {
	top, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return ""
	}
	for ; gitFolder(top) == ""; top = filepath.Dir(top) {
		if top == "/" {
			return ""
		}
	}
	own := gitFolder(top)
	common := cmp.Or(pathIn(filepath.Join(own, "commondir"), "", own), own)
	head := filepath.Join(own, "HEAD")
	stamp := own
	for _, file := range []string{head, pathIn(head, "ref: ", common), filepath.Join(common, "reftable", "tables.list")} {
		data, _ := os.ReadFile(file)
		stamp += "\x00" + string(data)
	}
	return stamp
}

// Describe returns HEAD of the work tree that holds files.Dir, if the files are exactly that commit's, and else nil.
// It reads only git's objects, never the index, so it takes no lock and runs no hook, monitor or filter.
func Describe(ctx context.Context, files schema.Files) *Commit {
	if headStamp(files.Dir) == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	repo := workTree(files.Dir)
	id, path, err := headOf(ctx, repo)
	if err != nil {
		return nil
	}
	commit, read, err := readCommit(ctx, repo, id, path, files.Dir)
	if err != nil || !read.equal(reading{files: files}) {
		return nil
	}
	return commit
}
