package observe

import (
	"github.com/quorate/quorate/reconciler/internal/host/release"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// checkArchives notes each release that a host lacks, and whose file the management host lacks too.
func checkArchives(memberSpecs []world.MemberSpec, binaries map[world.DataDirKey]world.Binary) {
	for _, s := range memberSpecs {
		if binary := binaries[s.HostSpec.Key()]; binary.Missing && s.Wanted && s.Etcd.Release != nil {
			if err := release.CheckFile(*s.Etcd.Release); err != nil {
				binary.ArchiveFault = err.Error()
				binaries[s.HostSpec.Key()] = binary
			}
		}
	}
}
