package subnets_test

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// Few names, addresses and subnets, so that they collide often.
var (
	anyName   = rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f"})
	anyHost   = rapid.SampledFrom([]string{"a", "b", "c", "d", "e", "f", "x", "y"})
	anySubnet = rapid.Map(rapid.IntRange(1, 7), func(i int) string { return fmt.Sprintf("10.0.%d.%d/26", i/4, i%4*64) })
	anyIPv6   = rapid.Map(rapid.IntRange(1, 3), func(i int) string { return fmt.Sprintf("fd00:0:0:%d::/64", i) })
	anyCIDR   = rapid.OneOf(anySubnet, anySubnet, rapid.SampledFrom([]string{"10.0.1.0/25", "10.0.0.96/27", "10.9.0.0/26"}))
)

func anyLab(t *rapid.T) *lab {
	store := rapid.SampledFrom([]schema.Store{schema.StoreOpenShift4, schema.StoreFlannel}).Draw(t, "store")
	if store == schema.StoreFlannel && rapid.Bool().Draw(t, "dual") {
		return newLab(t, store, "10.0.0.0/23:26", "fd00::/62:64")
	}
	return newLab(t, store, "10.0.0.0/23:26")
}

// edits are changes to the files that the schema would accept.
func (l *lab) edits() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"declare": func(t *rapid.T) { l.node(anyName.Draw(t, "node")).State = schema.StatePresent },
		"retire":  func(t *rapid.T) { l.retire(anyName.Draw(t, "node")) },
		"omit":    func(t *rapid.T) { l.omit(anyName.Draw(t, "node")) },
		"prune": func(t *rapid.T) {
			l.Prune, l.MaxPrune = rapid.Bool().Draw(t, "prune"), rapid.IntRange(0, 3).Draw(t, "max")
		},
	}
}

// Whatever happens, lab.apply's promises hold: no write makes an overlap or touches
// a malformed record, one pass is enough, and memory then rests.
func TestAnyHistoryConverges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := anyLab(t)
		dual := len(l.Network.Ranges) == 2
		actions := l.edits()
		maps.Copy(actions, map[string]func(*rapid.T){
			"pin": func(t *rapid.T) {
				pins := []string{anySubnet.Draw(t, "pin")}
				if dual {
					pins = append(pins, anyIPv6.Draw(t, "pin"))[rapid.IntRange(0, 1).Draw(t, "from"):]
				}
				for i, node := range l.Nodes {
					if overlap(node.Subnets, prefixes(pins...)) {
						l.Nodes[i].Subnets = nil
					}
				}
				l.pin(anyName.Draw(t, "node"), pins...)
			},
			"unpin":     func(t *rapid.T) { l.pin(anyName.Draw(t, "node")) },
			"move":      func(t *rapid.T) { l.node(anyName.Draw(t, "node")).Address = addressOf(anyHost.Draw(t, "to")) },
			"unresolve": func(t *rapid.T) { l.node(anyName.Draw(t, "node")).Address = "gone.example.com" },
			"put": func(t *rapid.T) {
				cidrs := []string{anyCIDR.Draw(t, "cidr")}
				if dual && rapid.Bool().Draw(t, "both") {
					cidrs = append(cidrs, anyIPv6.Draw(t, "cidr"))
				}
				l.put(anyHost.Draw(t, "host"), cidrs...).Malformed = rapid.SampledFrom([]string{"", "", "", "bad"}).Draw(t, "malformed")
			},
			"delete": func(t *rapid.T) {
				if len(l.Store.Records) == 0 {
					t.Skip()
				}
				l.del(l.Store.Records[rapid.IntRange(0, len(l.Store.Records)-1).Draw(t, "record")].Key)
			},
			"mismatch": func(t *rapid.T) {
				l.Store.Config = nil
				if rapid.IntRange(0, 3).Draw(t, "mismatch") == 3 {
					l.storeConfig("10.8.0.0/16:24")
				}
			},
			"crash": func(t *rapid.T) { l.crash(rapid.IntRange(0, 4).Draw(t, "writes")) },
			"apply": func(*rapid.T) { l.checkExplained(l.apply()) },
		})
		// rapid runs this one after every other action.
		actions[""] = func(*rapid.T) { l.checkShortcut() }
		t.Repeat(actions)
		l.checkExplained(l.apply())
	})
}

// checkShortcut requires that each step of a Shortcut is a step of the whole plan.
func (l *lab) checkShortcut() {
	shortcut := subnets.NewShortcut(l.Input)
	for _, held := range l.Memory.Held {
		in := l.Input
		// The record is left out as if it had just been lost, whatever else is amiss.
		in.Store.Records = slices.DeleteFunc(slices.Clone(in.Store.Records), func(r world.SubnetRecord) bool { return r.Key == held.Key })
		if step, ok := shortcut.Restore(in, held.Key); ok {
			if plan := subnets.Plan(in).Plan; !slices.ContainsFunc(plan.Steps, func(s world.Step) bool { return reflect.DeepEqual(s, step) }) {
				l.t.Fatalf("the shortcut returns %+v, but the plan is %q", step, summary(plan))
			}
		}
	}
}

func TestAShortcutAnswersOnlyForALossThatNothingElseBearsOn(t *testing.T) {
	for _, store := range []schema.Store{schema.StoreOpenShift4, schema.StoreFlannel} {
		l := newLab(t, store, "10.0.0.0/22:24")
		l.declare("a", "b")
		l.apply()
		held, shortcut := l.Memory.Held["a"], subnets.NewShortcut(l.Input)
		if step, ok := shortcut.Restore(l.Input, held.Key); ok {
			t.Errorf("%s: %+v for a record that is there", store, step)
		}
		l.lose("a")
		if step, ok := shortcut.Restore(l.Input, held.Key); !ok || step.Node != "a" || !slices.Equal(step.Subnet().CIDRs, held.CIDRs) {
			t.Errorf("%s: %+v for the lost %v", store, step, held.CIDRs)
		}
		shortcut.Note(l.put("x", netip.PrefixFrom(held.CIDRs[0].Addr(), 25).String()))
		if step, ok := shortcut.Restore(l.Input, held.Key); ok {
			t.Errorf("%s: %+v for a subnet that is taken", store, step)
		}
	}
}

// checkExplained requires a blocker wherever a node is left without a record.
func (l *lab) checkExplained(plan world.Plan) {
	if use := l.plan().Use; use.Present < use.Wanted && len(plan.Blocked) == 0 {
		l.t.Fatalf("%+v, and nothing is blocked", use)
	}
}

// Without pins and outside writers, a node keeps its subnet through lost records
// and new addresses, and gets a freed one only if it had it or no other is left.
func TestSubnetsAreStickyAndFreedOnesComeLast(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := anyLab(t)
		has := map[string][]netip.Prefix{}
		lastUser := map[netip.Prefix]string{}
		moves := 100
		actions := l.edits()
		actions["move"] = func(t *rapid.T) {
			moves++
			l.node(anyName.Draw(t, "node")).Address = fmt.Sprintf("198.18.%d.%d", moves/256, moves%256)
		}
		actions["wipe"] = func(*rapid.T) { l.Store.Records = nil }
		actions["apply"] = func(t *rapid.T) {
			var reused []netip.Prefix
			for _, step := range l.apply().Steps {
				cidrs := step.Subnet().CIDRs
				switch step.Action {
				case world.SubnetRelease:
				case world.SubnetAllocate:
					if has[step.Node] != nil {
						t.Fatalf("%s had %v and is given %v", step.Node, has[step.Node], cidrs)
					}
					if user := lastUser[cidrs[0]]; user != "" && user != step.Node {
						reused = append(reused, cidrs[0])
					}
					has[step.Node], lastUser[cidrs[0]] = cidrs, step.Node
				default:
					if !slices.Equal(cidrs, has[step.Node]) {
						t.Fatalf("%s moves %s from %v to %v", step.Action, step.Node, has[step.Node], cidrs)
					}
				}
			}
			capacity := 8
			if l.Network.Store == schema.StoreFlannel {
				capacity = 7
			}
			if len(reused) > 0 && len(lastUser) < capacity {
				t.Fatalf("%v is reused although only %d subnets were ever used", reused, len(lastUser))
			}
			for name := range has {
				i := slices.IndexFunc(l.Nodes, func(n schema.Node) bool { return n.Name == name })
				_, held := l.Memory.Held[name]
				if i >= 0 && l.Nodes[i].State == schema.StateAbsent || i < 0 && l.Prune && !held {
					delete(has, name)
				} else if !slices.Equal(l.Memory.Held[name].CIDRs, has[name]) {
					t.Fatalf("%s had %v and now has %v", name, has[name], l.Memory.Held[name].CIDRs)
				}
			}
		}
		t.Repeat(actions)
	})
}
