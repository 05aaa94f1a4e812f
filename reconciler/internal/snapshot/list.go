package snapshot

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/document"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	formatVersion     = 1
	descriptionSuffix = ".json"
)

// description is a stored format.
type description struct {
	FormatVersion int `json:"formatVersion"`
	// Sequence is one more than the highest in the folder. It orders the snapshots whatever the clock does.
	Sequence uint64          `json:"sequence"`
	TakenAt  time.Time       `json:"takenAt"`
	Name     string          `json:"cluster"`
	Cluster  world.ClusterID `json:"clusterID"`
	UID      string          `json:"uid,omitempty"`
	Member   world.MemberID  `json:"memberID"`
	Version  string          `json:"version"`
	Revision int64           `json:"revision"`
	Size     int64           `json:"size"`
	// SHA256 is the checksum that the file ends with.
	SHA256 string `json:"sha256"`
}

func (d description) snapshot(path string) world.Snapshot {
	return world.Snapshot{Path: path, TakenAt: d.TakenAt, Cluster: d.Cluster, UID: d.UID, Version: d.Version, Revision: d.Revision, Size: d.Size}
}

func readDescription(snapshotPath string) (description, error) {
	var d description
	path := snapshotPath + descriptionSuffix
	if err := readVersioned(path, &d); err != nil {
		return description{}, err
	}
	if d.SHA256 == "" || d.Cluster == 0 || d.TakenAt.IsZero() {
		return description{}, fmt.Errorf("%s is damaged: it lacks fields", path)
	}
	return d, nil
}

// readVersioned judges the version first, since a newer format may not decode at all.
func readVersioned[T description | defragRecords](path string, into *T) error {
	data, err := document.ReadFile(path)
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", path, err)
	}
	var header struct {
		FormatVersion int `json:"formatVersion"`
	}
	switch err = json.Unmarshal(data, &header); {
	case err != nil:
	case header.FormatVersion > formatVersion:
		return fmt.Errorf("%s has format version %d, and this release reads up to %d: %w", path, header.FormatVersion, formatVersion, document.ErrNewer)
	case header.FormatVersion < 1:
		err = errors.New("it has no formatVersion")
	default:
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// Folder is the snapshots that were taken under one cluster name. The directory may hold anything else too.
//
// It needs no lock: any number of runs, on any hosts, may list it and save to it at once.
type Folder struct {
	Dir, Name string
}

// ownFile matches a snapshot's name, and what may follow: its description's suffix, or the host tag of an unfinished file.
var ownFile = regexp.MustCompile(`^((.+)-\d{8}T\d{6}Z-[a-z2-7]{6}\.db)(\.json|\.([0-9a-f]{8})\.partial)?$`)

// entry is a snapshot with its description.
type entry struct {
	description
	path string
}

func newestFirst(a, b entry) int {
	return cmp.Or(cmp.Compare(b.Sequence, a.Sequence), b.TakenAt.Compare(a.TakenAt), cmp.Compare(b.path, a.path))
}

// partial is a file that a run is writing, or was when it was killed.
type partial struct {
	path, host string
	// final is what it would be renamed to.
	final string
}

type contents struct {
	whole    []entry
	unusable []string
	partials []partial
	// described are the snapshots that have a description, whether or not they exist.
	described []string
}

func (f Folder) read() (contents, error) {
	var c contents
	files, err := os.ReadDir(f.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return c, document.Cause(err)
	}
	for _, file := range files {
		match := ownFile.FindStringSubmatch(file.Name())
		if match == nil || match[2] != f.Name {
			continue
		}
		switch path := filepath.Join(f.Dir, match[1]); match[3] {
		case "":
			c.add(path)
		case descriptionSuffix:
			c.described = append(c.described, path)
		default:
			c.partials = append(c.partials, partial{path: path + match[3], host: match[4], final: path})
		}
	}
	slices.SortFunc(c.whole, newestFirst)
	return c, nil
}

func (c *contents) add(path string) {
	d, err := readDescription(path)
	// Retention deletes the snapshot first, so one that is still here has not lost its description to that.
	info, statErr := os.Stat(path)
	switch {
	case errors.Is(statErr, fs.ErrNotExist):
	case err != nil || statErr != nil:
		c.unusable = append(c.unusable, cmp.Or(err, statErr).Error())
	case info.Size() != d.Size:
		c.unusable = append(c.unusable, fmt.Sprintf("%s is damaged: it has %d bytes, and had %d", path, info.Size(), d.Size))
	default:
		c.whole = append(c.whole, entry{d, path})
	}
}

// List reads the descriptions, and of each snapshot only the size. A directory that does not exist is empty.
func (f Folder) List() world.Backups {
	c, err := f.read()
	if err != nil {
		return world.Backups{Dir: f.Dir, Unknown: err.Error()}
	}
	backups := world.Backups{Dir: f.Dir, Unusable: c.unusable, Writing: slices.ContainsFunc(c.partials, partial.inUse)}
	for _, e := range c.whole {
		backups.Snapshots = append(backups.Snapshots, e.snapshot(e.path))
	}
	return backups
}
