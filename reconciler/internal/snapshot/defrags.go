package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/reconciler/internal/document"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const defragsFile = "defrags.json"

// defragRecords is a stored format.
type defragRecords struct {
	FormatVersion int                             `json:"formatVersion"`
	Members       map[world.MemberID]world.Defrag `json:"members"`
}

// LoadDefrags returns each member's last defragmentation from that state folder.
func LoadDefrags(stateDir string) (map[world.MemberID]world.Defrag, error) {
	var stored defragRecords
	if err := readVersioned(filepath.Join(stateDir, defragsFile), &stored); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return stored.Members, nil
}

// RecordDefrag replaces one member's record, and drops those of former members. The caller holds the state folder's lock.
func RecordDefrag(stateDir string, members []world.MemberID, member world.MemberID, defrag world.Defrag) error {
	known, err := LoadDefrags(stateDir)
	if err != nil {
		return err
	}
	stored := defragRecords{formatVersion, map[world.MemberID]world.Defrag{}}
	maps.Copy(stored.Members, known)
	maps.DeleteFunc(stored.Members, func(id world.MemberID, _ world.Defrag) bool { return !slices.Contains(members, id) })
	stored.Members[member] = defrag
	path := filepath.Join(stateDir, defragsFile)
	data, err := json.Marshal(stored)
	if err == nil {
		err = renameio.WriteFile(path, append(data, '\n'), 0o600, renameio.WithTempDir(stateDir))
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, document.Cause(err))
	}
	return nil
}
