package reconciler

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/web"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// WatchOptions are the options of Watch. Exactly one of Dir, Git and Cluster names the files.
type WatchOptions struct {
	Options
	// Dir is a folder to follow.
	Dir string
	Git *Git
	// Cluster names the files kept in a state folder, as for Recall. They are read once.
	Cluster string
	// Listen, if set, is the address of the status server. A port alone is on loopback.
	Listen string
	// DryRun only reports, and writes nothing to etcd, the hosts or the state folder.
	DryRun bool
	// Each value on Refresh makes the watcher read its folder, or fetch its branch, at once.
	Refresh <-chan struct{}
	// Progress, if set, is told of each step, and of each change of files, role or health. It is never called concurrently.
	Progress func(report.Event)
}

// Git is a branch to follow.
type Git struct {
	// Branch is by default the remote's HEAD, and Path the repository's root.
	URL, Branch, Path string
	// Poll is by default 30 seconds.
	Poll time.Duration
	// RequireSigned admits only commits that are signed by a key that the user's git trusts.
	RequireSigned bool
}

// Watch keeps a cluster the way its files say until ctx ends, and then finishes the running steps and returns nil.
// It fails only if it cannot begin. It reports later faults and goes on. It is not a method of Reconciler,
// because its files change while it runs. Under systemd it reports readiness and feeds the watchdog.
func Watch(ctx context.Context, opts WatchOptions) (err error) {
	systemd := web.ClaimSystemd()
	var serving sync.WaitGroup
	defer serving.Wait()
	// The status server outlasts ctx, for the running steps.
	open, closeAll := context.WithCancel(context.WithoutCancel(ctx))
	defer closeAll()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var begun atomic.Bool
	files, cleanUp, err := opts.open(ctx, func(inForce, next *schema.Config) error { return opts.admit(inForce, next, begun.Load()) })
	if err != nil {
		return err
	}
	defer cleanUp()
	begun.Store(true)
	f, job, disconnect, err := opts.prepare(files)
	if err == nil {
		defer disconnect()
		err = opts.serve(open, f, &serving)
	}
	if err != nil {
		// A source releases its cache only when Run returns, so Run is called with a context that has ended.
		cancel()
		files.Run(ctx)
		return err
	}
	serving.Go(func() { systemd.Supervise(ctx, f.ready, f) })
	serving.Go(func() { forward(ctx, opts.Refresh, files.Refresh) })
	serving.Go(func() { f.measure(ctx) })
	defer f.journal.flush()
	defer f.backups.close()
	return job.Run(ctx)
}

func forward(ctx context.Context, signals <-chan struct{}, to func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case _, open := <-signals:
			if !open {
				return
			}
			to()
		}
	}
}

func (o WatchOptions) open(ctx context.Context, admit source.Admit) (files source.Source, cleanUp func(), err error) {
	cleanUp = func() {}
	switch {
	case o.Git != nil && o.Dir == "" && o.Cluster == "":
		return o.openGit(ctx, admit)
	case o.Git == nil && o.Dir != "" && o.Cluster == "":
		var kept resumed
		files, err = source.OpenFolder(ctx, o.Dir, func() (*schema.Config, error) {
			r, err := RecallDir(o.Dir, o.Options)
			if err != nil {
				return nil, err
			}
			kept.config, kept.loadedAt = r.config, memory.Folder(r.stateDir).FilesKeptAt()
			return r.config, nil
		}, admit)
		if kept.Source = files; err == nil && !kept.loadedAt.IsZero() {
			files = kept
		}
		return files, cleanUp, err
	case o.Git == nil && o.Dir == "" && o.Cluster != "":
		r, err := Recall(o.Cluster, o.Options)
		if err != nil {
			return nil, nil, err
		}
		kept := source.Fixed(r.config)
		kept.Outdated = func(applied world.Anchor) []world.Problem {
			problems := r.outdated(ctx, applied)
			for i := range problems {
				problems[i].Remedy = "Stop this watcher. Start the watcher again with --git, or on a checkout that has that commit."
			}
			return problems
		}
		return kept, cleanUp, nil
	}
	return nil, nil, errors.New("DIR, --git and --cluster each name the files to use. Give only one of the three")
}

// resumed is a folder whose files were refused when the watcher started, so that the files kept in the state folder are in force.
type resumed struct {
	source.Source
	config   *schema.Config
	loadedAt time.Time
}

// State dates the kept files by when they first came into force.
func (r resumed) State() source.State {
	state := r.Source.State()
	if state.Config == r.config {
		state.LoadedAt = r.loadedAt
	}
	return state
}

// openGit chooses the clone's folder without cluster.stateDir, because the files can be loaded only from the clone.
func (o WatchOptions) openGit(ctx context.Context, admit source.Admit) (files source.Source, cleanUp func(), err error) {
	git := source.GitOptions{URL: o.Git.URL, Branch: o.Git.Branch, Path: o.Git.Path, Poll: o.Git.Poll, RequireSigned: o.Git.RequireSigned, Admit: admit}
	var caches string
	cleanUp = func() {}
	switch named := o.namedStateDir(); {
	case o.DryRun:
		// A dry run may run beside a watcher, and must leave that watcher's clone alone.
		caches, err = os.MkdirTemp("", "quorate-dry-run-")
		cleanUp = func() { _ = os.RemoveAll(caches) }
	case named != "":
		caches, err = filepath.Abs(filepath.Join(named, "git"))
	default:
		caches, err = userStateDirs()
		caches = filepath.Join(caches, ".git")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("there is no place for the clone of the git repository: %w", err)
	}
	git.Cache = filepath.Join(caches, source.CacheName(git))
	if files, err = source.OpenGit(ctx, git); err != nil {
		cleanUp()
	}
	return files, cleanUp, err
}

func (o WatchOptions) prepare(files source.Source) (f *feed, job engine.Watch, disconnect func(), err error) {
	first := files.State()
	r, err := New(first.Config, o.Options)
	if err != nil {
		return nil, job, nil, err
	}
	if o.Dir == "" {
		r.target = r.KeptFlags()
	}
	observer, disconnect, err := r.connect()
	if err != nil {
		return nil, job, nil, err
	}
	if certificates := observer.Etcd.Certificates; certificates != nil && certificates.Lacking != nil {
		disconnect()
		return nil, job, nil, source.ExplainMissing(r.config, fmt.Errorf("the members would refuse this watcher, since the watcher has no certificate, and %w. Put the key there, or run %s",
			certificates.Lacking, world.Command("backup issuer-key", r.target)))
	}
	f = newFeed(r, files, o)
	return f, engine.Watch{
		Source: files, Observer: observer, Options: r.plannerOptions(false), DryRun: o.DryRun,
		Progress: f.step, Publish: f.publish, Beat: f.beat,
	}, disconnect, nil
}

func (o WatchOptions) serve(ctx context.Context, f *feed, serving *sync.WaitGroup) error {
	if o.Listen == "" {
		return nil
	}
	listener, err := web.Listen(o.Listen)
	if err != nil {
		return err
	}
	f.tell(report.Event{Action: "watch.listen", Result: report.Started, Message: "http://" + listener.Addr().String()})
	serving.Go(func() {
		if err := web.Serve(ctx, listener, f); err != nil {
			f.tell(report.Event{Action: "watch.listen", Result: report.Failed, Message: err.Error()})
		}
	})
	return nil
}

// admit refuses files that name another cluster or state folder than those in force. While the watcher
// is starting, it takes such files if their state folder already remembers their cluster.
func (o WatchOptions) admit(inForce, next *schema.Config, begun bool) error {
	was, is := inForce.Cluster, next.Cluster
	if is == was {
		return nil
	}
	used, err := findStateDir(o.Options, was)
	wanted, errNext := findStateDir(o.Options, is)
	if err = errs.Join(err, errNext); err != nil || is.Name == was.Name && wanted == used {
		return err
	}
	if known, err := memory.Folder(wanted).Load(); !begun && err == nil && known.Cluster != nil && known.Cluster.Name == is.Name {
		return nil
	}
	field, from, to := "cluster.name", was.Name, is.Name
	if from == to {
		field, from, to = "cluster.stateDir", used, wanted
	}
	return &schema.Error{Problems: []schema.Problem{{
		Field: field, Message: fmt.Sprintf("is %q, but this watcher was started with %q, and cannot change that while it runs", to, from),
		Remedy: "If you meant this change, stop the watcher, apply the new files by hand, and start the watcher again.",
	}}}
}
