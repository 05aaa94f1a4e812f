package execute

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/backup/snapshot"
	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// salvaging is one attempt to make a database of a member's log. It only reads the members' own files.
type salvaging struct {
	Executor
	step    world.Step
	scratch string
}

func (s salvaging) copied() string { return filepath.Join(s.scratch, "copy") }
func (s salvaging) result() string { return filepath.Join(s.scratch, "db") }

func (s salvaging) run(ctx context.Context) error {
	if err := s.fetch(ctx, s.step.Host(), s.copied()); err != nil {
		return err
	}
	if err := needRoom(s.scratch, filepath.Join(s.copied(), "member", "snap", "db")); err != nil {
		return err
	}
	flat, base, err := s.replayOntoAnyBase(ctx)
	switch {
	case err != nil:
		return err
	case flat.V2 == world.V2Unknown && !s.step.Salvage().V2.MayLose:
		return fmt.Errorf("the member's raft snapshots and log are no longer enough to rebuild etcd's v2 store, which may have had keys; to go on without those keys, add --accept-loss %s", world.LossOfV2)
	case isSuspect(flat, s.step.Member):
		return keepSuspect(s.result(), s.step.Salvage().Work.Suspect(s.step.Member))
	}
	s.Conclude(findingOf(flat, base))
	return publish(s.result(), s.step.Salvage().Work.Database())
}

func (s salvaging) fetch(ctx context.Context, from *world.HostChange, to string) error {
	return s.onHost(ctx, from, func(session host.Session) error {
		if session.Inspect(ctx).Process.Running {
			return notYet("the etcd in " + from.HostSpec.Path(from.HostSpec.DataDir) + " runs again")
		}
		return session.Fetch(ctx, to, s.copying("copying the data to the management host"))
	})
}

// replayOntoAnyBase tries the member's own database, then no database, and then the step's bases. It names the base that it used, unless that
// is the member's own.
func (s salvaging) replayOntoAnyBase(ctx context.Context) (flat salvage.Flat, base string, err error) {
	own := salvage.Replay{Version: s.step.Salvage().Version}
	flat, ownErr := own.Flatten(ctx, s.copied(), s.result(), s.Advance)
	if !errors.Is(ownErr, salvage.ErrDamaged) {
		return flat, "", ownErr
	}
	if flat, err = s.replayOnto(ctx, ""); !errors.Is(err, salvage.ErrDamaged) {
		return flat, "an empty database", err
	}
	faults := []string{faultIn(ownErr), "from entry 1: " + faultIn(err)}
	for _, b := range s.step.Salvage().Bases {
		path, err := s.prepareBase(ctx, b)
		read := err == nil
		if read {
			flat, err = s.replayOnto(ctx, path)
		}
		// The alarm may have been raised after the base's member had stopped.
		if err == nil && b.Host != nil && slices.Contains(flat.Corrupt, b.Host.Holds.Member) {
			err = errors.New(suspectCause)
		}
		if err == nil || ctx.Err() != nil || IsNotYet(err) || errors.Is(err, host.ErrSuperseded) {
			return flat, b.Path, err
		}
		faults = append(faults, fmt.Sprintf("onto %s: %s", b.Path, faultIn(err)))
		if read && b.Host == nil {
			// The other snapshots are older, and reach no further.
			break
		}
	}
	return flat, "", errors.New(strings.Join(faults, "; "))
}

// faultIn leaves out the advice that ends the error for damaged data.
func faultIn(err error) string {
	return strings.TrimSuffix(err.Error(), "; "+salvage.ErrDamaged.Error())
}

// replayOnto uses no database if base is empty.
func (s salvaging) replayOnto(ctx context.Context, base string) (salvage.Flat, error) {
	if err := needRoom(s.scratch, base); err != nil {
		return salvage.Flat{}, err
	}
	replay := salvage.Replay{Base: base, FromFirstEntry: base == "", Version: s.step.Salvage().Version}
	flat, err := replay.Flatten(ctx, s.copied(), s.result(), s.Advance)
	if least := s.step.Salvage().Least; err == nil && flat.Revision < least {
		err = fmt.Errorf("the replay ends at revision %d, and the cluster was seen at %d, so some keys were never in this log; %w", flat.Revision, least, salvage.ErrDamaged)
	}
	return flat, err
}

// prepareBase returns the path of a database that has only committed entries of the log's cluster.
func (s salvaging) prepareBase(ctx context.Context, b world.Base) (string, error) {
	if b.Host == nil {
		work := s.step.Salvage().Work
		found, err := s.Archive.Fetch(ctx, b.Path, work, s.Advance)
		if err == nil && found.Cluster != s.step.Host().Holds.Cluster {
			err = fmt.Errorf("the file is a snapshot of cluster %s", found.Cluster)
		}
		return work.Plain(b.Path), err
	}
	copied, db := filepath.Join(s.scratch, "base"), filepath.Join(s.scratch, "base.db")
	if err := s.fetch(ctx, b.Host, copied); err != nil {
		return "", err
	}
	flat, err := salvage.Replay{OnlyCommitted: true, Version: s.step.Salvage().Version}.Flatten(ctx, copied, db, s.Advance)
	if errors.Is(err, salvage.ErrDamaged) {
		// Its log is broken too, and its database may still reach far enough.
		return db, errs.Join(os.Rename(filepath.Join(copied, "member", "snap", "db"), db), os.RemoveAll(copied))
	}
	if err == nil && isSuspect(flat, b.Host.Holds.Member) {
		err = errors.New(suspectCause)
	}
	return db, errs.Join(err, os.RemoveAll(copied))
}

func findingOf(flat salvage.Flat, base string) string {
	finding := fmt.Sprintf("revision %d", flat.Revision)
	if flat.Applied > 0 {
		finding += fmt.Sprintf(", after replaying %d of the log's entries", flat.Applied)
	}
	if flat.Uncommitted > 0 {
		finding += fmt.Sprintf("; %d of those entries may never have been committed", flat.Uncommitted)
	}
	if base != "" {
		finding += "; the member's own database could not be used, so the log was replayed onto " + base
	}
	if flat.Denied > 0 {
		finding += fmt.Sprintf("; transactions refused by access control: %d", flat.Denied)
	}
	if flat.V2 == world.V2Present {
		finding += "; it has v2 data"
	}
	if len(flat.Corrupt) > 0 {
		finding += "; a CORRUPT alarm stood against another member, and etcd can name the wrong one"
	}
	return finding
}

const suspectCause = "etcd had raised a CORRUPT alarm that names this member or no member, so this member's data may be wrong"

func isSuspect(flat salvage.Flat, member world.MemberID) bool {
	return slices.Contains(flat.Corrupt, member) || slices.Contains(flat.Corrupt, 0)
}

// keepSuspect fails a salvage whose data may be wrong. The new cluster would have no alarm, and no other
// data to disagree with. It may still be the best that is left, so it is kept as a file that a person can name.
func keepSuspect(flat, path string) error {
	err := snapshot.Seal(flat)
	if err == nil {
		err = publish(flat, path)
	}
	if err != nil {
		return fmt.Errorf("%s, and its copy could not be kept: %w", suspectCause, err)
	}
	return fmt.Errorf("%s; to use that data all the same, add --from-snapshot %s", suspectCause, world.ShellWord(path))
}
