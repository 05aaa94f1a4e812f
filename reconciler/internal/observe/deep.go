package observe

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	readPairs     = 3
	proposalPause = 20 * time.Millisecond
)

// TimeRequests times reads and then proposals on each member, for that long or until each has answered that many proposals.
// The proposal is a request for the alarms. Every member syncs that to its log as it does a write, and it changes no key.
func TimeRequests(ctx context.Context, client *etcd.Client, serving []world.ClientAnswer, length time.Duration, proposals int) map[world.MemberID]world.Timing {
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	// The reads come first, since a slow disk that is busy with the proposals would delay them as a slow link does.
	reading, endReads := context.WithTimeout(ctx, length*2/3)
	defer endReads()
	reads := askEach(serving, func(a world.ClientAnswer) (t world.Timing) {
		_ = client.With(a.URL, func(e etcd.Endpoint) error {
			t.Quorum, t.ReadsTimed = timeReads(reading, e)
			return nil
		})
		return t
	})
	return askEach(serving, func(a world.ClientAnswer) world.Timing {
		t := reads[a.Member]
		err := client.With(a.URL, func(e etcd.Endpoint) error {
			// The first request would also time the handshake.
			_, err := e.Status(ctx)
			for err == nil && len(t.Proposals) < proposals && timing.Sleep(ctx, proposalPause) {
				began := time.Now()
				if _, err = e.Maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET}); err == nil {
					t.Proposals = append(t.Proposals, time.Since(began))
				}
			}
			return err
		})
		if deadline, _ := ctx.Deadline(); err != nil && time.Until(deadline) > proposalPause {
			t.Failure = etcd.Explain(err)
		}
		slices.Sort(t.Proposals)
		return t
	})
}

// timeReads returns what a quorum adds to a read. The way from Quorate to the member is part of both reads, and so drops out.
func timeReads(ctx context.Context, e etcd.Endpoint) (extra time.Duration, timed bool) {
	const never = time.Duration(math.MaxInt64)
	least := map[bool]time.Duration{true: never, false: never}
	for i := range 1 + 2*readPairs {
		serializable, began := i%2 == 0, time.Now()
		if _, err := e.KV.Range(ctx, &pb.RangeRequest{Key: []byte(memory.MarkerKey), KeysOnly: true, Serializable: serializable}); err != nil {
			break
		}
		least[serializable] = min(least[serializable], time.Since(began))
	}
	if least[false] == never {
		return 0, false
	}
	return max(least[false]-least[true], 0), true
}

const (
	// A page of keys should hold about pageBytes. maxPage is the size of kube-apiserver's pages, which any etcd must bear.
	pageBytes        = 8 << 20
	minPage, maxPage = 8, 500
	// maxPrefixes bounds the memory of a scan. Keys under further prefixes are counted together.
	maxPrefixes = 100_000
	// prefixDepth is how many parts of a key make its prefix, as in /registry/pods/.
	prefixDepth = 2
)

// KeyScan is the present keys by prefix, the largest first. It holds no value, and no whole key.
type KeyScan struct {
	Prefixes []world.PrefixUse
	// Total counts the keys that there were at the start. Failure is why not all were read.
	Total   int64
	Failure string
}

// ScanKeys reads the keys from one member, page by page, until ctx ends. Each page is of the newest revision, so no compaction can end the scan.
func ScanKeys(ctx context.Context, client *etcd.Client, clientURL string) (scan KeyScan) {
	uses := map[string]world.PrefixUse{}
	err := client.With(clientURL, func(e etcd.Endpoint) error {
		for from, limit := []byte{0}, int64(minPage); ; {
			page, err := e.KV.Range(ctx, &pb.RangeRequest{Key: from, RangeEnd: []byte{0}, Limit: limit, Serializable: true})
			if err != nil {
				return err
			}
			scan.Total = cmp.Or(scan.Total, page.Count)
			var size int64
			for _, pair := range page.Kvs {
				prefix, length := prefixOf(pair.Key), int64(len(pair.Key)+len(pair.Value))
				if _, known := uses[prefix]; !known && len(uses) >= maxPrefixes {
					prefix = ""
				}
				use := uses[prefix]
				uses[prefix], size = world.PrefixUse{Prefix: prefix, Keys: use.Keys + 1, Bytes: use.Bytes + length, Writes: use.Writes + pair.Version}, size+length
			}
			if !page.More || len(page.Kvs) == 0 {
				return nil
			}
			from = append(slices.Clone(page.Kvs[len(page.Kvs)-1].Key), 0)
			limit = min(max(pageBytes*limit/size, minPage), 2*limit, maxPage)
		}
	})
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && err != nil {
		scan.Failure = "the time allowed for the scan ran out"
	} else if err != nil {
		scan.Failure = etcd.Explain(err)
	}
	scan.Prefixes = slices.SortedFunc(maps.Values(uses), func(a, b world.PrefixUse) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Prefix, b.Prefix))
	})
	return scan
}

// prefixOf ends in a slash, or is empty. So the last part of a key, which may be a token, is never in it.
func prefixOf(key []byte) string {
	end := 0
	if bytes.HasPrefix(key, []byte("/")) {
		end = 1
	}
	for range prefixDepth {
		end += bytes.IndexByte(key[end:], '/') + 1
	}
	return string(key[:end])
}
