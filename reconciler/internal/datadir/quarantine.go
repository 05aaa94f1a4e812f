package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/quorate/quorate/reconciler/internal/host"
)

// The names under which data is kept in a quarantine folder.
const (
	keptMember  = "member"
	keptLog     = "wal"
	keptStaging = keptLog + stagingSuffix
)

func (d Dir) dataQuarantine() string { return filepath.Join(d.Data, "quarantine") }

// logQuarantine is beside the log's folder, because a join deletes all that is inside.
func logQuarantine(logFolder string) string { return logFolder + ".quarantine" }

// Quarantine moves member/ to <Data>/quarantine/<name>/member, and a separate
// log to <WAL>.quarantine/<name>/wal. A name that is taken gets a suffix.
// The caller sees to it that no etcd uses the files.
//
// The log goes last. Until then it says whose the site is, so that after a
// crash the same decision is reached again and a repeat moves the rest.
func (d Dir) Quarantine(name string) error { return d.quarantine(mover{changed: func() {}}, name) }

func (d Dir) quarantine(m mover, name string) error {
	if err := d.CheckName(name); err != nil {
		return err
	}
	moves, err := d.Moves()
	if err == nil {
		err = m.carryOut(moves, name)
	}
	if err != nil {
		return fmt.Errorf("cannot set %s aside: %w; nothing is lost, so mend that and run again", d.Data, err)
	}
	return nil
}

// CheckName fails unless things can be set aside under the name.
func (d Dir) CheckName(name string) error {
	if name == "." || !filepath.IsLocal(name) || name != filepath.Base(name) {
		return fmt.Errorf("cannot set %s aside as %q: that is not the name of a folder; choose one without slashes", d.Data, name)
	}
	return nil
}

// Move is one part of a quarantine: the folder From becomes <Root>/<name>/<As>.
type Move struct {
	From, Root, As string
	// Names are the entries to take if the folder itself cannot move, or if Stays is true.
	Names []string
	Stays bool
}

// Moves returns what a quarantine has to do, in order.
func (d Dir) Moves() ([]Move, error) {
	if _, err := d.files().Resolve(d.member()); err != nil {
		return nil, err
	}
	entries, err := d.files().List(d.member())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var moves []Move
	if names := ownNames(entries); len(names) > 0 {
		moves = append(moves, Move{From: d.member(), Root: d.dataQuarantine(), As: keptMember, Names: names})
	}
	if !d.separateWAL() {
		return moves, nil
	}
	logFolder, err := d.LogFolder()
	if err != nil {
		return nil, err
	}
	for _, part := range []struct{ from, to string }{{logFolder + stagingSuffix, keptStaging}, {logFolder, keptLog}} {
		log, err := d.listLog(part.from)
		if err != nil {
			return nil, err
		}
		// Even an empty staging folder has to go, as it makes the site half-initialised.
		if len(log.own()) == 0 && (!log.exists || part.to == keptLog || len(log.foreign) > 0) {
			continue
		}
		// The folder itself stays if it holds others' files, or if a link would dangle without it.
		stays := len(log.foreign) > 0 || part.to == keptLog && d.files().IsLink(filepath.Clean(d.WAL))
		moves = append(moves, Move{From: part.from, Root: logQuarantine(logFolder), As: part.to, Names: log.own(), Stays: stays})
	}
	return moves, nil
}

func (m mover) carryOut(moves []Move, name string) (err error) {
	var root, folder string
	for _, move := range moves {
		if move.Root != root {
			root = move.Root
			if folder, err = claim(root, name); err != nil {
				return err
			}
			m.changed()
		}
		transfer := m.move
		if move.Stays {
			transfer = m.moveByCopy
		}
		if err := transfer(move.From, filepath.Join(folder, move.As), move.Names); err != nil {
			return err
		}
	}
	return nil
}

// ownNames lists a member folder with the log last, and without what belongs to its file system.
func ownNames(entries []Entry) []string {
	var names, last []string
	for _, entry := range entries {
		switch name := entry.Name; name {
		case "lost+found":
		case "wal":
			last = append(last, name)
		default:
			names = append(names, name)
		}
	}
	return append(names, last...)
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// claim returns an empty folder in root, named name if that is free.
func claim(root, name string) (string, error) {
	if isLink(root) {
		return "", fmt.Errorf("%s is a link, which purge would not follow, and has to be a folder", root)
	}
	for n := 1; ; n++ {
		folder := filepath.Join(root, name)
		if n > 1 {
			folder = fmt.Sprintf("%s-%d", folder, n)
		}
		info, err := os.Lstat(folder)
		if errors.Is(err, fs.ErrNotExist) {
			return folder, host.MakeDir(folder)
		}
		if err != nil {
			return "", err
		}
		if !info.IsDir() {
			continue
		}
		// An empty one is left by a crash before the move.
		if entries, err := os.ReadDir(folder); err == nil && len(entries) == 0 {
			return folder, nil
		}
	}
}
