package memory

import (
	"testing"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestWhatIsStoredOfAChangeOfTLSOpensWhole(t *testing.T) {
	const stored = released + "/cutoffs"
	local, err := stored.Load()
	must(t, err)
	recovered, err := (&Mirror{Generation: local.Generation, Records: RecordsOf(local)}).Newer(world.Memory{}, local.Cluster.ID)
	must(t, err)
	again := Folder(t.TempDir())
	must(t, again.Save(recovered))
	sameJSON(t, memoryFile, content(t, stored.file(memoryFile)), content(t, again.file(memoryFile)))
}

func TestWhatIsStoredOfClientsOpensWhole(t *testing.T) {
	const stored = released + "/clients"
	local, err := stored.Load()
	must(t, err)
	if !isRecord("/quorate/clients") {
		t.Error("the key is not read from etcd")
	}
	recovered, err := (&Mirror{Generation: local.Generation, Records: RecordsOf(local)}).Newer(world.Memory{}, local.Cluster.ID)
	must(t, err)
	again := Folder(t.TempDir())
	must(t, again.Save(recovered))
	sameJSON(t, memoryFile, content(t, stored.file(memoryFile)), content(t, again.file(memoryFile)))

	// A change to this file's text would have every client reloaded after an upgrade.
	if state, endpoints := world.ParseEndpoints("prod", string(content(t, stored.file(world.EndpointsFile)))); state != world.FileIntact || len(endpoints) != 2 {
		t.Errorf("the endpoints file is %s, with %q", state, endpoints)
	}
}
