// Package document decodes the JSON documents that people hand to Quorate, and
// says what they handed in if that is something else.
package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/schema/usertext"
)

// maxBytes is several times an observation of 5,000 nodes, and little enough for a CI runner to hold.
const maxBytes = 128 << 20

// Kind is one kind of document. Its value is the phrase that messages use for it.
type Kind string

// The kinds of document that a person may confuse with each other.
const (
	Observation Kind = "an observation"
	SavedPlan   Kind = "a saved plan"
	printedPlan Kind = "the output of `plan -o json`"
	status      Kind = "a status document"
	unknown     Kind = "some other JSON"
)

// Read returns all that r has, and fails if that is more than maxBytes.
func Read(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err == nil && len(data) > maxBytes {
		err = fmt.Errorf("it is larger than the limit of %d MiB", maxBytes>>20)
	}
	return data, err
}

// ReadFile is Read for a file. Its errors do not name the path, so the caller must.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, Cause(err)
	}
	defer func() { _ = file.Close() }()
	data, err := Read(file)
	return data, Cause(err)
}

// Cause drops the operation and the path from an error of the file system.
func Cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Decode reads a document of that kind, up to that format version.
// A newer version is reported before a wrong kind, since a newer format may not be recognised at all.
func Decode[T versioned.Object](data []byte, want Kind, newest int) (*T, error) {
	data = usertext.Decode(data)
	fields, err := fieldsOf(data)
	if err != nil {
		return nil, err
	}
	value, err := versioned.Decode[T]("it", data, newest)
	if found := kindOf(fields); found != want && !errors.Is(err, versioned.ErrNewer) {
		return nil, fmt.Errorf("it is %s, not %s", found, want)
	}
	if err != nil {
		return nil, err
	}
	return &value, nil
}

func fieldsOf(data []byte) (map[string]json.RawMessage, error) {
	text := bytes.TrimSpace(data)
	switch {
	case len(text) == 0:
		return nil, errors.New("it is empty")
	case text[0] == '<':
		return nil, errors.New("it is HTML, such as a login or an error page, and not JSON")
	case slices.Contains(text[:min(len(text), 4)], 0):
		return nil, errors.New("it is not UTF-8 text")
	case text[0] != '{':
		return nil, errors.New("it is not a JSON object")
	}
	var fields map[string]json.RawMessage
	decoder := json.NewDecoder(bytes.NewReader(data))
	err := decoder.Decode(&fields)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d is not JSON: %w", 1+bytes.Count(data[:min(syntax.Offset, int64(len(data)))], []byte("\n")), err)
	}
	if err != nil {
		return nil, fmt.Errorf("it is cut short after %d bytes", len(data))
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return nil, errors.New("more text follows its JSON object, as happens when >> has added to an older file")
	}
	return fields, nil
}

func kindOf(fields map[string]json.RawMessage) Kind {
	has := func(names ...string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return fields[name] == nil })
	}
	switch {
	case has("observedAt", "stateDir", "memory", "clients", "hosts"):
		return Observation
	case has("id", "cluster", "files", "steps"):
		return SavedPlan
	case has("steps", "blocked"):
		return printedPlan
	case has("health"):
		return status
	}
	return unknown
}
