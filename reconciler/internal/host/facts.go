package host

import (
	"fmt"
	"path"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/host/process"
	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// facts is what can be read of any host. A script gathers the facts, except for a local process:
// a lab is observed many times a second, and may be on macOS, so its facts are read directly.
// Neither source draws conclusions. The view does that for both.
type facts interface {
	datadir.Files
	// machine is as in world.Host.
	machine() string
	// readFile returns one of Quorate's records, or a configuration file.
	readFile(path string) ([]byte, error)
	tlsFile(path string) world.TLSFile
	// processes fails if the locks on the data dir cannot be tested.
	processes() (process.Found, error)
	// writtenFolders describes the folders that a start of etcd writes to.
	writtenFolders() []folderState
	// spaceAt returns the zero value for a folder that is not there.
	spaceAt(folder string) world.Space
	// incoming is as in world.Host, for an etcd that runs.
	incoming() int64
	// hasLog reports whether etcd's output has been kept, and logTail returns the end of that output.
	hasLog() bool
	logTail() string
	// stamps returns a text that changes whenever the db, a raft snapshot or a log segment does.
	stamps() string
	// commandRuns reports whether the command of a `quorate maintain` has begun here and not exited.
	commandRuns() bool
	network() runner.Network
}

// folderState says whether a folder can be written to. size and free are bytes of its file system, and size is 0 if that does not tell.
type folderState struct {
	path       string
	readOnly   bool
	size, free uint64
}

// on returns the member's data dir, to be read through the facts of a survey.
func (p memberHost) on(s *survey) datadir.Dir {
	dir := p.dir
	dir.On = s.facts
	return dir
}

// judgeDisk says what the data dir holds. A declared volume that is not mounted overrides what the bare folder seems to hold.
func (p memberHost) judgeDisk(s *survey, running bool) world.Disk {
	dir := p.on(s)
	disk := dir.Inspect(running)
	log := dir.SeparateWAL()
	if log == "" {
		log = path.Join(dir.Data, "member", "wal")
	}
	// If etcd runs on data with a member's ID, that data is in use whatever /etc/fstab says.
	if point := s.unmounted(dir.DB(), log); point != "" && (!running || disk.Member == 0) {
		return world.Disk{
			State: world.DiskNotMounted, Mount: disk.Mount, WALMount: disk.WALMount,
			Detail: fmt.Sprintf("/etc/fstab or a mount unit puts a volume at %s, which is not mounted; mount the volume, or remove that entry", point),
		}
	}
	return disk
}

// unmounted returns a mount point at or above one of the paths that /etc/fstab or a mount unit declares, and that is not mounted.
func (s *survey) unmounted(names ...string) string {
	volumes, mounts := s.mountPoints("volumes"), s.mountPoints("mounts")
	if len(volumes) == 0 {
		return ""
	}
	for _, name := range names {
		for _, above := range lineage(name) {
			resolved, err := s.Resolve(above)
			if err != nil {
				continue
			}
			for _, point := range lineage(resolved) {
				declared := slices.Contains(volumes, point) || point == resolved && slices.Contains(volumes, above)
				if declared && !slices.Contains(mounts, point) {
					return point
				}
			}
		}
	}
	return ""
}
