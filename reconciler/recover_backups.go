package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/changelog"
	"github.com/quorate/quorate/reconciler/internal/backup/salvage"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/planner/recovery"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// recoverySources is what a recovery reads from the backups. It lists the stores once, since the bucket may be slow and a recovery observes many times a second.
type recoverySources struct {
	r        *Reconciler
	archive  archive.Archive
	req      *recovery.Request
	at       *Moment
	progress func(report.Record)

	// catalogs is nil until the stores have been listed.
	catalogs []archive.Catalog
	// sound are the last points before the damage in each change log that could not be read to its end.
	sound []world.Snapshot
	// key is the issuer's key, from keyAt, while the management host lacks it. keyFault is why the backups did not give it.
	key      []byte
	keyAt    string
	keyFault error
}

// addTo adds the bucket and the change logs to the observation. At its first call it settles which backup --at names.
func (s *recoverySources) addTo(ctx context.Context, obs *world.Observed) error {
	if s.catalogs == nil {
		if err := s.list(ctx, obs); err != nil {
			return err
		}
	}
	if obs.Backups != nil && !s.req.Regrowing {
		for _, c := range s.catalogs {
			for location, fault := range c.AddTo(obs.Backups) {
				s.req.Verified[location] = recovery.Verified{Fault: fault}
			}
		}
	}
	s.addSound(obs)
	obs.Certificates.IssuerKeyMissing = obs.Certificates.IssuerKeyMissing && s.key == nil
	return nil
}

func (s *recoverySources) addSound(obs *world.Observed) {
	for _, point := range s.sound {
		if b := obs.Backups; b != nil && !slices.ContainsFunc(b.Snapshots, func(listed world.Snapshot) bool { return listed.Path == point.Path }) {
			archive.Insert(b, []world.Snapshot{point})
		}
	}
}

func (s *recoverySources) list(ctx context.Context, obs *world.Observed) error {
	all, owner, err := catalogs(ctx, s.archive, obs)
	if s.catalogs = all; obs.Certificates.IssuerKeyMissing {
		s.key, s.keyAt, s.keyFault = s.archive.IssuerKey(ctx)
	}
	if s.at == nil {
		return nil
	}
	var points []archive.Point
	if err == nil {
		points, err = s.archive.Find(ctx, all, owner, world.Moment(*s.at), obs.ServedRevision(cmp.Or(owner, &world.Identity{}).ID))
	}
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	// If no store has the moment whole, the plan says what is wrong with the first.
	s.req.Snapshot = points[0].Location()
	for _, p := range points {
		if s.verify(ctx, p.Location()); s.req.Verified[p.Location()].Fault == "" {
			s.req.Snapshot = p.Location()
			break
		}
	}
	return nil
}

// verify reads a backup whole, makes the checks that a restore would, and finds what the planner must know before it stops a member.
func (s *recoverySources) verify(ctx context.Context, location string) {
	work, tell := world.WorkFolderOf(s.r.stateDir), reminder(world.SnapshotVerify, s.progress)
	found, err := s.archive.Fetch(ctx, location, work, tell)
	var held salvage.Description
	if err == nil {
		held, err = salvage.Describe(ctx, work.Plain(location), tell)
	}
	var client *etcd.Client
	if err == nil {
		client, err = etcd.NewClient(s.r.config.Client, s.r.stateDir)
	}
	if _, broken := errors.AsType[*changelog.BreakError](err); broken {
		s.sound = append(s.sound, found)
	}
	if err != nil {
		s.req.Verified[location] = recovery.Verified{Fault: err.Error()}
		return
	}
	// The database of a replayed moment still has the raft entry of its snapshot.
	if log, _ := world.SplitLogMoment(location); log != "" {
		held.Index = found.Index
	}
	found.Path = location
	s.req.Verified[location] = recovery.Verified{
		Snapshot: found, Index: held.Index, RestoredSize: held.RestoredSize, CarriesV2: held.V2 == world.V2Present,
		RefusesLogin: held.NeedsLogin() && !client.LoginPasses(held.Admits), Users: held.Users(),
	}
}

// keyWarnings says what becomes of a missing key of the issuer.
func (s *recoverySources) keyWarnings() []world.Problem {
	switch {
	case s.key != nil:
		return []world.Problem{{
			Code: world.IssuerKeyMissing, Message: fmt.Sprintf("the issuer's key %s does not exist, and the recovery first writes the key back from %s", s.archive.Issuer.KeyFile, s.keyAt),
			Remedy: "Keep the key file out of git.",
		}}
	case s.keyFault != nil:
		return []world.Problem{{Code: world.IssuerKeyMissing, Message: "the issuer's key cannot be restored from the backups: " + s.keyFault.Error(), Remedy: "Fix the cause, or put the key back yourself."}}
	}
	return nil
}

// writeKey follows a person's consent to the plan.
func (s *recoverySources) writeKey(progress func(report.Record)) error {
	key := s.key
	if s.key = nil; key == nil {
		return nil
	}
	return s.r.writeIssuerKey(key, s.keyAt, progress)
}
