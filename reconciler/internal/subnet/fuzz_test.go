package subnet

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// A value that is adopted but cannot be written again would fail every batch that it is in.
func FuzzAdoptedValuesCanBeWritten(f *testing.F) {
	f.Add([]byte(`{"host":"a","hostIP":"192.0.2.1","metadata":{"annotations":{"k":"v"}},"subnet":"10.0.1.0/24"}`))
	f.Add([]byte(`{"host":"a","hostIP":"192.0.2.1","metadata":null,"subnet":"10.0.1.0/24"}`))
	f.Add([]byte("k8s\x00\x0a\x04\x0a\x02v1\x12\x28\x0a\x0b\x0a\x01a\x62\x06\x0a\x01k\x12\x01v\x12\x01a\x1a\x09192.0.2.1\x22\x0b10.0.1.0/24"))
	f.Add([]byte(`{"publicip":"192.0.2.1","PublicIPv6":"2001:db8::1","BackendData":{}}`))
	change := &world.SubnetChange{Address: netip.MustParseAddr("192.0.2.9"), CIDRs: []netip.Prefix{netip.MustParsePrefix("10.0.9.0/24")}}
	f.Fuzz(func(t *testing.T, value []byte) {
		for _, store := range []schema.Store{schema.StoreOpenShift4, schema.StoreOpenShift3, schema.StoreFlannel} {
			l, err := layoutOf(schema.Network{Store: store, KeyPrefix: "/p"})
			if err != nil {
				t.Fatal(err)
			}
			if config := l.config(value); (config.Malformed == "") == (len(config.Ranges) == 0) {
				t.Fatalf("%s: as a configuration, %q is %+v", store, value, config)
			}
			key := l.prefix + l.name("a", change.CIDRs)
			old := l.record(key, value)
			if old.Malformed != "" {
				continue
			}
			check := func(cidrs []netip.Prefix, written []byte, err error) {
				got := l.record(key, written)
				if err != nil || got.Malformed != "" || got.Addresses[0] != change.Address || !slices.Equal(got.CIDRs, cidrs) {
					t.Fatalf("%s: %q became %q (%s): %v", store, value, written, got.Malformed, err)
				}
			}
			written, err := l.readdress(value, change.Address)
			check(old.CIDRs, written, err)
			written, err = l.create(value, "a", change, time.Unix(0, 0))
			check(change.CIDRs, written, err)
		}
	})
}
