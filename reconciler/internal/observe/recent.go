package observe

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// valuesLast bounds how long a value is taken to be unchanged because its revision is. A restore can reuse a revision.
	valuesLast = time.Minute
	namesLast  = 30 * time.Second
)

// Recent is what one observation leaves for the next, so that neither a large cluster nor a
// silent member makes that slow. A nil Recent keeps nothing. It serves one observation at a time.
type Recent struct {
	// life ends the calls that outlast their observation.
	life    context.Context
	clients slowCalls[world.ClientAnswer]
	peers   slowCalls[world.PeerAnswer]
	heard   cachedAnswer[world.MemberID, []world.MemberID]
	names   cachedAnswer[string, map[string]world.Resolution]

	mirror  listing[*memory.Mirror]
	subnets listing[world.SubnetStore]
	// network is the configuration for which subnets was read.
	network *schema.Network
}

// NewRecent returns a Recent whose background calls end with life.
func NewRecent(life context.Context) *Recent {
	r := &Recent{life: life}
	r.clients.patience, r.clients.failed = 2*probeTimeout, func(a world.ClientAnswer) bool { return a.Silent != "" }
	r.peers.patience, r.peers.failed = 2*probeTimeout, func(a world.PeerAnswer) bool { return a.Silent != "" }
	return r
}

func (r *Recent) askClient(ctx context.Context, url string, ask func(context.Context) world.ClientAnswer) world.ClientAnswer {
	if r == nil {
		return ask(ctx)
	}
	return r.clients.run(ctx, r.life, url, ask, func(time.Duration) world.ClientAnswer {
		return world.ClientAnswer{URL: url, Silent: etcd.Explain(context.DeadlineExceeded)}
	})
}

func (r *Recent) askPeer(ctx context.Context, url string, ask func(context.Context) world.PeerAnswer) world.PeerAnswer {
	if r == nil {
		return ask(ctx)
	}
	return r.peers.run(ctx, r.life, url, ask, func(time.Duration) world.PeerAnswer {
		return world.PeerAnswer{URL: url, Silent: etcd.Explain(context.DeadlineExceeded)}
	})
}

func (r *Recent) heardByLeader(ctx context.Context, silent []world.MemberID, listen func(context.Context) []world.MemberID) []world.MemberID {
	if r == nil {
		return listen(ctx)
	}
	return r.heard.get(ctx, r.life, silent, 0, listen)
}

func (r *Recent) resolve(ctx context.Context, names []string, resolve func(context.Context) map[string]world.Resolution) map[string]world.Resolution {
	if r == nil {
		return resolve(ctx)
	}
	return r.names.get(ctx, r.life, names, namesLast, resolve)
}

// listing is a value that was decoded from etcd's keys.
type listing[V world.SubnetStore | *memory.Mirror] struct {
	value V
	reads *etcd.Recording
	at    time.Time
}

// refresh lists the keys every time, and reads their values only if one has changed. It returns the
// revision at which the kept value still holds, or 0 if it read the values again.
func (l *listing[V]) refresh(ctx context.Context, kv pb.KVClient, read func(pb.KVClient) (V, error)) (revision int64, err error) {
	if l.reads != nil && time.Since(l.at) < valuesLast {
		if revision = l.reads.HoldsAt(ctx, kv); revision != 0 {
			return revision, nil
		}
	}
	*l = listing[V]{}
	reads := &etcd.Recording{KVClient: kv}
	if l.value, err = read(reads); err == nil {
		l.reads, l.at = reads, time.Now()
	}
	return 0, err
}

func (r *Recent) readMirror(ctx context.Context, kv pb.KVClient) (*memory.Mirror, error) {
	if r == nil {
		return memory.ReadMirror(ctx, kv)
	}
	revision, err := r.mirror.refresh(ctx, kv, func(kv pb.KVClient) (*memory.Mirror, error) { return memory.ReadMirror(ctx, kv) })
	if revision == 0 {
		return r.mirror.value, err
	}
	mirror := *r.mirror.value
	mirror.Revision = revision
	return &mirror, nil
}

func (r *Recent) readSubnets(ctx context.Context, kv pb.KVClient, network *schema.Network) (world.SubnetStore, error) {
	if r == nil {
		return subnet.Read(ctx, kv, *network)
	}
	if r.network != network {
		r.network, r.subnets = network, listing[world.SubnetStore]{}
	}
	known := r.subnets.value.Records
	revision, err := r.subnets.refresh(ctx, kv, func(kv pb.KVClient) (world.SubnetStore, error) { return subnet.Read(ctx, kv, *network, known...) })
	store := r.subnets.value
	if revision != 0 {
		store.Revision = revision
	}
	return store, err
}

// Relist makes the next observation read every value again.
func (r *Recent) Relist() {
	r.mirror, r.subnets = listing[*memory.Mirror]{}, listing[world.SubnetStore]{}
}

func (r *Recent) tidy(obs *Observation) {
	if r == nil {
		return
	}
	r.clients.tidy()
	r.peers.tidy()
	if obs.Mirror == nil {
		r.Relist()
	}
}
