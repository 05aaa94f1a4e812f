package archive

import (
	"errors"
	"maps"
	"path/filepath"

	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const drillsVersion = 1

// storedDrills is a stored format.
type storedDrills struct {
	versioned.Header
	Stores map[string]world.Drill `json:"stores"`
}

func (a Archive) drillsFile() string { return filepath.Join(a.StateDir, "drills.json") }

// Drills returns the last drill of each store, by location. A file that cannot be read counts as empty, since the audit log has the drills too.
func (a Archive) Drills() map[string]world.Drill {
	stored, _ := versioned.ReadFile[storedDrills](a.drillsFile(), drillsVersion)
	return stored.Stores
}

// RecordDrill replaces the store's record. A drill that was skipped does not end the warning about a drill that failed.
func (a Archive) RecordDrill(location string, drill world.Drill) error {
	known, err := versioned.ReadFile[storedDrills](a.drillsFile(), drillsVersion)
	if errors.Is(err, versioned.ErrNewer) {
		return err
	}
	if drill.Outcome == world.OutcomeSkipped && known.Stores[location].Outcome == world.OutcomeFailed {
		return nil
	}
	stored := storedDrills{versioned.Version(drillsVersion), map[string]world.Drill{}}
	maps.Copy(stored.Stores, known.Stores)
	stored.Stores[location] = drill
	return versioned.WriteFile(a.drillsFile(), stored)
}
