package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// attempts bounds how often a look is repeated because the files moved under it.
const attempts = 4

var errChanging = errors.New("the data dir's files keep changing")

// Inspect tells what the data dir holds. It writes nothing and takes no lock.
//
// If etcd is running, only the IDs are read, and the data is never called
// damaged: a log or a database in the middle of a write can look like anything.
func (d Dir) Inspect(running bool) world.Disk {
	disk, err := d.judge(running)
	for i := 1; i < attempts && (errors.Is(err, errChanging) || errors.Is(err, fs.ErrNotExist)); i++ {
		disk, err = d.judge(running)
	}
	var dangling *localfs.DanglingError
	switch {
	case errors.As(err, &dangling):
		disk = world.Disk{State: world.DiskNotMounted, Detail: dangling.Error()}
	case err != nil:
		disk = world.Disk{State: world.DiskUnreadable, Detail: fmt.Sprintf("cannot read %s: %v", d.Data, err)}
	}
	disk.Mount = d.mount()
	if d.WAL != "" {
		disk.WALMount = d.files().MountOf(d.WAL)
	}
	return disk
}

// mount returns the mount point of the data dir, or that of a volume further down, such as on member or member/wal.
// The deepest volume is enough, since it goes missing with any above it.
func (d Dir) mount() string {
	deepest := d.DB()
	if !d.separateWAL() {
		deepest, _ = d.LogFolder()
	}
	// What a link leads to is left out, since the link moves away with a quarantine.
	if data, err := d.files().Resolve(filepath.Clean(d.Data)); err == nil && deepest != "" {
		if mount := d.files().MountOf(deepest); strings.HasPrefix(mount, data+"/") {
			return mount
		}
	}
	return d.files().MountOf(d.Data)
}

// Startable is false if etcd, started in such a data dir, might delete files or build on files that
// are not its member's. Damage is no reason to refuse, because etcd finds the damage itself and exits.
func Startable(disk world.Disk) bool {
	return slices.Contains([]world.DiskState{world.DiskEmpty, world.DiskPartial, world.DiskIntact, world.DiskDamaged}, disk.State)
}

func (d Dir) judge(running bool) (world.Disk, error) {
	if _, err := d.files().Resolve(d.DB()); err != nil {
		return world.Disk{}, err
	}
	folder, err := d.LogFolder()
	if err != nil {
		return world.Disk{}, err
	}
	log, err := d.listLog(folder)
	if err != nil {
		return world.Disk{}, err
	}
	var disk world.Disk
	switch {
	case len(log.segments) == 0:
		return d.judgeWithoutLog(log, running)
	case running:
		if disk, err = d.identify(log.segments); disk.State == world.DiskDamaged {
			disk.State, disk.Detail = world.DiskIntact, ""
		}
	default:
		disk, err = d.verify(log.segments)
	}
	if err != nil || disk.Member == 0 || !d.separateWAL() {
		return disk, err
	}
	return d.unlessContested(disk)
}

// unlessContested returns disk, which describes a separate log, unless the data dir also holds the log of another
// member. The db may then belong to that other member, and must not be set aside with this member's data.
func (d Dir) unlessContested(disk world.Disk) (world.Disk, error) {
	inner, err := d.listLog(d.innerWAL())
	if err != nil || len(inner.segments) == 0 {
		return disk, err
	}
	rival, err := d.identify(inner.segments)
	if err != nil || rival.Member == disk.Member && rival.Cluster == disk.Cluster {
		return disk, err
	}
	return corrupt(fmt.Sprintf("%s has the log of member %s of cluster %s, but %s has another member's log; unset walDir, or move away the log that is not in use",
		d.WAL, disk.Member, disk.Cluster, inner.folder)), nil
}

func corrupt(detail string) world.Disk { return world.Disk{State: world.DiskCorrupt, Detail: detail} }

// identify reads the head of every segment.
func (d Dir) identify(segments []segment) (world.Disk, error) {
	var (
		owner   identity
		witness string
		badHead error
	)
	for _, s := range segments {
		id, err := d.readHead(s.path)
		switch {
		case isBadContent(err):
			badHead = err
		case errors.Is(err, fs.ErrNotExist) && s != segments[len(segments)-1]:
			// etcd has purged it since the listing.
		case err != nil:
			return world.Disk{}, err
		case witness == "":
			owner, witness = id, s.path
		case id != owner:
			return corrupt(fmt.Sprintf("%s belongs to member %s of cluster %s, but %s to member %s of cluster %s",
				witness, owner.member, owner.cluster, filepath.Base(s.path), id.member, id.cluster)), nil
		}
	}
	if witness == "" {
		return corrupt(badHead.Error()), nil
	}
	disk := world.Disk{State: world.DiskIntact, Member: owner.member, Cluster: owner.cluster}
	if badHead != nil {
		disk.State, disk.Detail = world.DiskDamaged, badHead.Error()
	}
	return disk, nil
}

// judgeWithoutLog decides whether a first start here would destroy or build on anything.
func (d Dir) judgeWithoutLog(log logListing, running bool) (world.Disk, error) {
	if d.installMark() != "" {
		return corrupt(fmt.Sprintf("a recovery put a new database in %s, but %s has no log; if the recovery was interrupted, run the recovery again", d.Data, log.folder)), nil
	}
	staging, err := d.listLog(log.folder + stagingSuffix)
	if err != nil {
		return world.Disk{}, err
	}
	db, err := readDatabase(d.files(), d.DB(), 0)
	if isBadContent(err) && running {
		// etcd is creating it.
		db, err = database{exists: true}, nil
	}
	var objection string
	switch {
	case isBadContent(err):
		objection = fmt.Sprintf("%v, and %s has no log to say which member the database belongs to", err, log.folder)
	case errors.Is(err, ErrNotFetched):
		objection = fmt.Sprintf("%s has been in use, and %s has no log to say which member the database belongs to; walDir may be unset or wrong, or its volume may not be mounted", d.DB(), log.folder)
	case err != nil:
		return world.Disk{}, err
	default:
		if objection, err = d.dataWithoutLog(log.folder, db); err != nil {
			return world.Disk{}, err
		}
	}
	for _, l := range []logListing{log, staging} {
		if objection == "" {
			objection = d.unfitForNewLog(l)
		}
	}
	if objection != "" {
		// A starting etcd writes its log before any key or snapshot, so a second listing shows it.
		if again, err := d.listLog(log.folder); err == nil && len(again.segments) > 0 {
			return world.Disk{}, errChanging
		}
		return corrupt(objection), nil
	}
	if hasDB, _ := d.has(d.DB()); hasDB || staging.exists || len(log.scratch) > 0 {
		return world.Disk{State: world.DiskPartial, Detail: fmt.Sprintf("a first start in %s got no further than creating empty files", d.Data)}, nil
	}
	return world.Disk{State: world.DiskEmpty}, nil
}

// dataWithoutLog describes the data that is here although logFolder has no log, if there is any.
func (d Dir) dataWithoutLog(logFolder string, db database) (string, error) {
	if d.separateWAL() {
		inner, err := d.listLog(d.innerWAL())
		if err != nil {
			return "", err
		}
		if len(inner.segments) > 0 {
			return fmt.Sprintf("the log is in %s, but walDir is %s, which has no log; unset walDir, or move the log there", inner.folder, d.WAL), nil
		}
	}
	noLog := fmt.Sprintf("but %s has no log; walDir may be unset or wrong, or its volume may not be mounted", logFolder)
	if db.hasKeys {
		return fmt.Sprintf("%s has keys, %s", d.DB(), noLog), nil
	}
	entries, err := d.files().List(d.snap())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	for _, entry := range entries {
		if name := entry.Name; strings.HasSuffix(name, ".snap") || strings.HasSuffix(name, ".snap.db") {
			return fmt.Sprintf("%s has snapshots, %s", d.snap(), noLog), nil
		}
	}
	return "", nil
}

// unfitForNewLog says why etcd must not create a log in the folder, or returns "". etcd creates a log by deleting the folder
// with all that is in it. The root of a volume would be emptied, lost+found included, and the start would then fail.
func (d Dir) unfitForNewLog(l logListing) string {
	switch {
	case !l.exists:
		return ""
	case d.files().MountOf(l.folder) == l.folder, len(l.foreign) == 1 && l.foreign[0] == "lost+found":
		return fmt.Sprintf("%s is the root of a volume, which etcd would empty and then fail to replace; set walDir to a folder inside that volume", l.folder)
	case len(l.foreign) == 0:
		return ""
	}
	what := fmt.Sprintf("%q", l.foreign[0])
	if len(l.foreign) > 1 {
		what += fmt.Sprintf(" and %d more", len(l.foreign)-1)
	}
	return fmt.Sprintf("%s holds files that are not etcd's (%s), which etcd would delete; move those files away, or set walDir to a folder of its own", l.folder, what)
}
