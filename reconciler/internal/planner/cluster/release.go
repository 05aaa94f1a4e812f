package cluster

import (
	"fmt"
	"path/filepath"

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
		s.Binary, s.Uninstalled = world.Binary{Version: release.Version}, true
	case found.Unusable != "":
		s.Binary.Remedy = reinstall()
	case found.Version != release.Version:
		s.Binary = world.Binary{Unusable: fmt.Sprintf("the binary is version %s, not %s", found.Version, release.Version), Remedy: reinstall()}
	}
}

// PredictInstalled puts the release on the host in the next round, so that no step of this round rests on an install that may fail.
func (s *Spec) PredictInstalled() { s.installing = true }
