package cluster

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// ProgramField is the field under `etcd` that names the node's program.
func (s *Spec) ProgramField() string {
	if s.Etcd.Release != nil {
		return "release"
	}
	return "binary"
}

// ReleaseFolder is the folder of the node's release on its host.
func (s *Spec) ReleaseFolder() string { return filepath.Dir(s.Etcd.Binary) }

// judgeRelease gives a release that the host lacks its declared version, so that the rules for versions are applied before anything is downloaded.
func (s *Spec) judgeRelease() {
	release := s.Etcd.Release
	if release == nil || s.Binary == (world.Binary{}) {
		return
	}
	reinstall := func() string {
		return fmt.Sprintf("If the host answers and the etcd binary is damaged, delete %s. The next apply installs the release again.", s.HostSpec.Path(s.ReleaseFolder()))
	}
	switch found := s.Binary; {
	case found.Missing:
		s.Binary, s.Uninstalled = world.Binary{Version: release.Version, ArchiveFault: found.ArchiveFault}, true
	case found.Unusable != "":
		s.Binary.Remedy = reinstall()
	case found.Version != release.Version:
		s.Binary = world.Binary{Unusable: fmt.Sprintf("the binary is version %s, not %s", found.Version, release.Version), Remedy: reinstall()}
	}
}

// PredictInstalled puts the release on the host in the next round, so that no step of this round rests on an install that may fail.
func (s *Spec) PredictInstalled() { s.installing = true }

// InstallProblem returns why the node's release cannot be installed, or nil. The nodes that fail for the same cause get the very same problem, so that
// a plan has one blocker for that cause.
func (cl *Cluster) InstallProblem(s *Spec) *world.Problem {
	if fault := s.Binary.ArchiveFault; fault != "" {
		return world.NewProblem(world.BinaryUnusable, "", fmt.Sprintf("etcd %s cannot be installed, since the archive of etcd.release.file cannot be read: %s", s.Binary.Version, fault),
			"Put the archive there on the management host, or correct etcd.release.file.")
	}
	own := cl.Failure(func(step world.Step) bool { return step.Action == world.EtcdInstall && step.Node == s.Node })
	if own == nil {
		return nil
	}
	alike := world.Filter(cl.Options.Failed, func(f Failure) bool { return f.Step.Action == world.EtcdInstall && f.Cause == own.Cause })
	problem := cl.FailureProblem(&alike[0])
	if len(alike) > 1 {
		nodes := make([]string, len(alike))
		for i, f := range alike {
			nodes[i] = f.Step.Node
		}
		slices.Sort(nodes)
		problem.Node, problem.Message = "", fmt.Sprintf("%s failed for %s: %s", world.EtcdInstall, strings.Join(nodes, ", "), own.Cause)
	}
	return &problem
}

// ProgramFolders returns the folders of the programs that any member runs, would be rolled back to, or is to run. It does not tell the hosts apart,
// since two nodes may be on one machine.
func (cl *Cluster) ProgramFolders() (folders []string) {
	add := func(program string) {
		if filepath.IsAbs(program) {
			folders = append(folders, filepath.Dir(program))
		}
	}
	for _, s := range cl.Wanted() {
		add(s.Etcd.Binary)
	}
	for _, host := range cl.Observed.Hosts {
		if config := host.Config; config != nil {
			if add(config.Binary); config.Pending != nil {
				add(config.Pending.Former.Binary)
			}
		}
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}
