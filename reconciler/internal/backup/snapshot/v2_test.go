package snapshot

import (
	"testing"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestADescriptionSaysThatV2DataIsMissing(t *testing.T) {
	t.Parallel()
	const path = formats + "prod-20261231T050000Z-mnopqr.db"
	if got := descriptionOf(t, path).snapshot(path).V2Data; got != world.V2Present {
		t.Errorf("got %q", got)
	}
}
