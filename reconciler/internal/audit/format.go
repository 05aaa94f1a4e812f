// Package audit keeps the audit log: a file of JSON Lines in the state folder, which is only ever appended to.
package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/quorate/quorate/reconciler/report"
)

const (
	formatVersion = 1
	// maxLine bounds a reader's memory. A record whose texts are all maxText long and all escaped still fits.
	maxLine = 1 << 20
	maxText = 8 << 10
)

// ErrNewer means that a later release wrote some of the lines.
var ErrNewer = errors.New("a newer Quorate wrote them")

// Path is the log of a state folder.
func Path(stateDir string) string { return filepath.Join(stateDir, "audit.jsonl") }

// encode returns one line, with its end.
func encode(r report.Record) ([]byte, error) {
	r.FormatVersion, r.Time = formatVersion, r.Time.UTC()
	for _, text := range []*string{&r.Action, &r.Node, &r.Message, &r.Code, &r.Remedy, &r.Reason, &r.Commit, &r.Author, &r.Command, &r.By} {
		if len(*text) > maxText {
			*text = strings.ToValidUTF8((*text)[:maxText], "") + " [cut short]"
		}
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	// An author's <address> stays as grep would look for it.
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(r)
	return line.Bytes(), err
}

// newerError is the format version of a line that this release cannot read.
type newerError int

func (e newerError) Error() string { return fmt.Sprintf("it has format version %d", int(e)) }

func decode(line []byte) (report.Record, error) {
	var r report.Record
	err := json.Unmarshal(line, &r)
	if err != nil {
		// A newer format may not decode at all, and must not pass for damage.
		var v struct{ FormatVersion int }
		if json.Unmarshal(line, &v) == nil {
			r.FormatVersion = v.FormatVersion
		}
	}
	switch {
	case r.FormatVersion > formatVersion:
		err = newerError(r.FormatVersion)
	case err != nil:
	case r.FormatVersion < 1:
		err = errors.New("it has no formatVersion")
	case r.Time.IsZero() || r.Action == "":
		err = errors.New("it has no time or no action")
	}
	return r, err
}
