package reconciler

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/drill"
	"github.com/quorate/quorate/reconciler/internal/backup/live"
	"github.com/quorate/quorate/reconciler/internal/backup/restore"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/planner/upkeep"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// listTimeout is for the listing of every object in a store.
const listTimeout = time.Minute

// backupView is the cluster as the commands on its backups see it. None of them takes a lock.
type backupView struct {
	archive.Archive
	obs *observe.Observation
	// plan is that of a snapshot, and so is blocked unless the cluster serves and is the right one.
	plan draft.Result
	// live is nil if the plan is blocked.
	live *live.Cluster
}

func (r *Reconciler) archive() archive.Archive {
	a := archive.Of(r.config, r.stateDir)
	a.Target = r.target
	return a
}

func (r *Reconciler) viewOf(client *etcd.Client, obs *observe.Observation) (v backupView, err error) {
	v = backupView{Archive: r.archive(), obs: obs}
	if v.plan, err = planner.Snapshot(r.config, &obs.Observed, r.plannerOptions(false)); len(v.plan.Steps) > 0 {
		v.live = &live.Cluster{Client: client.Marked(), ID: v.plan.View.Cluster}
		for _, voter := range v.request().Poll.Voters {
			v.live.URLs = append(v.live.URLs, voter.URL)
		}
	}
	return v, err
}

func (v backupView) request() *world.SnapshotRequest {
	return world.PayloadOf[world.SnapshotRequest](v.plan.Steps[0])
}

// onBackups observes the cluster, and calls work. timeout is as in RunOptions.
func (r *Reconciler) onBackups(ctx context.Context, timeout time.Duration, work func(context.Context, backupView) error) error {
	ctx, cancel := withTimeout(ctx, timeout)
	defer cancel()
	observer, disconnect, err := r.connectToRead()
	if err != nil {
		return err
	}
	defer disconnect()
	obs, err := r.observeWith(ctx, observer, snapshotLook)
	if err != nil {
		return err
	}
	v, err := r.viewOf(observer.Etcd, obs)
	if err != nil {
		return err
	}
	return work(ctx, v)
}

// withTimeout takes a timeout of 0 for no limit.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the time allowed, %s, ran out", timeout))
}

// ownerOf returns the cluster whose backups are meant, or nil if only the backups can tell.
func ownerOf(obs *world.Observed, name string) *world.Identity {
	if obs.Memory.Cluster != nil && !obs.Memory.Operation.Is(world.Bootstrapping) {
		return obs.Memory.Cluster
	}
	for _, a := range obs.Clients {
		if a.Serving && a.Marker == nil {
			return &world.Identity{ID: a.Cluster}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(obs.Hosts)) {
		if marker := obs.Hosts[key].Marker; marker != nil && marker.Name == name {
			return &world.Identity{ID: marker.Cluster, UID: marker.UID}
		}
	}
	return nil
}

// catalogs lists every store, and returns the cluster whose backups are meant.
func catalogs(ctx context.Context, a archive.Archive, obs *world.Observed) (all []archive.Catalog, owner *world.Identity, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	all = a.Read(ctx, archive.Whole, a.Stores()...)
	if owner = ownerOf(obs, a.Name); owner == nil {
		owner, err = a.Owner(all)
	}
	return all, owner, err
}

// ListOptions are the options of ListBackups.
type ListOptions struct {
	// Prefixes, if there are any, have the deletions of keys under them searched for. That reads the change log, and so needs the identity.
	Prefixes []string
	// Since leaves out what is known to have ended before that time.
	Since time.Time
	// Progress, if set, is told of a search that takes long.
	Progress func(report.Event)
}

// ListBackups returns the moments that can be restored. It changes nothing, and needs no cluster that serves.
func (r *Reconciler) ListBackups(ctx context.Context, opts ListOptions) (listed report.BackupList, err error) {
	err = r.onBackups(ctx, 0, func(ctx context.Context, v backupView) error {
		all, owner, err := catalogs(ctx, v.Archive, &v.obs.Observed)
		if err != nil {
			return err
		}
		var warnings []world.Problem
		listed = report.BackupList{Summary: r.summaryOf(v.obs, v.plan.View), Stores: []report.StoreList{}}
		for _, c := range all {
			spans, location := c.Spans(owner), c.Store.Locate("")
			if c.Err != nil {
				warnings = append(warnings, upkeep.Unreachable(location, store.Cause(c.Err)))
			} else if len(spans) > 0 || slices.ContainsFunc(v.Kept(), func(s store.Store) bool { return s.Locate("") == location }) {
				listed.Stores = append(listed.Stores, report.StoreList{Location: location, Spans: spansOf(spans, opts.Since)})
			}
			warnings = append(warnings, r.catalogWarnings(c, owner)...)
		}
		if len(opts.Prefixes) > 0 {
			var unread []world.Problem
			listed.Deletions, unread = findDeletions(ctx, v, all, owner, opts)
			warnings = append(warnings, unread...)
		}
		listed.Warnings = convert(warnings, problemOf)
		return context.Cause(ctx)
	})
	return listed, err
}

func (r *Reconciler) catalogWarnings(c archive.Catalog, owner *world.Identity) (warnings []world.Problem) {
	for _, fault := range c.Unusable {
		warnings = append(warnings, world.Problem{Code: world.SnapshotUnusable, Message: fault, Remedy: "Replace the damaged file with a sound copy, or delete the file."})
	}
	if end, err := c.Stranded(owner); err != nil {
		warnings = append(warnings, world.Problem{
			Code: world.BackupUnread, Message: fmt.Sprintf("the last writes, up to revision %d, cannot be restored: %v", end.Revision, err),
			Remedy: fmt.Sprintf("Put the missing files back in the store. A watcher takes a new snapshot by itself. To take a snapshot now, run %s.", world.Command("snapshot", r.target)),
		})
	}
	if others := len(c.Spans(nil)) - len(c.Spans(owner)); others > 0 {
		warnings = append(warnings, world.Problem{
			Code: world.BackupUnread, Message: c.Store.Locate("") + " also has backups of another cluster that had the same name, and those backups are not shown",
			Remedy: "If the other cluster was destroyed, nothing needs doing. Otherwise check that the files name the right store.",
		})
	}
	return warnings
}

func spansOf(spans []archive.Span, since time.Time) []report.Span {
	listed := []report.Span{}
	var before *archive.Point
	for _, s := range spans {
		from, to := s.From(), s.To()
		span := report.Span{ClusterID: s.Bases[0].Cluster.String(), From: from.At, To: to.At, FromRevision: from.Revision, ToRevision: to.Revision}
		for _, base := range s.Bases {
			span.Snapshots = append(span.Snapshots, base.Path)
		}
		switch {
		case before == nil:
		case before.Span.Bases[0].Cluster != s.Bases[0].Cluster:
			span.GapBefore = "the cluster was recovered, and a new history began"
		case s.Log != nil && s.Log == before.Span.Log && from.Revision <= before.Revision+1:
		case s.Log != nil && s.Log == before.Span.Log:
			span.GapBefore = fmt.Sprintf("revisions %d to %d cannot be restored: a piece of the change log is missing", before.Revision+1, from.Revision-1)
		case s.Log != nil && s.Log.Gap != "" && before.Span.Log != nil:
			span.GapBefore = s.Log.Gap
		// Between two snapshots without a change log, a gap goes without saying.
		case from.Revision > before.Revision+1 && (s.Log != nil || before.Span.Log != nil):
			span.GapBefore = fmt.Sprintf("no change log has the revisions from %d to %d", before.Revision+1, from.Revision-1)
		}
		if before = &to; !to.At.Before(since) {
			listed = append(listed, span)
		}
	}
	return listed
}

// findDeletions searches the change logs, and then what else etcd's own history has. It returns a warning for each part that it could not read.
func findDeletions(ctx context.Context, v backupView, all []archive.Catalog, owner *world.Identity, opts ListOptions) (*report.Deletions, []world.Problem) {
	bursts, found := restore.Bursts{Prefixes: opts.Prefixes, Since: opts.Since}, &report.Deletions{Prefixes: opts.Prefixes}
	var warnings []world.Problem
	unread := func(err error) {
		if err != nil && len(warnings) == 0 {
			warnings = append(warnings, world.Problem{Code: world.BackupUnread, Message: "some deletions may be missing from this list: " + err.Error(), Remedy: "Fix the cause, and run the command again."})
		}
	}
	spans, _ := archive.Spans(all, owner)
	progress := reminder(world.BackupRead, eventsTo(opts.Progress))
	for _, s := range spans {
		unread(bursts.SearchLog(ctx, v.Archive, s, progress))
	}
	if v.live != nil {
		var err error
		found.HistoryFrom, err = bursts.SearchHistory(ctx, *v.live)
		unread(err)
	}
	found.Bursts = convert(bursts.Largest(), func(b restore.Burst) report.Burst {
		return report.Burst{FirstRevision: b.First, LastRevision: b.Last, From: b.From, To: b.To, Keys: b.Keys, Example: b.Example}
	})
	found.Smaller, found.Incomplete = bursts.Smaller, len(warnings) > 0
	return found, warnings
}

// VerifyBackups makes a drill with each store: it restores the latest moment into an etcd that no client can reach, and compares that with the cluster.
// Of opts it uses Timeout and Progress. A drill that fails is a problem in the result, and no error.
func (r *Reconciler) VerifyBackups(ctx context.Context, opts RunOptions) (outcome report.DrillOutcome, err error) {
	err = r.onBackups(ctx, opts.Timeout, func(ctx context.Context, v backupView) error {
		outcome = report.DrillOutcome{Summary: r.summaryOf(v.obs, v.plan.View), Problems: []report.Problem{}, Warnings: []report.Problem{}}
		journal := r.journal("backup verify")
		for _, in := range v.Kept() {
			result, err := r.drill(ctx, v, in, journal.recording(opts.Progress))
			if err != nil {
				return err
			}
			if outcome.Drills = append(outcome.Drills, *drillOf(in.Locate(""), result)); result.Outcome != world.OutcomePassed {
				outcome.Problems = append(outcome.Problems, problemOf(upkeep.DrillProblem(in.Locate(""), result, r.target)))
			}
		}
		outcome.Warnings = append(outcome.Warnings, journal.warnings()...)
		return nil
	})
	return outcome, err
}

// drill makes and records one drill. It fails only if ctx ends, or the outcome cannot be recorded.
func (r *Reconciler) drill(ctx context.Context, v backupView, in store.Store, progress func(report.Record)) (world.Drill, error) {
	location := in.Locate("")
	t := beginTask(world.BackupVerify, "restore the latest backup in "+location+" on trial", progress)
	result := drill.Drill{Archive: v.Archive, Program: r.builtinEtcd, Owner: ownerOf(&v.obs.Observed, v.Name), Live: v.live, Progress: t.advance}.Run(ctx, in)
	if err := context.Cause(ctx); err != nil {
		t.end(err, "")
		return result, err
	}
	if result.Outcome == world.OutcomePassed {
		t.end(nil, result.Detail)
	} else {
		t.end(errors.New(result.Detail), "")
	}
	return result, v.RecordDrill(location, result)
}

func drillOf(location string, d world.Drill) *report.Drill {
	if d.Outcome == "" {
		return nil
	}
	return &report.Drill{Store: location, At: d.At, Outcome: string(d.Outcome), Revision: d.Revision, Compared: d.Compared, Detail: d.Detail}
}

// RestoreIssuerKey writes the key of etcd.tls.issuer back from the encrypted backups. It never replaces a file. Of opts it uses Progress.
func (r *Reconciler) RestoreIssuerKey(ctx context.Context, opts RunOptions) error {
	issuer := r.config.Client.Issuer
	if issuer == nil {
		return errors.New("the files have no etcd.tls.issuer, so there is no key to write back")
	}
	if _, err := os.Lstat(issuer.KeyFile); err == nil {
		return fmt.Errorf("%s exists, and is left as it is. To get the key from the backups, first move that file away", issuer.KeyFile)
	}
	key, location, err := r.archive().IssuerKey(ctx)
	if err != nil {
		return err
	}
	return r.writeIssuerKey(key, location, r.journal("backup issuer-key").recording(opts.Progress))
}

func (r *Reconciler) writeIssuerKey(key []byte, location string, progress func(report.Record)) error {
	path := r.config.Client.Issuer.KeyFile
	t := beginTask(world.BackupKey, fmt.Sprintf("write the issuer's key from %s to %s", location, path), progress)
	err := pki.Write([]world.File{{Path: path, Content: key, Secret: true}})
	t.end(err, "")
	return err
}
