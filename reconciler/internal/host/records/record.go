package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// FormatVersion is the version of every JSON record.
const FormatVersion = 1

type storable interface {
	uint64 | world.HostMarker | world.MemberConfig | Launch | world.Control | world.Volumes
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
	configRecord  = record[world.MemberConfig]{"config", "Quorate writes the file again when etcd is next started"}
	launchRecord  = record[Launch]{"launch", "a running etcd then counts as started by hand"}
	controlRecord = record[world.Control]{"control", "a watcher that cannot reach etcd then misses a pause or a stop"}
)

// recordFields is a record before its value is decoded.
type recordFields map[string]json.RawMessage

func (f recordFields) Format() (version int) {
	_ = json.Unmarshal(f["formatVersion"], &version)
	return version
}

func (r record[T]) path(f Folder) string { return f.path(r.key + ".json") }

// read returns nil if there is no such record.
func (r record[T]) read(path string, readFile func(path string) ([]byte, error)) (*T, error) {
	text, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read Quorate's records: %w; check that the path is a file that this user may read", err)
	}
	damaged := func(cause error) error {
		return fmt.Errorf("%s is damaged: %w; restore the file, or delete it (%s)", path, cause, r.ifDeleted)
	}
	fields, err := versioned.Decode[recordFields](path, text, FormatVersion)
	if errors.Is(err, versioned.ErrNewer) {
		return nil, fmt.Errorf("%w; use the newer Quorate", err)
	}
	if err != nil {
		return nil, damaged(errors.Unwrap(err))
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

// encode gives no content for a nil value.
func (r record[T]) encode(f Folder, value *T) world.File {
	file := world.File{Path: r.path(f)}
	if value != nil {
		// No storable type has anything that JSON cannot hold.
		body, _ := json.MarshalIndent(value, "  ", "  ")
		file.Content = fmt.Appendf(nil, "{\n  \"formatVersion\": %d,\n  %q: %s\n}\n", FormatVersion, r.key, body)
	}
	return file
}

// FenceFile returns the path and the content of the record of a fence.
func (f Folder) FenceFile(fence uint64) world.File { return fenceRecord.encode(f, &fence) }

// MarkerFile returns the record of a marker. For nil the file has no content, which means that it is to be removed.
func (f Folder) MarkerFile(marker *world.HostMarker) world.File {
	return markerRecord.encode(f, marker)
}

// ConfigFile is MarkerFile for a member's configuration.
func (f Folder) ConfigFile(config *world.MemberConfig) world.File {
	return configRecord.encode(f, config)
}

// LaunchFile is MarkerFile for a Launch.
func (f Folder) LaunchFile(launch *Launch) world.File { return launchRecord.encode(f, launch) }

// ControlFile is MarkerFile for a pause or a stop.
func (f Folder) ControlFile(control *world.Control) world.File {
	return controlRecord.encode(f, control)
}
