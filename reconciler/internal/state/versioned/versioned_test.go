package versioned

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

type note struct {
	Header
	At   time.Time `json:"at,omitzero"`
	Text string    `json:"text"`
}

func TestNewerDataIsToldFromDamage(t *testing.T) {
	const newer = "note has format version 3, and this Quorate reads up to 2: a newer Quorate wrote it"
	for data, want := range map[string]string{
		`{"formatVersion":3}`:             newer,
		`{"formatVersion":3,"text":{}}`:   newer,
		`{"at":"noon","formatVersion":3}`: newer,
		``:                                "note is damaged: unexpected end of JSON input",
		`{"formatVersion":1,"te`:          "note is damaged: unexpected end of JSON input",
		`null`:                            "note is damaged: it has no valid formatVersion",
		`{"text":"a"}`:                    "note is damaged: it has no valid formatVersion",
		`{"formatVersion":-1}`:            "note is damaged: it has no valid formatVersion",
		`{"formatVersion":"1"}`:           "note is damaged: it has no valid formatVersion",
		`{"formatVersion":2,"text":1}`:    "note is damaged: text cannot be a JSON number",
	} {
		got, err := Decode[note]("note", []byte(data), 2)
		if err == nil || !strings.HasSuffix(err.Error(), want) || errors.Is(err, ErrNewer) != (want == newer) || got != (note{}) {
			t.Errorf("%s gives %+v and the error %v, want %q", data, got, err, want)
		}
	}
}

func TestAFileIsWrittenOnlyIfItChanges(t *testing.T) {
	path := filepath.Join(t.TempDir(), "note.json")
	if _, err := ReadFile[note](path, 1); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a missing file gives %v", err)
	}
	write := func(text string) fs.FileInfo {
		want := note{Header: Version(1), Text: text}
		errWrite := WriteFile(path, want)
		got, errRead := ReadFile[note](path, 1)
		data, _ := os.ReadFile(path)
		info, errStat := os.Stat(path)
		if err := errors.Join(errWrite, errRead, errStat); err != nil || got != want || info.Mode() != 0o600 || string(data) != `{"formatVersion":1,"text":"`+text+"\"}\n" {
			t.Fatalf("the file holds %q, which is read as %+v with the error %v", data, got, err)
		}
		return info
	}
	if first := write("a"); !os.SameFile(first, write("a")) || os.SameFile(first, write("b")) {
		t.Error("the file must be replaced exactly when its content changes")
	}
}
