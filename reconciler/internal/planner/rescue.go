package planner

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// furthestWithoutData returns, of the members that run on although their files were deleted, the one that has got furthest, or nil.
func (m *model) furthestWithoutData() (furthest *member) {
	for _, x := range m.members {
		// One that was started after the deletion has nothing open, and never gets as far as answering.
		runs := x.condition == lost && x.home.host.Process.Running && (x.alive || x.frozen()) && !m.holds(x.home, x)
		if runs && (furthest == nil || x.applied() > furthest.applied()) {
			furthest = x
		}
	}
	return furthest
}

// rescue says how to get such a member's data dir back from the files that it has open. Without a quorum, it commits nothing to them meanwhile.
func (x *member) rescue() world.Problem {
	p := x.home
	snap, wal := filepath.Join(p.site.DataDir, "member", "snap"), cmp.Or(p.site.WALDir, filepath.Join(p.site.DataDir, "member", "wal"))
	command := fmt.Sprintf(`mkdir -p %[1]s %[2]s && for f in /proc/%[3]d/fd/*; do n=$(basename "$(readlink "$f")" ' (deleted)'); `+
		`case $n in db) cp "$f" %[1]s/db;; *.wal) cp "$f" %[2]s/"$n";; esac; done`, world.ShellWord(snap), world.ShellWord(wal), p.host.Process.PID)
	return world.Problem{
		Code: world.DataOnlyInMemory, Node: x.node,
		Message: "its data dir was deleted, but its etcd still has the files open, and they may be the only copy of the latest writes",
		Remedy:  fmt.Sprintf("Do not stop it, and be quick: etcd exits within 30 seconds of finding its folders gone. To put the files back, %srun `%s`; then recover.", p.there(), command),
	}
}
