package reconciler

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/ship"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// backupKeeper runs a ship.Keeper for as long as its watcher leads. A pause holds no backup.
type backupKeeper struct {
	feed *feed
	// running is nil while another watcher keeps the backups.
	running atomic.Pointer[ship.Keeper]
	// served is the last round in which the cluster served.
	served atomic.Pointer[posting]
	// newest is the folder's newest snapshot at the last round.
	newest   string
	stopping sync.WaitGroup
}

// follow is told of each round. It never waits.
func (b *backupKeeper) follow(p *posting) {
	round := p.watcher
	if round.Observation == nil || b.feed.dryRun {
		return
	}
	identity, k := round.Observation.Memory.Cluster, b.running.Load()
	if k != nil && (round.Led || identity == nil || identity.ID != k.Identity.ID || identity.UID != k.Identity.UID || !sameArchive(k.Archive, archive.Of(p.r.config, p.r.stateDir))) {
		b.stop()
		k = nil
	}
	if identity == nil || identity.UID == "" || round.Result.InDoubt || !round.Result.View.Quorum {
		return
	}
	b.served.Store(p)
	var newest string
	if snapshots := round.Result.View.Snapshots; len(snapshots) > 0 {
		newest = snapshots[0].Path
	}
	if k == nil && round.Leads {
		b.running.Store(ship.Start(ship.Options{
			Archive: archive.Of(p.r.config, p.r.stateDir), Identity: *identity, Look: b.look, Snapshot: b.snapshot, Drill: b.drill, Tell: b.tell,
		}))
	} else if k != nil && newest != b.newest {
		k.Wake()
	}
	b.newest = newest
}

func sameArchive(a, b archive.Archive) bool {
	a.Bucket, b.Bucket = nil, nil
	return reflect.DeepEqual(a, b)
}

func (b *backupKeeper) stop() {
	if k := b.running.Swap(nil); k != nil {
		b.stopping.Go(k.Stop)
	}
}

// close returns once the last changes are stored.
func (b *backupKeeper) close() {
	b.stop()
	b.stopping.Wait()
}

func (b *backupKeeper) view() (*Reconciler, backupView) {
	p := b.served.Load()
	// The planner has accepted this observation once already.
	v, _ := p.r.viewOf(p.watcher.Etcd, p.seen)
	return p.r, v
}

func (b *backupKeeper) look() ship.View {
	if _, v := b.view(); v.live != nil {
		return ship.View{Live: *v.live, Keep: v.request().Keep}
	}
	return ship.View{}
}

func (b *backupKeeper) snapshot(ctx context.Context, reason string) error {
	_, v := b.view()
	if now := b.feed.posted.Load().watcher.Result; v.live == nil || now.InDoubt {
		return errors.New("the members may belong to another cluster")
	}
	step := v.plan.Steps[0]
	step.Reason = fmt.Sprintf("%s, to %s", reason, v.Dir)
	_, err := takeSnapshot(ctx, v, step, b.feed.step)
	return err
}

func (b *backupKeeper) drill(ctx context.Context, in store.Store) {
	r, v := b.view()
	// A host that is meant to lack the identity would otherwise log a failure every day.
	if v.Keys().Encrypts() && !v.Keys().HasIdentity() {
		_ = v.RecordDrill(in.Locate(""), world.Drill{At: time.Now().UTC(), Outcome: world.OutcomeSkipped, Detail: "this host does not have the identity that decrypts the backups"})
		return
	}
	// The drill has reported its own outcome.
	_, _ = r.drill(ctx, v, in, b.feed.step)
}

func (b *backupKeeper) tell(e ship.Event) {
	now, result := time.Now(), report.Started
	switch {
	case e.Failed:
		result = report.Failed
	case e.Action == world.BackupUpload:
		result = report.Done
	}
	record := engine.RecordOf(world.Step{Action: e.Action}, now, now, result, e.Message)
	if record.Code = string(e.Code); e.Code != "" {
		record.Remedy = "See what " + world.Command("status", b.feed.first.target) + " reports."
	}
	b.feed.chronicle(record.Event)
}

// addTo adds the stores to the status of the round p.
func (b *backupKeeper) addTo(status *report.Status, p *posting) {
	if k := b.running.Load(); k != nil && p.seen != nil {
		p.r.addStores(status, k.States(), p.seen.ServedRevision(k.Identity.ID))
	}
}
