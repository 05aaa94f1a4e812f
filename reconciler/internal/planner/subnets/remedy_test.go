package subnets_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// remedy is one way out that a blocker names. Without follow, its etcdctl command is run.
type remedy struct {
	says   string
	follow func(*lab)
}

var (
	byPruning  = remedy{"`quorate apply --prune`", func(l *lab) { l.Prune = true }}
	byDeleting = func(key string) remedy { return remedy{says: "`etcdctl del " + key + "`"} }
	byPinning  = func(node, cidr string) remedy {
		return remedy{"in nodes." + node + ".subnets", func(l *lab) { l.pin(node, cidr) }}
	}
	byAddress = remedy{"nodes.c.address to an", func(l *lab) { l.node("c").Address = addressOf("c") }}
	byOptOut  = remedy{"nodes.c.subnets to []", func(l *lab) { l.node("c").NoSubnet = true }}
)

func TestRemediesClearTheirBlockers(t *testing.T) {
	for _, c := range []struct {
		name     string
		start    func(*testing.T) *lab
		fault    func(*lab)
		code     world.Code
		node     string
		remedies []remedy
	}{
		{"missing node", settled, func(l *lab) { l.omit("a") }, world.SubnetHeld, "a",
			[]remedy{byPruning, {"add the node to the files", func(l *lab) { l.declare("a") }}}},
		{"missing node without a record", settled, func(l *lab) { l.omit("a"); l.lose("a") }, world.SubnetHeld, "a",
			[]remedy{byPruning}},
		{"unknown flannel host", settledFlannel, func(l *lab) { l.put("c", "10.0.5.0/24") }, world.SubnetHeld, "192.0.2.3",
			[]remedy{byPruning, {"add the node to the files", func(l *lab) { l.declare("c") }}}},
		{"too many missing", settled, func(l *lab) { l.omit("a", "b"); l.MaxPrune = 1 }, world.SubnetHeld, "a",
			[]remedy{{"policy.maxPrune.subnets to 2 and run `quorate apply --prune`", func(l *lab) { l.MaxPrune, l.Prune = 2, true }}}},
		{"too many to prune", settled, func(l *lab) { l.omit("a", "b"); l.MaxPrune, l.Prune = 1, true }, world.PruneLimit, "",
			[]remedy{{"policy.maxPrune.subnets to 2", func(l *lab) { l.MaxPrune = 2 }}, {"back in the files", func(l *lab) { l.declare("a", "b") }}}},
		{"overlap with a stranger", settled, func(l *lab) { l.put("x", "10.0.0.128/25") }, world.SubnetOverlap, "a",
			[]remedy{byDeleting("/p/x")}},
		{"overlap of two nodes", settled, func(l *lab) { l.put("a", "10.0.1.0/24") }, world.SubnetOverlap, "b",
			[]remedy{byPinning("a", "10.0.3.0/24")}},
		{"overlap with a held node", settled, func(l *lab) { l.omit("a"); l.put("a", "10.0.1.0/24") }, world.SubnetOverlap, "b",
			[]remedy{byPruning}},
		{"lost and taken by a stranger", settled, func(l *lab) { l.lose("a"); l.put("x", "10.0.0.0/24") }, world.SubnetTaken, "a",
			[]remedy{byDeleting("/p/x")}},
		{"lost and taken by a node", settled, func(l *lab) { l.lose("a"); l.declare("c"); l.put("c", "10.0.0.0/24") }, world.SubnetTaken, "a",
			[]remedy{byPinning("a", "10.0.3.0/24"), byPinning("c", "10.0.3.0/24")}},
		{"pin on a held subnet", settled, func(l *lab) { l.omit("a"); l.lose("a"); l.pin("c", "10.0.0.0/24") }, world.SubnetTaken, "c",
			[]remedy{byPruning}},
		{"malformed", settled, func(l *lab) { l.put("a").Malformed = "not JSON" }, world.SubnetMalformed, "a",
			[]remedy{byDeleting("/p/a"), {"Correct the value", func(l *lab) { l.put("a", "10.0.0.0/24") }}}},
		{"encrypted", settled, func(l *lab) {
			record := l.put("a")
			record.Malformed, record.Encrypted = "encrypted", true
			l.declare("c")
			l.pin("b", "10.0.3.0/24")
		}, world.SubnetEncrypted, "a", []remedy{{"Set kubernetes.kubeconfig", func(l *lab) { l.put("a", "10.0.0.0/24") }}}},
		{"encrypted configuration", settled, func(l *lab) {
			l.storeConfig()
			l.Store.Config.Malformed, l.Store.Config.Encrypted = "encrypted", true
			l.declare("c")
			l.retire("a")
		}, world.SubnetEncrypted, "", []remedy{{"Set kubernetes.kubeconfig", func(l *lab) { l.storeConfig("10.0.0.0/22:24") }}}},
		{"exhausted flannel", settledFlannel, func(l *lab) { l.declare("c", "d", "e", "f", "g"); l.apply(); l.declare("h") }, world.SubnetExhausted, "h",
			[]remedy{{"Widen the range in network.ranges and in /p/config", func(l *lab) {
				l.Network.Ranges = parseRanges("10.0.0.0/20:24")
				l.storeConfig("10.0.0.0/20:24")
			}}}},
		{"exhausted", settled, func(l *lab) { l.declare("c", "d"); l.apply(); l.declare("e") }, world.SubnetExhausted, "e", []remedy{
			{"Add a range", func(l *lab) { l.Network.Ranges = parseRanges("10.0.0.0/22:24", "10.1.0.0/22:24") }},
			{"`state: \"absent\"`", func(l *lab) { l.retire("a") }},
		}},
		{"mismatch", settled, func(l *lab) { l.storeConfig("10.0.0.0/16:24"); l.declare("c") }, world.NetworkMismatch, "",
			[]remedy{{`[{cidr: "10.0.0.0/16", nodePrefix: 24}]`, func(l *lab) { l.Network.Ranges = parseRanges("10.0.0.0/16:24") }}}},
		{"malformed configuration", settled, func(l *lab) { l.storeConfig(); l.Store.Config.Malformed = "not JSON"; l.declare("c") },
			world.NetworkMismatch, "", []remedy{byDeleting("/p/config")}},
		{"pin beyond Max", settledFlannel, func(l *lab) {
			l.Store.Config.Ranges[0].Max = netip.MustParseAddr("10.0.4.0")
			l.pin("a", "10.0.5.0/24")
		}, world.NetworkMismatch, "a", []remedy{byPinning("a", "10.0.4.0/24"), {"remove the pin", func(l *lab) { l.pin("a") }}}},
		{"two records", settledFlannel, func(l *lab) { l.put("b", "10.0.0.0/24") }, world.SubnetDuplicate, "b",
			[]remedy{byDeleting("/p/10.0.0.0-24")}},
		{"shared address", settledFlannel, func(l *lab) { l.node("c").Address = addressOf("a") }, world.SubnetDuplicate, "c",
			[]remedy{byAddress, byOptOut}},
		{"unresolved", settled, func(l *lab) { l.node("c").Address = "c.example.com" }, world.AddressUnknown, "c",
			[]remedy{byAddress, {"Make c.example.com resolve", func(l *lab) { l.resolve("c.example.com", addressOf("c")) }}}},
		{"wrong family", settled, func(l *lab) { l.node("c").Address = "2001:db8::1" }, world.AddressUnknown, "c",
			[]remedy{byAddress, byOptOut}},
		{"unreadable", settled, func(l *lab) { l.Store.Unknown = "no leader" }, world.SubnetsUnknown, "",
			[]remedy{{"quorum", func(l *lab) { l.Store.Unknown = "" }}}},
	} {
		for _, way := range c.remedies {
			t.Run(c.name, func(t *testing.T) {
				l := c.start(t)
				c.fault(l)
				plan := l.apply()
				i := slices.IndexFunc(plan.Blocked, func(p world.Problem) bool { return p.Code == c.code && p.Node == c.node })
				if i < 0 || len(plan.Steps) > 0 {
					t.Fatalf("got %q, want no steps and %s of %q", summary(plan), c.code, c.node)
				}
				printed := plan.Blocked[i].Remedy
				if !strings.Contains(printed, way.says) {
					t.Fatalf("the remedy %q does not say %q", printed, way.says)
				}
				if way.follow != nil {
					way.follow(l)
				} else {
					l.runRemedy(printed)
				}
				if blocked := l.apply().Blocked; len(blocked) > 0 {
					t.Fatalf("after %q, still %+v", way.says, blocked)
				}
				l.Prune = false
				l.expect()
				if use := l.plan().Use; use.Present != use.Wanted {
					t.Errorf("after %q: %+v", way.says, use)
				}
			})
		}
	}
}

func TestRemediesClearTheirWarnings(t *testing.T) {
	narrow := func(l *lab) { l.Network.Ranges = parseRanges("10.0.1.0/24:24", "10.9.0.0/16:24") }
	dualStack := func(l *lab) { l.Store.Config, l.Network.Ranges = nil, parseRanges("10.0.0.0/21:24", "fd00::/48:64") }
	for _, c := range []struct {
		name     string
		start    func(*testing.T) *lab
		fault    func(*lab)
		code     world.Code
		remedies []remedy
	}{
		{"outside the ranges", settled, narrow, world.SubnetOutOfRange, []remedy{byPinning("a", "10.9.0.0/24"),
			{"add the subnet's range", func(l *lab) { l.Network.Ranges = append(l.Network.Ranges, parseRanges("10.0.0.0/24:24")...) }}}},
		{"below Min", settledFlannel, func(l *lab) { l.Store.Config.Ranges[0].Min = netip.MustParseAddr("10.0.2.0") }, world.SubnetOutOfRange,
			[]remedy{byPinning("a", "10.0.5.0/24")}},
		{"a family too few", settledFlannel, func(l *lab) { l.retire("b"); l.apply(); dualStack(l) }, world.SubnetOutOfRange,
			[]remedy{byPinning("a", "fd00:0:0:1::/64")}},
		{"a family too many", settledFlannel, func(l *lab) { l.put("c", "10.0.5.0/24", "fd00:0:0:1::/64"); l.declare("c") }, world.SubnetOutOfRange,
			[]remedy{{"nodes.c.subnets to [], run `quorate apply`, and remove that line", func(l *lab) {
				l.node("c").NoSubnet = true
				l.apply()
				l.node("c").NoSubnet = false
			}}}},
		{"renumbered by another", settled, func(l *lab) { l.put("a", "10.0.3.0/24") }, world.SubnetChanged,
			[]remedy{{"Run `quorate apply`", func(l *lab) { l.apply() }}, byPinning("a", "10.0.0.0/24")}},
		{"another prefix", settled, func(l *lab) { l.Network.KeyPrefix, l.Store = "/q", world.SubnetStore{} }, world.SubnetStoreChanged,
			[]remedy{{"Run `quorate apply`", func(l *lab) { l.apply() }}, {`network.keyPrefix to "/p"`, func(l *lab) { l.Network.KeyPrefix = "/p" }}}},
	} {
		for _, way := range c.remedies {
			t.Run(c.name, func(t *testing.T) {
				l := c.start(t)
				c.fault(l)
				warnings := l.plan().Plan.Warnings
				if len(warnings) != 1 || warnings[0].Code != c.code || !strings.Contains(warnings[0].Remedy, way.says) {
					t.Fatalf("got %+v, want %s with a remedy that says %q", warnings, c.code, way.says)
				}
				way.follow(l)
				if plan := l.apply(); len(plan.Warnings)+len(plan.Blocked) > 0 {
					t.Errorf("after %q, still %q", way.says, summary(plan))
				}
			})
		}
	}
}

func TestRemediesQuoteKeys(t *testing.T) {
	for name, want := range map[string]string{
		"x'; echo $(y) &": `etcdctl del '/p/x'\''; echo $(y) &'`,
		"a\x00\x1b":       `printf '\n%s\n\n\n' 'del "/p/a\x00\x1b"' | etcdctl txn`,
	} {
		l := settled(t)
		l.put(name).Malformed = "bad"
		problem := l.plan().Plan.Blocked[0]
		if !strings.Contains(problem.Remedy, want) || strings.ContainsAny(problem.Node+problem.Message+problem.Remedy, "\x00\x1b") {
			t.Errorf("got %q, want printable text with %s", problem, want)
		}
	}
}
