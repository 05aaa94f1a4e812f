package host

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// startRoom is the least free space, in bytes, that a folder needs for a start of etcd.
const startRoom = 1 << 20

// writtenFolders returns the folders that a start of etcd writes to.
func (p memberHost) writtenFolders() []string {
	folders := []string{string(p.folder), p.dir.Data}
	switch p.Runner {
	case schema.RunnerSystemd:
		return append(folders, path.Dir(p.EnvFile), path.Dir(p.dropIn()))
	case schema.RunnerStaticPod:
		return append(folders, path.Dir(p.Manifest))
	case schema.RunnerExternal:
		return nil
	case schema.RunnerProcess:
	}
	return folders
}

// folderObstacle finds a folder that would make a start fail. It does so only
// while etcd runs, because a stopped etcd loses nothing by a try.
func (v *view) folderObstacle() *world.Obstacle {
	if v.etcd == nil {
		return nil
	}
	for _, folder := range v.survey.writtenFolders() {
		switch {
		case folder.readOnly:
			return &world.Obstacle{Cause: folder.path + " cannot be written to", Remedy: "Mount the folder's file system for writing, or give Quorate's user access to that folder."}
		case folder.size > 0 && folder.free < startRoom:
			return &world.Obstacle{Cause: "the disk of " + folder.path + " is full", Remedy: "Make room on that disk."}
		}
	}
	return nil
}

func (systemd) obstacle(v *view) *world.Obstacle {
	u := v.survey.unit(v.Unit)
	switch {
	case u.masked():
		return &world.Obstacle{Cause: v.Unit + " is masked", Remedy: fmt.Sprintf("If etcd may run there, run `systemctl unmask %s` on the host.", world.ShellWord(v.Unit))}
	case u.get("RefuseManualStart") == "yes":
		return &world.Obstacle{Cause: v.Unit + " has RefuseManualStart set", Remedy: `Take RefuseManualStart out of the unit, or use the runner "external".`}
	}
	// The survey must have the facts about etcd.envFile in any case, since a setting that the unit's files cannot hold leads to a takeover.
	if obstacle, own := v.envFileObstacle(), v.host.UnitFiles; !own.Edited() {
		return obstacle
	}
	return nil
}

// envFileObstacle returns why etcd.envFile cannot be written, or nil.
func (v *view) envFileObstacle() *world.Obstacle {
	const ownFile = "Give each etcd on that host an etcd.envFile of its own."
	switch _, unreadable := v.survey.document(v.EnvFile); {
	case unfit(v.EnvFile, `*?[\`):
		return &world.Obstacle{Cause: fmt.Sprintf("systemd cannot read %q, since systemd would take the path for a pattern or cut the path short", v.EnvFile), Remedy: "Set etcd.envFile to a path without special characters."}
	case unreadable != nil:
		return &world.Obstacle{Cause: unreadable.Error(), Remedy: "Make that path a file that Quorate's user can read, or choose another etcd.envFile."}
	case v.wrote(v.EnvFile):
		return nil
	case v.survey.isOurs(v.EnvFile):
		return &world.Obstacle{Cause: fmt.Sprintf("%s is in use for another unit than %s", v.EnvFile, v.Unit), Remedy: ownFile}
	}
	if other := v.otherReader(v.EnvFile); other != "" {
		return &world.Obstacle{Cause: fmt.Sprintf("%s would be overwritten for %s, and the etcd of %s reads that file too", v.EnvFile, v.Unit, other), Remedy: ownFile}
	}
	return nil
}

// otherReader returns another unit than the member's that runs etcd and reads the environment file, or "".
func (v *view) otherReader(file string) string {
	s := v.survey
	// Searching the units' files would miss an instance of a template and a unit that runs a wrapper, so the running etcds are asked too.
	var running []string
	for _, t := range s.tasks() {
		if t.IsEtcd() && t.unit() != "" && !t.contained() {
			running = append(running, t.unit())
		}
	}
	s.need("readers", file)
	names := slices.Clone(running)
	for _, source := range s.lines("readers", file) {
		if folder, isDropIn := strings.CutSuffix(path.Dir(source), ".d"); isDropIn {
			source = folder
		}
		if name := path.Base(source); strings.HasSuffix(name, ".service") && !strings.HasSuffix(name, "@.service") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	found := ""
	for _, name := range slices.Compact(names) {
		if name == v.Unit || name == s.unit(v.Unit).get("Id") {
			continue
		}
		s.need("unit", name)
		if u := s.unit(name); slices.Contains(u.envFiles(), file) && (slices.Contains(running, name) || u.setup() != nil) {
			found = name
		}
	}
	return found
}
