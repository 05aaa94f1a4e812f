package execute

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/salvage"
	"github.com/quorate/quorate/reconciler/internal/site"
	"github.com/quorate/quorate/reconciler/internal/snapshot"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func (x Executor) recover(ctx context.Context, step world.Step) error {
	switch step.Action { //nolint:exhaustive // Do has the others.
	case world.RecoverySalvage:
		return inScratch(step.Salvage.Work, func(scratch string) error { return x.salvage(ctx, step, scratch) })
	case world.RecoveryPrepare:
		return inScratch(step.Salvage.Work, func(scratch string) error { return x.prepare(ctx, step, scratch) })
	case world.DataDirInstall:
		return x.onHost(ctx, step.Host, func(s site.Session) error {
			// Marked first, so that no host ever has data without saying whose it is.
			if err := s.Mark(ctx, step.Host.Marker); err != nil {
				return err
			}
			return s.Install(ctx, step.Salvage.Work.Member(step.Cluster), x.copying)
		})
	}
	return fmt.Errorf("%s is not a step on a member or a host", step.Action)
}

func (x Executor) copying(done, total int64) {
	x.Advance(fmt.Sprintf("copied %s of %s", world.Bytes(done), world.Bytes(total)))
}

// inScratch gives work an empty folder, and deletes it afterwards.
func inScratch(folder world.WorkFolder, work func(scratch string) error) error {
	scratch := folder.Scratch()
	if err := errors.Join(os.RemoveAll(scratch), host.MakeDir(scratch)); err != nil {
		return fmt.Errorf("cannot make the work folder: %w", err)
	}
	return errors.Join(work(scratch), os.RemoveAll(scratch))
}

// salvage only reads the member's own files.
func (x Executor) salvage(ctx context.Context, step world.Step, scratch string) error {
	copied := filepath.Join(scratch, "copy")
	if err := x.onHost(ctx, step.Host, func(s site.Session) error {
		if s.Inspect(ctx).Process.Running {
			return notYet("its etcd runs again")
		}
		return s.Fetch(ctx, copied, x.copying)
	}); err != nil {
		return err
	}
	if err := needRoom(scratch, filepath.Join(copied, "member", "snap", "db")); err != nil {
		return err
	}
	flat := filepath.Join(scratch, "db")
	replay, err := salvage.Flatten(ctx, copied, flat, x.Advance)
	if err != nil {
		return err
	}
	if slices.Contains(replay.Corrupt, step.Member) || slices.Contains(replay.Corrupt, 0) {
		return keepSuspect(flat, step.Salvage.Work.Suspect(step.Member))
	}
	finding := fmt.Sprintf("revision %d; entries replayed from the log: %d, of which not known to be committed: %d", replay.Revision, replay.Applied, replay.Uncommitted)
	if replay.Denied > 0 {
		finding += fmt.Sprintf("; transactions refused by access control, which an older etcd may have carried out: %d", replay.Denied)
	}
	if len(replay.Corrupt) > 0 {
		finding += "; a CORRUPT alarm stood against another member, and etcd can name the wrong one"
	}
	x.Conclude(finding)
	return publish(flat, step.Salvage.Work.Database())
}

// keepSuspect fails a salvage whose data may be wrong. The new cluster would have no alarm, and no other
// data to disagree with. It may still be the best that is left, so it is kept as a file that a person can name.
func keepSuspect(flat, path string) error {
	const cause = "etcd had raised a CORRUPT alarm that names this member or none, so its data may be wrong"
	err := snapshot.Seal(flat)
	if err == nil {
		err = publish(flat, path)
	}
	if err != nil {
		return fmt.Errorf("%s, and its copy could not be kept: %w", cause, err)
	}
	return fmt.Errorf("%s; to use it all the same, add --from-snapshot %s", cause, world.ShellWord(path))
}

func (x Executor) prepare(ctx context.Context, step world.Step, scratch string) error {
	s, want := step.Salvage, step.Memory.Cluster.ID
	source, floor := s.Snapshot, s.Floor
	if source == "" {
		source = s.Work.Database()
		held, err := salvage.Describe(ctx, source, x.Advance)
		if err != nil {
			return err
		}
		floor = max(floor, held.Revision)
	}
	if err := needRoom(scratch, source); err != nil {
		return err
	}
	dataDir := filepath.Join(scratch, "new")
	// The old cluster's memory, its lock and its watchers' keys would all be taken for the new one's.
	restored, err := salvage.Restore(ctx, source, dataDir, salvage.Founding{
		Name: s.Name, PeerURLs: step.PeerURLs, Token: s.Token, Revision: floor + s.Bump, Drop: []string{memory.Prefix},
	}, x.Advance)
	if err != nil {
		return err
	}
	if restored.Cluster != want {
		return fmt.Errorf("the new cluster has the ID %s, where %s was planned", restored.Cluster, want)
	}
	if err := os.RemoveAll(s.Work.Member(want)); err != nil {
		return err
	}
	return publish(dataDir, s.Work.Member(want))
}

func publish(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return host.Sync(filepath.Dir(to))
}

// needRoom fails unless the folder has room for another file like that one. A missing file is for its reader to report.
func needRoom(folder, like string) error {
	info, err := os.Stat(like)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return host.Room(folder, info.Size())
}
