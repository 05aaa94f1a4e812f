package host

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const formatVersion = 1

type storable interface {
	uint64 | world.HostMarker | world.MemberConfig | Launch | world.Control
}

// record is one file of a folder: {"formatVersion": 1, "<key>": <value>} in <key>.json.
type record[T storable] struct {
	key string
	// ifDeleted tells someone with a damaged file what deleting it costs.
	ifDeleted string
}

var (
	fenceRecord   = record[uint64]{"fence", "the count of changes then starts again"}
	markerRecord  = record[world.HostMarker]{"marker", "the host then no longer says which cluster it belonged to"}
	configRecord  = record[world.MemberConfig]{"config", "it is written again when etcd is next started"}
	launchRecord  = record[Launch]{"launch", "a running etcd then counts as started by hand"}
	controlRecord = record[world.Control]{"control", "a watcher that cannot reach etcd then misses a pause or a stop"}
)

func (r record[T]) path(f Folder) string { return f.path(r.key + ".json") }

// read returns nil if there is no such record.
func (r record[T]) read(f Folder, readFile func(path string) ([]byte, error)) (*T, error) {
	path := r.path(f)
	text, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read Quorate's records: %w; check that it is a file that this user may read", err)
	}
	damaged := func(cause error) error {
		return fmt.Errorf("%s is damaged: %w; restore it, or delete it (%s)", path, cause, r.ifDeleted)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, damaged(err)
	}
	var version int
	if err := json.Unmarshal(fields["formatVersion"], &version); err != nil || version < 1 {
		return nil, damaged(errors.New("it has no valid formatVersion"))
	}
	if version > formatVersion {
		return nil, fmt.Errorf("%s has format version %d, and this Quorate knows only %d; use the newer Quorate that wrote it", path, version, formatVersion)
	}
	var value *T
	if raw, ok := fields[r.key]; ok {
		if err := json.Unmarshal(raw, &value); err != nil {
			return nil, damaged(err)
		}
	}
	if value == nil {
		return nil, damaged(fmt.Errorf("it has no %q", r.key))
	}
	return value, nil
}

// write replaces the record, or removes it if value is nil, and returns once that is on disk.
func (r record[T]) write(f Folder, value *T) error {
	err := r.replace(f, value)
	if err == nil {
		err = Sync(string(f))
	}
	if err != nil {
		return fmt.Errorf("cannot update %s: %w; check that its file system is writable and has room", r.path(f), err)
	}
	return nil
}

func (r record[T]) replace(f Folder, value *T) error {
	if value == nil {
		if err := os.Remove(r.path(f)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	return renameio.WriteFile(r.path(f), r.encode(f, value).Content, 0o600, renameio.WithTempDir(string(f)))
}

// encode gives no content for a nil value.
func (r record[T]) encode(f Folder, value *T) world.File {
	file := world.File{Path: r.path(f)}
	if value != nil {
		// No storable type has anything that JSON cannot hold.
		body, _ := json.MarshalIndent(value, "  ", "  ")
		file.Content = fmt.Appendf(nil, "{\n  \"formatVersion\": %d,\n  %q: %s\n}\n", formatVersion, r.key, body)
	}
	return file
}

// FenceFile returns the record of a fence, for a writer on another host.
func (f Folder) FenceFile(fence uint64) world.File { return fenceRecord.encode(f, &fence) }

// MarkerFile returns the record of a marker. Without one it has no content, and is to be removed.
func (f Folder) MarkerFile(marker *world.HostMarker) world.File {
	return markerRecord.encode(f, marker)
}

// ConfigFile is the same for a configuration.
func (f Folder) ConfigFile(config *world.MemberConfig) world.File {
	return configRecord.encode(f, config)
}

// LaunchFile is the same for a Launch.
func (f Folder) LaunchFile(launch *Launch) world.File { return launchRecord.encode(f, launch) }

// ControlFile is the same for a pause or a stop.
func (f Folder) ControlFile(control *world.Control) world.File {
	return controlRecord.encode(f, control)
}
