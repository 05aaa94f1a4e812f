package source

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const accept = "quorate accept --cluster lab"

func TestFollowsABranch(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"sha1", "sha256"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			r := newRepo(t, "--object-format="+format)
			id := r.commit(cluster("a"))
			opts := r.options()
			opts.Poll = 20 * time.Millisecond
			write(t, r.dir, "c.cue", cluster("uncommitted"))
			s := run(t, openGit(t, opts))
			first := s.inForce("a")
			if first.Commit.ID != id || first.Branch != "main" || first.Config.Cluster.StateDir != r.dir+"/state" {
				t.Errorf("got %+v", first)
			}
			if s.looks(2); s.State().Config != first.Config || len(s.Changed()) > 0 {
				t.Error("an idle poll changed the state")
			}
			id = r.commit(cluster("a"))
			if s.until(func(s State) bool { return s.Commit.ID == id }).Config == first.Config {
				t.Error("a new commit kept the pointer")
			}
			r.commit("nodez: 1")
			s.troubled("a", world.SourceInvalid, "c.cue:1")
			r.commit(cluster("b"))
			s.inForce("b")
		})
	}
}

func TestTheLastGoodCommitOutlastsTheRemote(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	write(t, r.dir, "etcd/c.cue", cluster("a"))
	r.commit("")
	opts := r.options()
	opts.Branch, opts.Path = "main", "./etcd/"
	s := run(t, openGit(t, opts))
	refuses(t, opts, "in use by another")

	r.git("branch", "-m", "other/refs/heads/main")
	s.Refresh()
	s.troubled("a", world.SourceMissing, "no branch main")
	r.git("branch", "-m", "main")
	gone := t.TempDir() + "/gone"
	must(t, os.Rename(r.dir, gone))
	s.Refresh()
	s.troubled("a", world.SourceUnreachable, r.dir)
	must(t, os.Rename(gone, r.dir))
	r.git("rm", "-r", "etcd")
	r.commit("", "--amend")
	s.Refresh()
	s.troubled("a", world.HistoryRewritten, "rewritten")
	s.Anchor(r.git("rev-parse", "HEAD"), accept)
	if !s.troubled("a", world.SourceInvalid, "folder etcd").Behind {
		t.Error("the commit in force is not behind")
	}
	s.stop()

	execute(t, opts.Cache+"/clone", "git", "gc", "--prune=now")
	must(t, os.Rename(r.dir, gone))
	b := openGit(t, opts)
	if state := b.State(); state.Config.Files.Dir != r.dir+"/etcd" || !state.Doubtful || state.CheckedAt.IsZero() {
		t.Errorf("got %+v", state)
	}
	run(t, b).troubled("a", world.HistoryRewritten, "also, cannot fetch")
	opts.Cache = t.TempDir()
	refuses(t, opts, "cannot fetch from "+r.dir)
}

func TestARewrittenHistoryIsHeld(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	a, b := r.commit(cluster("a")), r.commit(cluster("b"))
	opts := r.options()
	s := run(t, openGit(t, opts))
	s.Anchor(b, accept)

	r.git("reset", "--hard", a)
	s.Refresh()
	if state := s.troubled("b", world.HistoryRewritten, "rewound"); state.Held != a || state.Behind ||
		!strings.Contains(state.Problem.Remedy, "`"+accept+" --commit "+a+"`") {
		t.Errorf("got %+v", state)
	}
	c, d := r.commit(cluster("c")), r.commit(cluster("d"))
	s.Refresh()
	s.until(func(s State) bool { return s.Held == d })
	s.stop()

	// Accepting needs no remote.
	must(t, os.RemoveAll(r.dir))
	s = run(t, openGit(t, opts))
	if s.State().Held != d {
		t.Errorf("after a restart: %+v", s.State())
	}
	s.Anchor(c[:12], accept)
	s.until(func(s State) bool { return s.Commit.ID == d && s.Held == "" && !s.Behind && !s.Doubtful })
}

func TestAnAnchorFromAnotherHost(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	r.commit(cluster("a"))
	s := run(t, openGit(t, r.options()))
	s.looks(1)
	s.Anchor(r.commit(cluster("b")), accept)
	if state := s.State(); !state.Behind && state.Config.Cluster.Name == "a" {
		t.Error("the older commit could be acted on")
	}
	s.inForce("b")

	c, gone := r.commit(cluster("c")), t.TempDir()+"/gone"
	must(t, os.Rename(r.dir, gone))
	s.Anchor(c, accept)
	if state := s.troubled("b", world.CommitBehind, "cannot fetch"); !state.Behind || state.Held != "" {
		t.Errorf("got %+v", state)
	}
	must(t, os.Rename(gone, r.dir))
	s.Refresh()
	s.inForce("c")

	s.Anchor("--all", accept)
	if state := s.troubled("c", world.HistoryRewritten, "--all"); !state.Behind || state.Held != c {
		t.Errorf("got %+v", state)
	}
	s.Anchor(c, accept)
	s.inForce("c")
}

func TestADamagedCloneIsMadeAnew(t *testing.T) {
	t.Parallel()
	for kind, script := range map[string]string{
		"stale locks":   "touch clone/refs/quorate/tip.lock clone/refs/quorate/good.lock clone/packed-refs.lock",
		"no objects":    "rm -rf clone/objects/??",
		"empty objects": "for f in clone/objects/??/*; do rm -f $f; touch $f; done",
		"bad config":    "echo [ > clone/config",
		"bad refs":      "echo x > clone/refs/quorate/tip; echo x > clone/refs/quorate/good",
		"bad record":    "echo { > source.json",
		"cut swap":      "mv clone clone.new; mkdir clone.old",
		"deleted":       "rm -rf ./*",
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := newRepo(t)
			r.commit(cluster("a"))
			opts := r.options()
			openGit(t, opts).cache.release()
			execute(t, opts.Cache, "sh", "-c", script)
			b := openGit(t, opts)
			r.commit(cluster("b"))
			b.poll(t.Context())
			s := running{b, t, nil}
			s.inForce("b")

			execute(t, opts.Cache, "sh", "-c", script)
			r.commit("nodez: 1")
			b.poll(t.Context())
			s.troubled("b", world.SourceInvalid, "c.cue")
			b.cache.release()
			must(t, os.RemoveAll(r.dir))
			running{openGit(t, opts), t, nil}.troubled("b", world.SourceInvalid, "c.cue")
		})
	}
}

func TestRefusesToOpen(t *testing.T) {
	t.Parallel()
	r := newRepo(t)
	refuses(t, r.options(), "leads to no commit")
	r.commit(cluster("a"))
	for text, edit := range map[string]func(*GitOptions){
		"begins with a dash": func(o *GitOptions) { o.URL = "--upload-pack=false" },
		"not a valid name":   func(o *GitOptions) { o.Branch = "main:refs/heads/*" },
		"has no branch --x":  func(o *GitOptions) { o.Branch = "--x" },
		"leads out":          func(o *GitOptions) { o.Path = "a/../.." },
		"is a file":          func(o *GitOptions) { o.Path = "c.cue" },
		"is negative":        func(o *GitOptions) { o.Poll = -1 },
		"format version 2":   func(o *GitOptions) { write(t, o.Cache, "source.json", `{"formatVersion": 2, "name": {}}`) },
		"to another URL":     func(o *GitOptions) { write(t, o.Cache, "source.json", `{"formatVersion": 1, "name": "x"}`) },
	} {
		opts := r.options()
		edit(&opts)
		refuses(t, opts, text)
	}
}

func TestInheritedVariablesAreHarmless(t *testing.T) {
	r := newRepo(t)
	id := r.commit(cluster("a"))
	elsewhere := t.TempDir()
	for _, name := range []string{"GIT_DIR", "GIT_WORK_TREE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_NAMESPACE"} {
		t.Setenv(name, elsewhere)
	}
	files := openGit(t, r.options()).State().Config.Files
	if commit := Describe(t.Context(), files); commit == nil || commit.ID != id {
		t.Errorf("got %+v", commit)
	}
	if entries, _ := os.ReadDir(elsewhere); len(entries) > 0 {
		t.Errorf("git wrote %v", entries)
	}
	t.Setenv("PATH", elsewhere)
	refuses(t, r.options(), "Install git")
	if Describe(t.Context(), files) != nil {
		t.Error("found a commit without git")
	}
}
