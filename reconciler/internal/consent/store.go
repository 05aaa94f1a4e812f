package consent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/reconciler/internal/document"
	"github.com/quorate/quorate/reconciler/internal/host"
)

// formatVersion is that of a saved plan, and of the record of its progress.
const formatVersion = 1

// planID keeps an ID fit to be a file's name.
var planID = regexp.MustCompile(`^[a-z0-9]{1,64}$`)

// Load reads a saved plan.
func Load(path string) (*Plan, error) {
	data, err := document.ReadFile(path)
	var p *Plan
	if err == nil {
		p, err = document.Decode[Plan](data, document.SavedPlan, formatVersion)
	}
	if err == nil && !planID.MatchString(p.ID) {
		err = errors.New("it is damaged: its id is not made of lower-case letters and digits")
	}
	if err == nil {
		return p, nil
	}
	remedy := "Give a file that `quorate plan --save` wrote"
	if errors.Is(err, document.ErrNewer) {
		remedy = "Apply it with that release, or save a plan with this one"
	}
	return nil, fmt.Errorf("cannot use the plan %s: %w. %s", path, err, remedy)
}

// Save writes the plan whole or not at all. It replaces only a saved plan or an empty file, so that a slip costs no other.
func (p *Plan) Save(path string) error {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 0 && !holdsPlan(path)) {
		return fmt.Errorf("cannot save the plan as %s: something is there that is not a saved plan of this release. Name another file, or delete that", path)
	}
	data, err := json.MarshalIndent(p, "", "  ")
	if err == nil {
		err = write(path, data, 0o644)
	}
	if err != nil {
		return fmt.Errorf("cannot save the plan as %s: %w. Name a file in a folder that exists and can be written", path, document.Cause(err))
	}
	return nil
}

func holdsPlan(path string) bool {
	_, err := Load(path)
	return err == nil
}

func write(path string, data []byte, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := renameio.WriteFile(path, append(data, '\n'), mode, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	return host.Sync(dir)
}

// progress is how far a plan has been applied. Its JSON is a stored format.
type progress struct {
	FormatVersion int `json:"formatVersion"`
	// Founded is the cluster of the plan's bootstrap, noted before that is recorded anywhere else.
	Founded *Cluster `json:"founded,omitempty"`
	// Steps is keyed by the place in the plan, from 0.
	Steps    map[int]stage `json:"steps,omitempty"`
	Finished bool          `json:"finished,omitempty"`
}

type stage string

const (
	begun stage = "begun"
	done  stage = "done"
)

// journal keeps a plan's progress in the state folder, since the plan's own file may be a copy or read-only.
type journal struct {
	progress
	path    string
	written []byte
}

func openJournal(stateDir, id string) (*journal, error) {
	j := &journal{path: filepath.Join(stateDir, "plans", id+".json"), progress: progress{FormatVersion: formatVersion}}
	data, err := document.ReadFile(j.path)
	if err == nil {
		err = json.Unmarshal(data, &j.progress)
	}
	if j.FormatVersion > formatVersion {
		err = document.ErrNewer
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s, which says how far it was applied, cannot be read: %w", j.path, err)
	}
	if j.Steps == nil {
		j.Steps = map[int]stage{}
	}
	j.written, err = json.Marshal(j.progress)
	return j, err
}

// save writes only what has changed.
func (j *journal) save() error {
	data, err := json.Marshal(j.progress)
	if err != nil || bytes.Equal(data, j.written) {
		return err
	}
	if err = host.MakeDir(filepath.Dir(j.path)); err == nil {
		err = write(j.path, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w. Make room there, or mend its permissions", j.path, document.Cause(err))
	}
	j.written = data
	return nil
}
