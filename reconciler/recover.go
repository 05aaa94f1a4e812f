package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/recovery"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// maxBump leaves room for thousands of recoveries below the largest revision.
const maxBump = 1_000_000_000_000_000

// RecoverOptions are the options of Recover. A recovery that is resumed keeps those that it was begun with, unless others are given.
type RecoverOptions struct {
	RunOptions
	// FromSnapshot, if set, is the file or the s3:// URL to recover from, even if there is fresher data or a quorum.
	FromSnapshot string
	// At, if set, is the moment to recover from the backups, likewise.
	At *Moment
	// Fenced are the nodes that cannot be inspected, and whose etcd the caller knows to be down or cut off from all clients.
	Fenced []string
	// AcceptLoss names what may be lost: nodes whose fresher data cannot be used, and "v2-data" for the content of etcd's v2 store.
	AcceptLoss []string
	// BumpRevision is how far the new revision is above the highest one known. Zero means a billion.
	BumpRevision int64
}

// Recover rebuilds a cluster that has lost its quorum, under a new ID, from the freshest data dir or
// backup, and regrows it to what the files declare. The old members' data is quarantined.
func (r *Reconciler) Recover(ctx context.Context, opts RecoverOptions) (report.Outcome, error) {
	if opts.BumpRevision < 0 || opts.BumpRevision > maxBump {
		return report.Outcome{}, fmt.Errorf("the revision cannot be raised by %d. Give a number from 1 to %d", opts.BumpRevision, int64(maxBump))
	}
	req := recovery.Request{Fenced: opts.Fenced, AcceptedLoss: opts.AcceptLoss, Bump: opts.BumpRevision, Verified: map[string]recovery.Verified{}}
	if opts.At != nil && opts.FromSnapshot != "" {
		return report.Outcome{}, errors.New("--at and --from-snapshot both name what to recover. Give only one of the two flags")
	}
	if req.Snapshot = opts.FromSnapshot; req.Snapshot != "" && !world.InBucket(req.Snapshot) {
		var err error
		if req.Snapshot, err = filepath.Abs(opts.FromSnapshot); err != nil {
			return report.Outcome{}, err
		}
	}
	opts.Prune = false
	job := r.job(world.RecoverCommand, nil, opts.RunOptions)
	job.Recovers = true
	sources := &recoverySources{r: r, archive: r.archive(), req: &req, at: opts.At, progress: job.Progress}
	confirm := job.Confirm
	job.Confirm = func(obs *observe.Observation, res draft.Result) error {
		if err := confirm(obs, res); err != nil {
			return err
		}
		return sources.writeKey(r.journal(job.Command).recording(opts.Progress))
	}
	// A backup is read before it is proposed, so that no plan rests on a damaged one.
	job.Goal = func(ctx context.Context, obs *world.Observed, options cluster.Options) (draft.Result, error) {
		if err := sources.addTo(ctx, obs); err != nil {
			return draft.Result{}, err
		}
		for {
			surveyWork(&req, obs)
			res, err := planner.Recover(req)(r.config, obs, options)
			if err != nil {
				return res, err
			}
			switch req.Regrowing = req.Regrowing || res.Sources.Regrowing; {
			case res.Sources.Unverified != "":
				sources.verify(ctx, res.Sources.Unverified)
				sources.addSound(obs)
			case res.Sources.Unmeasured != "":
				req.Measured = new(r.measure(ctx, res.Sources.Unmeasured, reminder(world.SnapshotVerify, sources.progress)))
			default:
				res.Warnings = append(res.Warnings, sources.keyWarnings()...)
				return res, nil
			}
			if ctx.Err() != nil {
				return res, ctx.Err()
			}
		}
	}
	return r.run(ctx, job)
}

func surveyWork(req *recovery.Request, obs *world.Observed) {
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	work, cluster := world.WorkFolderOf(obs.StateDir), obs.Memory.Cluster
	req.Salvaged, req.Prepared = exists(work.Database()), cluster != nil && exists(filepath.Join(work.Member(cluster.ID), "member"))
	req.WorkFault = faultOfFolder(string(work))
	if req.Free = cmp.Or(localfs.Free(string(work)), localfs.Free(obs.StateDir)); exists(work.Scratch()) {
		// The scratch folder of a killed run is deleted before its room is needed, so the free space counts as unknown.
		req.Free = 0
	}
}

// faultOfFolder says why nothing can be written in a folder. It returns "" for a folder that is writable or does not exist yet.
func faultOfFolder(path string) string {
	if _, err := os.Lstat(path); localfs.Absent(err) {
		return ""
	}
	if err := unix.Access(path+"/.", unix.W_OK); err != nil {
		return err.Error()
	}
	return ""
}

// measure returns the size of a member's keys without their history, from a snapshot, which takes no quorum. It returns 0 if the member gives
// none, since a recovery must not depend on an old member. The checks after the salvage then remain.
func (r *Reconciler) measure(ctx context.Context, url string, tell func(string)) (size int64) {
	scratch := world.WorkFolderOf(r.stateDir).Scratch()
	defer func() { _ = os.RemoveAll(scratch) }()
	if observer, disconnect, err := r.connect(); err == nil {
		defer disconnect()
		_ = observer.Etcd.With(url, func(e etcd.Endpoint) error {
			saved, err := snapshot.Folder{Dir: scratch}.SaveFrom(ctx, e, snapshot.Stream{}, tell)
			if err == nil {
				held, _ := salvage.Describe(ctx, saved.Path, tell)
				size = held.RestoredSize
			}
			return err
		})
	}
	return size
}

func recoveryOf(res draft.Result) *report.Recovery {
	s := res.Sources
	if s == nil || len(s.Candidates) == 0 {
		return nil
	}
	return &report.Recovery{Loss: list(s.Loss), BumpRevision: s.Bump, Sources: convert(s.Candidates, func(c draft.Candidate) report.RecoverySource {
		source := report.RecoverySource{
			Node: c.Node, Path: c.Path, Usable: c.Usable, Chosen: c.Chosen, Term: c.Term, Index: c.Index, Revision: c.Revision, TakenAt: c.TakenAt, Detail: c.Detail,
		}
		if !c.TakenAt.IsZero() {
			source.AgeSeconds = max(0, int64(s.At.Sub(c.TakenAt).Seconds()))
		}
		return source
	})}
}
