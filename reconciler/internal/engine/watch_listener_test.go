package engine

import (
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func restorerAt(t *testing.T, revision int64) *restorer {
	t.Helper()
	replica, err := subnet.Replicate(schema.Network{Store: schema.StoreFlannel}, world.SubnetStore{Revision: revision})
	if err != nil {
		t.Fatal(err)
	}
	return &restorer{replica: replica, endpoint: "http://cp1", edited: map[string]bool{}}
}

// hears passes the listener one revision's puts.
func hears(l *listener, revision int64, names ...string) {
	var events []*mvccpb.Event
	for _, name := range names {
		events = append(events, &mvccpb.Event{Type: mvccpb.PUT, Kv: &mvccpb.KeyValue{Key: []byte("/subnets/" + name), ModRevision: revision}})
	}
	l.restore(nil, events)
}

// listenerInRound began a round at revision 11, and has heard of 12 and 14 since.
func listenerInRound(t *testing.T) *listener {
	t.Helper()
	l := &listener{life: t.Context(), cluster: 1, restorer: restorerAt(t, 10), relieve: func() {}}
	hears(l, 11, "a")
	l.beginRound()
	hears(l, 12, "b")
	hears(l, 14, "c", "d")
	return l
}

func TestANewRestorerGetsEachChangeSinceItsObservationOnce(t *testing.T) {
	l, next := listenerInRound(t), restorerAt(t, 13)
	if !l.handOver(1, next) {
		t.Fatal("the handover was refused")
	}
	// The old watch and the new watch both deliver what follows, and either may lag.
	hears(l, 15, "e")
	hears(l, 16, "f")
	hears(l, 15, "e")
	var keys []string
	for _, record := range next.replica.Store.Records {
		keys = append(keys, record.Key[len("/subnets/"):])
	}
	if !slices.Equal(keys, []string{"c", "d", "e", "f"}) || len(next.edited) != 4 || next.replica.Store.Revision != 16 {
		t.Errorf("the replica has %q at revision %d, and %v count as edited", keys, next.replica.Store.Revision, next.edited)
	}
}

// A replica with too high a revision would let a write miss another writer's record.
func TestANewRestorerTakesNothingFromWatchesThatMayHaveAnotherHistory(t *testing.T) {
	elsewhere, skipped := restorerAt(t, 13), listenerInRound(t)
	elsewhere.endpoint, skipped.restorer.behind = "http://cp2", true
	for cause, taken := range map[string]bool{
		"the revision has gone back":       listenerInRound(t).handOver(1, restorerAt(t, 10)),
		"the cluster is another":           listenerInRound(t).handOver(2, restorerAt(t, 13)),
		"the member is another":            listenerInRound(t).handOver(1, elsewhere),
		"the restorer has skipped changes": skipped.handOver(1, restorerAt(t, 13)),
		"the round has no restorer":        listenerInRound(t).handOver(1, nil),
	} {
		if taken {
			t.Errorf("the handover took place although %s", cause)
		}
	}
}
