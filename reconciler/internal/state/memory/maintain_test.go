package memory

import (
	"testing"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestWhatIsStoredOfAMaintainOpensWhole(t *testing.T) {
	const stored = released + "/maintain"
	local, err := stored.Load()
	if must(t, err); !local.Maintenance.InTurn() || !isRecord("/quorate/maintain") {
		t.Fatalf("the record is %+v, or its key is not read from etcd", local.Maintenance)
	}
	recovered, err := (&Mirror{Generation: local.Generation, Records: RecordsOf(local)}).Newer(world.Memory{}, local.Cluster.ID)
	must(t, err)
	again := Folder(t.TempDir())
	must(t, again.Save(recovered))
	sameJSON(t, memoryFile, content(t, stored.file(memoryFile)), content(t, again.file(memoryFile)))
}
