package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
)

// The names under which data is kept in a quarantine folder.
const (
	keptMember  = "member"
	keptLog     = "wal"
	keptStaging = keptLog + stagingSuffix
	// unfinishedSuffix marks a copy that is not complete, and whose original is therefore untouched.
	unfinishedSuffix = ".unfinished"
)

const quarantineSuffix = ".quarantine"

// Quarantine returns the folder in which data is set aside. That is beside the data dir, because `kubeadm join` refuses a data dir that is not
// empty, and `kubeadm reset` empties it. If the data dir is a link, the folder is beside the link's target, where a rename can reach it.
func (d Dir) Quarantine() string {
	data := filepath.Clean(d.Data)
	if d.files().IsLink(data) {
		if target, err := d.files().Resolve(data); err == nil {
			data = target
		}
	}
	return data + quarantineSuffix
}

// LogQuarantine returns the folder in which a separate log is set aside. That is beside the log's folder, because etcd deletes all that is
// inside that folder when it creates a log. A log inside the data dir shares the quarantine of the data.
func (d Dir) LogQuarantine(logFolder string) string {
	if data, err := d.files().Resolve(filepath.Clean(d.Data)); err == nil && strings.HasPrefix(logFolder, data+"/") {
		return d.Quarantine()
	}
	return logFolder + quarantineSuffix
}

// CheckName fails unless things can be set aside under the name.
func (d Dir) CheckName(name string) error {
	if name == "." || !filepath.IsLocal(name) || name != filepath.Base(name) {
		return fmt.Errorf("cannot set %s aside as %q: that is not the name of a folder; choose a name without slashes", d.Data, name)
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

// Moves returns what a quarantine has to do, in order. It moves member/ to <Data>.quarantine/<name>/member,
// and a separate log to <WAL>.quarantine/<name>/wal.
//
// The log goes last. Until then the log says whose the data is, so that after a
// crash the same decision is reached again and a second quarantine moves the rest.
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
		moves = append(moves, Move{From: d.member(), Root: d.Quarantine(), As: keptMember, Names: names})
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
		// Even an empty staging folder is moved, because it makes the data dir count as half-initialised.
		if len(log.own()) == 0 && (!log.exists || part.to == keptLog || len(log.foreign) > 0) {
			continue
		}
		// The folder itself stays if it holds others' files, or if a link would dangle without it.
		stays := len(log.foreign) > 0 || part.to == keptLog && d.files().IsLink(filepath.Clean(d.WAL))
		moves = append(moves, Move{From: part.from, Root: d.LogQuarantine(logFolder), As: part.to, Names: log.own(), Stays: stays})
	}
	return moves, nil
}

// ownNames lists a member folder without lost+found. The log comes last, so that it is deleted last.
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

// Quarantined returns the sorted paths of the readable folders that a quarantine has filled. It
// leaves out anything else that someone has put beside them, which Quorate must not delete.
func (d Dir) Quarantined() []string {
	var paths []string
	for _, root := range d.quarantineRoots() {
		if d.files().IsLink(root) {
			continue
		}
		entries, _ := d.files().List(root)
		for _, entry := range entries {
			if path := filepath.Join(root, entry.Name); entry.Folder && d.holdsKeptData(path) {
				paths = append(paths, path)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// quarantineRoots also has the folder inside the data dir that earlier releases used, and the folder from before the data dir became a link.
func (d Dir) quarantineRoots() []string {
	roots := []string{filepath.Join(d.Data, "quarantine"), filepath.Clean(d.Data) + quarantineSuffix, d.Quarantine()}
	if d.separateWAL() {
		if folder, err := d.LogFolder(); err == nil {
			roots = append(roots, folder+quarantineSuffix)
		}
	}
	return roots
}

// holdsKeptData reports whether a folder holds quarantined data. It is also true
// of an empty folder, which an interrupted move or purge leaves.
func (d Dir) holdsKeptData(folder string) bool {
	entries, err := d.files().List(folder)
	return err == nil && (len(entries) == 0 || slices.ContainsFunc(entries, func(entry Entry) bool {
		name := strings.TrimSuffix(entry.Name, unfinishedSuffix)
		return name == keptMember || name == keptLog || name == keptStaging
	}))
}

// KeptIn returns the data that a folder of Quarantined holds, as an etcd would be given it.
func (d Dir) KeptIn(folder string) Dir {
	kept := Dir{Data: folder}
	if hasLog, _ := d.has(filepath.Join(folder, keptLog)); hasLog {
		kept.WAL = filepath.Join(folder, keptLog)
	}
	return kept
}
