// Package datadir tells what an etcd data dir holds, sets it aside, and deletes what was set aside.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/quorate/quorate/reconciler/internal/host"
)

// Dir is where one member keeps its data. Its paths are absolute.
type Dir struct {
	Data string
	// WAL is empty when the log is kept in Data.
	WAL string
	// On has the files of a Dir on another host, which can only be judged. Nil means this host.
	On Files
}

func (d Dir) member() string   { return filepath.Join(d.Data, "member") }
func (d Dir) snap() string     { return filepath.Join(d.member(), "snap") }
func (d Dir) innerWAL() string { return filepath.Join(d.member(), "wal") }

func (d Dir) separateWAL() bool { return d.WAL != "" && filepath.Clean(d.WAL) != d.innerWAL() }

// SeparateWAL returns the folder of the log as it is configured, or "" if that is in the data dir.
func (d Dir) SeparateWAL() string {
	if !d.separateWAL() {
		return ""
	}
	return filepath.Clean(d.WAL)
}

// DB returns the path of the database, which a running etcd keeps locked.
func (d Dir) DB() string { return filepath.Join(d.snap(), "db") }

// LogFolder returns the folder of the log, with links followed. etcd creates a
// log by replacing that folder, so given a link it would replace the link.
func (d Dir) LogFolder() (string, error) {
	path := d.innerWAL()
	if d.separateWAL() {
		path = filepath.Clean(d.WAL)
	}
	resolved, err := d.files().Resolve(path)
	var dangling *host.DanglingError
	if errors.As(err, &dangling) && dangling.Link == path {
		// Halfway through that replacement, only the new folder exists.
		for _, folder := range []string{dangling.Target + stagingSuffix, dangling.Target} {
			if _, err := d.files().List(folder); err == nil {
				return dangling.Target, nil
			}
		}
	}
	return resolved, err
}

// NewestSegment returns the path of the log file that a running etcd keeps locked, or "" if there is none.
func (d Dir) NewestSegment() (string, error) {
	paths, err := d.Segments()
	if len(paths) == 0 {
		return "", err
	}
	return paths[len(paths)-1], nil
}

// Segments returns the paths of the log's files, oldest first.
func (d Dir) Segments() ([]string, error) {
	folder, err := d.LogFolder()
	if err != nil {
		return nil, err
	}
	log, err := d.listLog(folder)
	var paths []string
	for _, s := range log.segments {
		paths = append(paths, s.path)
	}
	return paths, err
}

// stagingSuffix marks the folder in which etcd prepares a new log.
const stagingSuffix = ".tmp"

var (
	segmentName = regexp.MustCompile(`^([0-9a-f]{16})-([0-9a-f]{16})\.wal$`)
	// Besides segments, etcd keeps the next one ready, a copy of any that it repaired, and for an instant a test of the folder.
	scratchName = regexp.MustCompile(`^(\.touch|[01]\.tmp|[0-9a-f]{16}-[0-9a-f]{16}\.wal\.broken)$`)
)

// segment is one file of the log.
type segment struct {
	path            string
	sequence, first uint64
}

// logListing sorts the entries of a log's folder by whose they are.
type logListing struct {
	folder string
	exists bool
	// segments are in order, oldest first.
	segments []segment
	// scratch and foreign are names: of etcd's other files, and of everything else.
	scratch, foreign []string
}

func (d Dir) listLog(folder string) (logListing, error) {
	log := logListing{folder: folder}
	entries, err := d.files().List(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return log, nil
	}
	if err != nil {
		return log, err
	}
	log.exists = true
	for _, entry := range entries {
		name := entry.Name
		switch parts := segmentName.FindStringSubmatch(name); {
		case parts != nil:
			// Sixteen hexadecimal digits always parse.
			sequence, _ := strconv.ParseUint(parts[1], 16, 64)
			first, _ := strconv.ParseUint(parts[2], 16, 64)
			log.segments = append(log.segments, segment{filepath.Join(folder, name), sequence, first})
		case scratchName.MatchString(name):
			log.scratch = append(log.scratch, name)
		default:
			log.foreign = append(log.foreign, name)
		}
	}
	return log, nil
}

// own returns the names of etcd's files, the newest segment last.
func (l logListing) own() []string {
	names := append([]string(nil), l.scratch...)
	for _, s := range l.segments {
		names = append(names, filepath.Base(s.path))
	}
	return names
}

// contentError says that a file was read and is not what etcd wrote. Any other
// error says only that it could not be read, which justifies nothing.
type contentError struct{ detail string }

func (e *contentError) Error() string { return e.detail }

func badContent(path, problem string) error {
	return &contentError{fmt.Sprintf("%s %s", path, problem)}
}

func isBadContent(err error) bool {
	var content *contentError
	return errors.As(err, &content)
}
