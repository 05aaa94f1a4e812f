package subnet_test

import (
	"fmt"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
)

const benchNodes = 5000

// BenchmarkWriteFirstAllocation includes the work of etcd, with its syncs to disk.
func BenchmarkWriteFirstAllocation(b *testing.B) {
	for _, store := range allStores {
		b.Run(string(store), func(b *testing.B) {
			r := newRig(b, startEtcd(b, func(c *embed.Config) { c.UnsafeNoFsync = false }), store)
			r.declareMany(benchNodes)
			steps := r.plan().Steps
			for i := 0; b.Loop(); i++ {
				// Under a prefix that nobody has used, the store is as empty as it was read.
				r.Network.KeyPrefix = fmt.Sprint("/run", i)
				if r.must(r.write(steps)); len(r.done) != benchNodes {
					b.Fatalf("%d steps were done", len(r.done))
				}
			}
		})
	}
}

// BenchmarkReadAndPlanNothing includes the work of etcd, in time and in memory.
func BenchmarkReadAndPlanNothing(b *testing.B) {
	for _, store := range allStores {
		b.Run(string(store), func(b *testing.B) {
			r := newRig(b, startEtcd(b), store)
			r.declareMany(benchNodes)
			r.apply()
			b.ReportAllocs()
			for b.Loop() {
				if steps := r.plan().Steps; len(steps) > 0 || len(r.Store.Records) != benchNodes {
					b.Fatalf("%d steps for %d records", len(steps), len(r.Store.Records))
				}
			}
		})
	}
}
