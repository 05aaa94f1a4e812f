package consent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/state/document"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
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
	remedy := "Give a file that was written with plan's --save flag"
	if errors.Is(err, versioned.ErrNewer) {
		remedy = "Apply the plan with the newer Quorate, or save a new plan with this Quorate"
	}
	return nil, fmt.Errorf("cannot use the plan %s: %w. %s", path, err, remedy)
}

// Save writes the plan whole or not at all. It replaces only a saved plan or an
// empty file, so that a mistyped path destroys no other file.
func (p *Plan) Save(path string) error {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 0 && !holdsPlan(path)) {
		return fmt.Errorf("cannot save the plan as %s: that path exists, and is not a saved plan that this Quorate can read. Name another file, or delete what is at that path", path)
	}
	data, err := json.MarshalIndent(p, "", "  ")
	if err == nil {
		err = versioned.Replace(path, append(data, '\n'), 0o644)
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

// progress is how far a plan has been applied. Its JSON is a stored format.
type progress struct {
	versioned.Header
	// Founded is the cluster that the plan's bootstrap created. It is written here before it is recorded anywhere else.
	Founded *Cluster `json:"founded,omitempty"`
	// Steps is keyed by the step's index in the plan.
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
	path string
	// stored is true if the file exists.
	stored bool
}

func openJournal(stateDir, id string) (*journal, error) {
	path := filepath.Join(stateDir, "plans", id+".json")
	stored, err := versioned.ReadFile[progress](path, formatVersion)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the record of how far the plan was applied cannot be read: %w", err)
	}
	if stored.Header = versioned.Version(formatVersion); stored.Steps == nil {
		stored.Steps = map[int]stage{}
	}
	return &journal{stored, path, err == nil}, nil
}

// save writes no file for a plan that has not been begun.
func (j *journal) save() error {
	if j.Founded == nil && len(j.Steps) == 0 && !j.Finished && !j.stored {
		return nil
	}
	err := localfs.MakeDir(filepath.Dir(j.path))
	if err == nil {
		err = versioned.WriteFile(j.path, j.progress)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w. Make room on that disk, or correct the folder's permissions", j.path, document.Cause(err))
	}
	j.stored = true
	return nil
}
