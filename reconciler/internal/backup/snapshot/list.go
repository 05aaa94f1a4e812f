package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	formatVersion     = 1
	descriptionSuffix = ".json"
	// dismissedSuffix is a stored format. An empty file of a snapshot's name with this suffix says that destroy has ended its cluster.
	// The record is beside the snapshot because the store may be all that is left when the question comes up.
	dismissedSuffix = ".destroyed"
	// readers is how many descriptions are read at once.
	readers = 8
)

// description is the JSON file beside a snapshot. It is a stored format.
type description struct {
	versioned.Header
	// Sequence is one more than the highest in the folder. It orders the snapshots whatever the clock does.
	// In a bucket it is 0, since the snapshots there come from the folders of several management hosts.
	Sequence uint64          `json:"sequence"`
	TakenAt  time.Time       `json:"takenAt"`
	Name     string          `json:"cluster"`
	Cluster  world.ClusterID `json:"clusterID"`
	UID      string          `json:"uid,omitempty"`
	Member   world.MemberID  `json:"memberID"`
	Version  string          `json:"version"`
	Revision int64           `json:"revision"`
	// Size and SHA256 are of the plain snapshot. SHA256 is the checksum that it ends with.
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// PackedSize and PackedSHA256 are of the file, if that is compressed or encrypted.
	PackedSize   int64  `json:"packedSize,omitempty"`
	PackedSHA256 string `json:"packedSHA256,omitempty"`
	// Recipients are the public keys that the file is encrypted to.
	Recipients     []string `json:"recipients,omitempty"`
	AutoCompaction string   `json:"autoCompaction,omitempty"`
	// These are as in world.Snapshot. A description that lacks them is of a snapshot that was not compared.
	Verdict      world.Verdict    `json:"verdict,omitempty"`
	Finding      string           `json:"finding,omitempty"`
	Agreed       []world.MemberID `json:"agreed,omitempty"`
	Diverged     []world.MemberID `json:"diverged,omitempty"`
	BeforeChange bool             `json:"beforeChange,omitempty"`
	V2Data       world.V2Data     `json:"v2Data,omitempty"`
	AuthRevision uint64           `json:"authRevision,omitempty"`
}

func (d description) snapshot(path string) world.Snapshot {
	return world.Snapshot{
		Path: path, TakenAt: d.TakenAt, Cluster: d.Cluster, UID: d.UID, Version: d.Version, Revision: d.Revision, Size: d.Size, AuthRevision: d.AuthRevision,
		Verdict: d.Verdict, Finding: d.Finding, Agreed: d.Agreed, Diverged: d.Diverged, BeforeChange: d.BeforeChange, V2Data: d.V2Data, AutoCompaction: d.AutoCompaction,
	}
}

func (d description) encode() ([]byte, error) {
	data, err := json.MarshalIndent(d, "", "  ")
	return append(data, '\n'), err
}

func readDescription(ctx context.Context, in store.Store, file string) (description, error) {
	place := in.Locate(file + descriptionSuffix)
	data, err := store.ReadAll(ctx, in, file+descriptionSuffix)
	if err != nil {
		return description{}, err
	}
	d, err := versioned.Decode[description](place, data, formatVersion)
	if err == nil && (d.SHA256 == "" || d.Cluster == 0 || d.TakenAt.IsZero()) {
		return description{}, fmt.Errorf("%s is damaged: it lacks fields", place)
	}
	return d, err
}

// ownFile matches a snapshot's name, and what may follow: the suffix of its description or dismissal, or the host tag of an unfinished file.
var ownFile = regexp.MustCompile(`^((.+)-\d{8}T\d{6}Z-[a-z2-7]{6}\.db(?:\.zst(?:\.age)?)?)(\.json|\.destroyed|\.([0-9a-f]{8})\.partial)?$`)

// Entry is a snapshot in a store.
type Entry struct {
	world.Snapshot
	store store.Store
	file  string
	about description
}

func newEntry(in store.Store, file string, about description) Entry {
	return Entry{about.snapshot(in.Locate(file)), in, file, about}
}

// IsPackedFor reports whether the snapshot is encrypted to exactly the recipients of those keys.
func (e Entry) IsPackedFor(keys pack.Keys) bool {
	return slices.Equal(slices.Sorted(slices.Values(e.about.Recipients)), slices.Sorted(slices.Values(keys.Recipients)))
}

// Stem is the same for the copies of one snapshot in different stores.
func (e Entry) Stem() string { return e.file[:strings.LastIndex(e.file, ".db")] }

func newestFirst(a, b Entry) int {
	return cmp.Or(cmp.Compare(b.about.Sequence, a.about.Sequence), b.TakenAt.Compare(a.TakenAt), cmp.Compare(b.file, a.file))
}

// Listing is the snapshots that a store has under one cluster name. The store may hold anything else too.
type Listing struct {
	// Entries are sorted, the newest first.
	Entries []Entry
	// Unusable and Standing are as in world.Backups.
	Unusable, Standing []string

	partials []partial
	// described are the locations of the snapshots that have a description, whether or not they exist.
	described []string
}

// Read reads the descriptions, and of each snapshot only the size.
func Read(ctx context.Context, in store.Store, cluster string) (Listing, error) {
	var l Listing
	objects, err := in.List(ctx, cluster+"-", "")
	if err != nil {
		return l, err
	}
	var files []store.Object
	dismissed := map[string]bool{}
	for _, o := range objects {
		switch match := ownFile.FindStringSubmatch(o.Name); {
		case match == nil || match[2] != cluster:
		case match[3] == "":
			files = append(files, o)
		case match[3] == descriptionSuffix:
			l.described = append(l.described, in.Locate(match[1]))
		case match[3] == dismissedSuffix:
			dismissed[match[1]] = true
		default:
			l.partials = append(l.partials, partial{path: in.Locate(o.Name), host: match[4], final: in.Locate(match[1])})
		}
	}
	descriptions, faults := make([]description, len(files)), make([]error, len(files))
	var reading errgroup.Group
	reading.SetLimit(readers)
	for i, o := range files {
		reading.Go(func() error {
			if descriptions[i], faults[i] = describe(ctx, in, o); store.Failed(faults[i]) && !errors.Is(faults[i], fs.ErrPermission) {
				return faults[i]
			}
			return nil
		})
	}
	if err := reading.Wait(); err != nil {
		return Listing{}, err
	}
	for i, o := range files {
		switch {
		case errors.Is(faults[i], errDeleted):
			continue
		case faults[i] != nil:
			l.Unusable = append(l.Unusable, faults[i].Error())
		default:
			l.Entries = append(l.Entries, newEntry(in, o.Name, descriptions[i]))
		}
		if !dismissed[o.Name] {
			l.Standing = append(l.Standing, in.Locate(o.Name))
		}
	}
	slices.SortFunc(l.Entries, newestFirst)
	return l, nil
}

var errDeleted = errors.New("the snapshot was deleted after it was listed")

func describe(ctx context.Context, in store.Store, o store.Object) (description, error) {
	d, err := readDescription(ctx, in, o.Name)
	if errors.Is(err, fs.ErrNotExist) {
		// Retention deletes a snapshot before its description. So if the snapshot still exists, retention is not why the description is missing.
		if still, err := in.List(ctx, o.Name, ""); err == nil && !slices.Contains(still, o) {
			return d, errDeleted
		}
	}
	if size := cmp.Or(d.PackedSize, d.Size); err == nil && o.Size != size {
		err = fmt.Errorf("%s is damaged: it has %d bytes, and should have %d", in.Locate(o.Name), o.Size, size)
	}
	return d, err
}

// Snapshots returns what the entries describe.
func (l Listing) Snapshots() (all []world.Snapshot) {
	for _, e := range l.Entries {
		all = append(all, e.Snapshot)
	}
	return all
}

// Dismiss records that the cluster of those snapshots was destroyed. It passes over the locations that are not in the store. The snapshots stay as they are.
func Dismiss(ctx context.Context, in store.Store, locations []string) error {
	for _, location := range locations {
		if file := filepath.Base(location); in.Locate(file) == location {
			if err := store.PutBytes(ctx, in, file+dismissedSuffix, nil); err != nil {
				return err
			}
		}
	}
	return nil
}
