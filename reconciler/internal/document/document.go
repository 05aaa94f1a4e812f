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
)

// maxBytes is several times an observation of 5,000 nodes, and little enough for a CI runner to hold.
const maxBytes = 128 << 20

// Kind is one kind of document. Its fields are words for messages.
type Kind string

// The kinds that can be taken for each other.
const (
	Observation Kind = "an observation"
	SavedPlan   Kind = "a saved plan"
	printedPlan Kind = "the output of `plan -o json`"
	status      Kind = "a status document"
	unknown     Kind = "some other JSON"
)

// ErrNewer means that a later release wrote the document.
var ErrNewer = errors.New("a newer Quorate wrote it")

// Read returns all that r has, unless that is more than any document.
func Read(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err == nil && len(data) > maxBytes {
		err = fmt.Errorf("it is larger than the limit of %d MiB", maxBytes>>20)
	}
	return data, err
}

// ReadFile is Read for a file. Its errors leave the path to the caller.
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
// The version is judged first, since a newer format may not be recognised at all.
func Decode[T any](data []byte, want Kind, newest int) (*T, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	fields, err := fieldsOf(data)
	if err != nil {
		return nil, err
	}
	var version int
	versioned := json.Unmarshal(fields["formatVersion"], &version) == nil && version > 0
	if version > newest {
		return nil, fmt.Errorf("it has format version %d, and this release reads up to %d: %w", version, newest, ErrNewer)
	}
	if found := kindOf(fields); found != want {
		return nil, fmt.Errorf("it is %s, not %s", found, want)
	}
	if !versioned {
		return nil, errors.New("it is damaged: its formatVersion is not a whole number from 1 up")
	}
	var value T
	if err := json.Unmarshal(data, &value); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return nil, fmt.Errorf("it is damaged: %s cannot be a JSON %s", wrong.Field, wrong.Value)
		}
		return nil, fmt.Errorf("it is damaged: %w", err)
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
		return nil, errors.New("it is not UTF-8 text; Windows PowerShell's > writes UTF-16")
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
		return nil, errors.New("more follows its JSON object, as when >> has added to an older file")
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
