// Package versioned reads and writes JSON objects that carry a formatVersion.
// Every stored format uses it, so that no release mistakes a newer release's data for damage and overwrites it.
package versioned

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/reconciler/internal/host/localfs"
)

// Object is the Go type of a stored format. Embedding Header is the usual way to become one.
type Object interface{ Format() int }

// Header is the first field of a stored format.
type Header struct {
	FormatVersion int `json:"formatVersion"`
}

// Version returns the header of that format version.
func Version(n int) Header { return Header{n} }

// Format returns the format version, or 0 if there is none.
func (h Header) Format() int { return h.FormatVersion }

// ErrNewer is matched by every NewerError.
var ErrNewer = errors.New("a newer Quorate wrote it")

// NewerError means that the data has a format version which this release does not know.
type NewerError struct {
	Place         string
	Found, Newest int
}

func (e *NewerError) Error() string {
	return fmt.Sprintf("%s has format version %d, and this Quorate reads up to %d: %v", e.Place, e.Found, e.Newest, ErrNewer)
}

func (e *NewerError) Unwrap() error { return ErrNewer }

// DamagedError means that the data is not valid in any format version that this release knows.
type DamagedError struct {
	Place string
	Cause error
}

func (e *DamagedError) Error() string { return fmt.Sprintf("%s is damaged: %v", e.Place, e.Cause) }

func (e *DamagedError) Unwrap() error { return e.Cause }

// Decode reads an object whose format version is from 1 to newest. place names the data in errors.
// The error is a *NewerError or a *DamagedError, to which the caller adds the remedy.
func Decode[T Object](place string, data []byte, newest int) (T, error) {
	var value, none T
	err := json.Unmarshal(data, &value)
	header := Header{value.Format()}
	if err != nil {
		// A newer format may not decode at all, and decoding may have stopped before the version.
		_ = json.Unmarshal(data, &header)
	}
	switch wrong, mistyped := errors.AsType[*json.UnmarshalTypeError](err); {
	case header.FormatVersion > newest:
		return none, &NewerError{place, header.FormatVersion, newest}
	case header.FormatVersion < 1 && (err == nil || mistyped):
		return none, &DamagedError{place, errors.New("it has no valid formatVersion")}
	case mistyped:
		return none, &DamagedError{place, fmt.Errorf("%s cannot be a JSON %s", wrong.Field, wrong.Value)}
	case err != nil:
		return none, &DamagedError{place, err}
	}
	return value, nil
}

// ReadFile is Decode for a file. If the file cannot be read, the error is that of os.ReadFile.
func ReadFile[T Object](path string, newest int) (T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		var none T
		return none, err
	}
	return Decode[T](path, data, newest)
}

// WriteFile stores the object as one line of JSON that only the owner can read. See Replace.
func WriteFile(path string, value Object) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return Replace(path, append(data, '\n'), 0o600)
}

// Replace writes the file whole or not at all, and returns once it is on disk.
// A file that already has the content is left alone, so that nothing fails on a full disk without need.
func Replace(path string, data []byte, mode fs.FileMode) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := renameio.WriteFile(path, data, mode, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	return localfs.Sync(filepath.Dir(path))
}
