package execute

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func (x Executor) recover(ctx context.Context, step world.Step) error {
	switch step.Action { //nolint:exhaustive // Do has the others.
	case world.RecoverySalvage:
		return inScratch(step.Salvage().Work, func(scratch string) error { return salvaging{x, step, scratch}.run(ctx) })
	case world.RecoveryPrepare:
		return inScratch(step.Salvage().Work, func(scratch string) error { return x.prepare(ctx, step, scratch) })
	case world.SnapshotDismiss:
		return x.Archive.Dismiss(ctx, world.PayloadOf[world.Dismissal](step).Paths)
	case world.DataDirInstall:
		return x.onHost(ctx, step.Host(), func(s host.Session) error {
			// Marked first, so that no host ever has data without saying whose it is.
			if err := s.Mark(ctx, step.Host().Marker); err != nil {
				return err
			}
			return s.Install(ctx, step.Salvage().Work.Member(step.Cluster), x.copying("copying the data to its host"))
		})
	}
	return fmt.Errorf("%s is not a step on a member or a host", step.Action)
}

// prepareStarts puts nothing in force, so it can be repeated or cut short.
func (x Executor) prepareStarts(ctx context.Context, starts []world.HostChange) error {
	for _, start := range starts {
		x.tell("preparing the next start in " + start.HostSpec.Path(start.HostSpec.DataDir))
		if err := x.onHost(ctx, &start, func(s host.Session) error { return s.Prepare(ctx, launchNow(&start)) }); err != nil {
			return err
		}
	}
	return nil
}

// copying returns the function that reports the progress of one copy.
func (x Executor) copying(doing string) func(done, total int64) {
	transfer := world.Transfer{Doing: doing}
	return func(done, total int64) { x.Advance(transfer.Line(time.Now(), done, total)) }
}

// inScratch gives work an empty folder, and deletes it afterwards.
func inScratch(folder world.WorkFolder, work func(scratch string) error) error {
	scratch := folder.Scratch()
	if err := errs.Join(os.RemoveAll(scratch), localfs.MakeDir(scratch)); err != nil {
		return fmt.Errorf("cannot make the work folder: %w", err)
	}
	return errs.Join(work(scratch), os.RemoveAll(scratch))
}

func (x Executor) prepare(ctx context.Context, step world.Step, scratch string) error {
	s, want := step.Salvage(), step.Memory().Cluster.ID
	// This run has fetched the backup already, to verify it.
	source, floor := s.Work.Plain(s.Snapshot), s.Floor
	if s.Snapshot == "" {
		source = s.Work.Database()
		held, err := salvage.Describe(ctx, source, x.Advance)
		if err != nil {
			return err
		}
		if err := checkSalvaged(held, s); err != nil {
			return err
		}
		floor = max(floor, held.Revision)
	}
	if err := needRoom(scratch, source); err != nil {
		return err
	}
	dataDir := filepath.Join(scratch, "new")
	// The old cluster's memory, its lock and its watchers' keys are dropped, since they would be taken for those of the new cluster.
	restored, err := salvage.Restore(ctx, source, dataDir, salvage.Founding{
		Name: s.Name, PeerURLs: step.PeerURLs(), Token: s.Token, Revision: floor + s.Bump, Drop: []string{memory.Prefix}, DropV2: s.V2.Refused,
	}, x.Advance)
	if err != nil {
		return err
	}
	if restored.Cluster != want {
		return fmt.Errorf("the new cluster has the ID %s, where %s was planned", restored.Cluster, want)
	}
	if s.Quota != 0 && world.WithHeadroom(restored.Size) > s.Quota {
		return fmt.Errorf("the data takes %s without its history, and a quota of %s would leave no room for writes; set quota-backend-bytes in etcd.settings to well above %d",
			world.Bytes(restored.Size), world.Bytes(s.Quota), world.WithHeadroom(restored.Size))
	}
	if err := os.RemoveAll(s.Work.Member(want)); err != nil {
		return err
	}
	return publish(dataDir, s.Work.Member(want))
}

// checkSalvaged makes the checks that the planner makes of a snapshot. What a data dir holds is known only now.
func checkSalvaged(held salvage.Description, s *world.Salvage) error {
	// A cluster is at version 3.0 for its first seconds.
	if data, program := world.Minor(held.Version), world.Minor(s.Version); data != 0 && program != 0 && (program < data || program > data+1) {
		return fmt.Errorf("the data is that of etcd 3.%d, and the node's etcd is %s; give the node an etcd 3.%d until the cluster is recovered", data, s.Version, data)
	}
	if held.V2 == world.V2Present && s.V2.Refused && !s.V2.MayLose {
		return fmt.Errorf("the data has keys in etcd's v2 store, with which etcd 3.6 and later do not start; give every node an etcd 3.%d or, to go on without those keys, add --accept-loss %s",
			world.Minor(held.Version), world.LossOfV2)
	}
	return nil
}

func publish(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return localfs.Sync(filepath.Dir(to))
}

// needRoom fails unless the folder has room for another file like that one. A missing file is for its reader to report.
func needRoom(folder, like string) error {
	info, err := os.Stat(like)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return localfs.Room(folder, info.Size())
}
