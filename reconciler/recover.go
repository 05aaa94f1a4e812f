package reconciler

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/snapshot"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

const (
	// maxBump leaves room for thousands of recoveries below the largest revision.
	maxBump = 1_000_000_000_000_000
	// verifyReminder is how often a snapshot that is being read is reported on.
	verifyReminder = 2 * time.Second
)

// RecoverOptions are the options of Recover. A recovery that is resumed keeps those that it was begun with, unless others are given.
type RecoverOptions struct {
	RunOptions
	// FromSnapshot, if set, is the file to recover from, even if there is fresher data or a quorum.
	FromSnapshot string
	// Fenced are the nodes that cannot be inspected, and whose etcd the caller knows to be down or cut off from all clients.
	Fenced []string
	// BumpRevision is how far the new revision is above the highest one known. Zero means a billion.
	BumpRevision int64
}

// Recover rebuilds a cluster that has lost its quorum, under a new ID, from the freshest data dir or
// snapshot, and regrows it to what the files declare. The old members' data is quarantined.
func (r *Reconciler) Recover(ctx context.Context, opts RecoverOptions) (report.Outcome, error) {
	if opts.BumpRevision < 0 || opts.BumpRevision > maxBump {
		return report.Outcome{}, fmt.Errorf("the revision cannot be raised by %d. Give a number from 1 to %d", opts.BumpRevision, int64(maxBump))
	}
	req := planner.Request{Fenced: opts.Fenced, Bump: opts.BumpRevision, Verified: map[string]planner.Verified{}}
	if opts.FromSnapshot != "" {
		var err error
		if req.Snapshot, err = filepath.Abs(opts.FromSnapshot); err != nil {
			return report.Outcome{}, err
		}
	}
	opts.Prune = false
	job := r.job(world.RecoverCommand, nil, opts.RunOptions)
	job.Recovers = true
	progress := job.Progress
	// A snapshot is read before it is proposed, so that no plan rests on a damaged one.
	job.Goal = func(cfg *schema.Config, obs *world.Observed, options planner.Options) (planner.Result, error) {
		surveyWork(&req, obs)
		for {
			res, err := planner.Recover(req)(cfg, obs, options)
			if err != nil {
				return res, err
			}
			if req.Regrowing = req.Regrowing || res.Sources.Regrowing; res.Sources.Unverified == "" {
				return res, nil
			}
			if req.Verified[res.Sources.Unverified] = verify(ctx, res.Sources.Unverified, progress); ctx.Err() != nil {
				return res, ctx.Err()
			}
		}
	}
	return r.run(ctx, job)
}

func surveyWork(req *planner.Request, obs *world.Observed) {
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	work, cluster := world.WorkFolderOf(obs.StateDir), obs.Memory.Cluster
	req.Salvaged, req.Prepared = exists(work.Database()), cluster != nil && exists(filepath.Join(work.Member(cluster.ID), "member"))
	if req.Free = cmp.Or(host.Free(string(work)), host.Free(obs.StateDir)); exists(work.Scratch()) {
		// What a killed run has left there is deleted before it is in the way.
		req.Free = 0
	}
}

func verify(ctx context.Context, path string, progress func(report.Record)) planner.Verified {
	began := time.Now()
	reported := began
	tell := func(text string) {
		if now := time.Now(); now.Sub(reported) >= verifyReminder {
			reported = now
			progress(report.Record{Event: report.Event{
				FormatVersion: report.FormatVersion, Time: now.UTC(), Action: string(world.SnapshotVerify),
				Result: report.Waiting, Message: text, Seconds: now.Sub(began).Round(time.Millisecond).Seconds(),
			}})
		}
	}
	var read planner.Verified
	var err error
	if read.Snapshot, err = snapshot.Verify(ctx, path, tell); err == nil {
		read.Index, err = snapshot.LastEntry(path)
	}
	if err != nil {
		return planner.Verified{Fault: err.Error()}
	}
	read.Path = path
	return read
}

func recoveryOf(res planner.Result) *report.Recovery {
	s := res.Sources
	if s == nil || len(s.Candidates) == 0 {
		return nil
	}
	return &report.Recovery{Loss: list(s.Loss), BumpRevision: s.Bump, Sources: convert(s.Candidates, func(c planner.Candidate) report.RecoverySource {
		source := report.RecoverySource{
			Node: c.Node, Path: c.Path, Usable: c.Usable, Chosen: c.Chosen, Term: c.Term, Index: c.Index, Revision: c.Revision, TakenAt: c.TakenAt, Detail: c.Detail,
		}
		if !c.TakenAt.IsZero() {
			source.AgeSeconds = max(0, int64(s.At.Sub(c.TakenAt).Seconds()))
		}
		return source
	})}
}
