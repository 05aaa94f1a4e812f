package world

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/quorate/quorate/schema"
)

// ReleaseUnverified means that the files have no checksum for a release, or not the checksum of the archive that a host's copy came from.
const ReleaseUnverified Code = "release-unverified"

// Installation puts a release of etcd on a host.
type Installation struct {
	Host    *HostChange
	Release schema.EtcdRelease
	// Folder is the folder of this version on the host.
	Folder string
	// Kept are the folders of the programs that the members run, ran before their last change, or are to run. The other releases beside Folder are deleted.
	Kept []string
}

func (*Installation) isPayload() {}

// withReleasePath returns the member's settings with the path that its release has on the host as the binary.
func withReleasePath(e *schema.Etcd, stateDir string) *schema.Etcd {
	if e.Release == nil {
		return e
	}
	filled := *e
	filled.Binary = filepath.Join(cmp.Or(e.Release.Dir, filepath.Join(stateDir, "bin")), "etcd-v"+e.Release.Version, "etcd")
	return &filled
}

// ReleaseSource names the archive's file or URL for a person. It leaves out the query of a URL, which may hold a token.
func ReleaseSource(r schema.EtcdRelease) string {
	address, _, _ := strings.Cut(r.URL, "?")
	return cmp.Or(r.File, address)
}
