package datadir

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// stagePrefix begins the name of each attempt's staging folders.
const stagePrefix = ".quorate-install-"

// Staging names the folders in which one install gathers its files, each on the file system where the files will stay.
//
// A member that has its log inside is installed by one rename. A separate log needs a second rename, which completes the
// install. Between the two, the member folder holds a mark file with the install's name, and the staged log still exists.
// Only both together prove that the member folder was left by an interrupted install and may be deleted.
type Staging struct {
	// Name is the name of the mark file. Data is the staging folder in the data dir, which holds "member".
	Name, Data string
	// LogRoot is the staging folder of a separate log, and Log is the log's folder inside it. LogTarget is the path that Log is renamed to.
	LogRoot, Log, LogTarget string
	// If the member folder has the mark of an interrupted install, Leftover is that mark's name and LeftoverLog is that install's staged log.
	Leftover, LeftoverLog string
}

// Member is the staged member folder.
func (s Staging) Member() string { return filepath.Join(s.Data, keptMember) }

// Path returns where a piece is staged.
func (s Staging) Path(p Piece) string {
	if p.InLog() && s.Log != "" {
		return filepath.Join(s.Log, filepath.Base(p.Name))
	}
	return filepath.Join(s.Member(), p.Name)
}

// Needs returns how many bytes go to the data dir, and how many to a separate log's folder.
func (s Staging) Needs(pieces []Piece) (data, log int64) {
	// etcd prepares the next segment as soon as it starts.
	log = 64_000_000
	for _, p := range pieces {
		if p.InLog() {
			log += p.Size
		} else {
			data += p.Size
		}
	}
	if s.Log == "" {
		return data + log, 0
	}
	return data, log
}

// installMark returns the name of the mark in the member folder, if it has one.
func (d Dir) installMark() string {
	// If the folder cannot be listed, the caller's other reads report that.
	entries, _ := d.files().List(d.member())
	if at := slices.IndexFunc(entries, func(e Entry) bool { return strings.HasPrefix(e.Name, stagePrefix) }); at >= 0 {
		return entries[at].Name
	}
	return ""
}

// Stage names the folders of a new install. It fails unless the data dir is empty, or has the mark of an interrupted install.
func (d Dir) Stage(disk world.Disk) (Staging, error) {
	s := Staging{Name: stagePrefix + rand.Text()}
	s.Data = filepath.Join(d.Data, s.Name)
	mark := d.installMark()
	interrupted := mark != "" && d.separateWAL() && disk.State == world.DiskCorrupt
	switch {
	case disk.State == world.DiskEmpty || interrupted:
	case disk.State == world.DiskNotMounted || disk.State == world.DiskUnreadable:
		return s, fmt.Errorf("it is %s: %s", disk.State, disk.Detail)
	default:
		return s, fmt.Errorf("the data dir is not empty but %s; first move etcd's files out of the data dir", disk.State)
	}
	if !d.separateWAL() {
		return s, nil
	}
	var err error
	if s.LogTarget, err = d.LogFolder(); err != nil {
		return s, err
	}
	s.LogRoot = s.LogTarget + s.Name
	s.Log = filepath.Join(s.LogRoot, filepath.Base(s.LogTarget))
	if interrupted {
		s.Leftover, s.LeftoverLog = mark, filepath.Join(s.LogTarget+mark, filepath.Base(s.LogTarget))
	}
	return s, nil
}

// Installable returns the pieces of <from>/member, which must be a member that etcd can start.
func Installable(from string) ([]Piece, error) {
	source := Dir{Data: from}
	pieces, err := source.Measure()
	if err != nil {
		return nil, err
	}
	if disk := source.Inspect(false); disk.State != world.DiskIntact {
		return nil, fmt.Errorf("%s is %s: %s; run the recovery again", from, disk.State, disk.Detail)
	}
	return pieces, nil
}

// copyStep is how many bytes the kernel copies between two reports of progress.
const copyStep = 8 << 20

// Copy stages a piece on this machine. The kernel copies the bytes, so they pass through nothing that a checksum would have to guard.
func Copy(p Piece, to string, tally *Tally) error {
	from, err := localfs.OpenRegular(p.Path)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// The disk writes one part while the next part is copied.
	var syncing errgroup.Group
	for done := int64(0); done < p.Size && err == nil; {
		var n int64
		if n, err = io.CopyN(file, from, min(copyStep, p.Size-done)); errors.Is(err, io.EOF) {
			err = fmt.Errorf("%s has become shorter while it was copied; run again", p.Path)
		}
		if done += n; err == nil && done%syncEvery == 0 {
			err = syncing.Wait()
			syncing.Go(file.Sync)
		}
		err = cmp.Or(err, tally.add(n))
	}
	if err = cmp.Or(err, syncing.Wait()); err == nil {
		err = file.Sync()
	}
	return localfs.IfFull(errs.Join(err, file.Close()))
}
