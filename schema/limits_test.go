package schema

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/quorate/quorate/schema/internal/eval"
)

// withList puts a case on line 3, after an import of "list".
const withList = "import \"list\"\n" + oneMember + "\n"

// workers writes out n nodes, one on each line from line 2.
func workers(n int) string {
	var text strings.Builder
	text.WriteString("nodes: {\n")
	for i := range n {
		fmt.Fprintf(&text, "w%d: {address: \"10.1.%d.%d\"}\n", i, i/250, i%250+1)
	}
	return text.String() + "}\n"
}

// Every case is only a little past its limit, so that a broken guard fails the
// test and not the machine.
func TestExpansionIsRefused(t *testing.T) {
	const node = `{nodes: "w\(i)-\(j)": address: "w\(i)-\(j)"}`
	const ranges, loops, nodes = "list.Range has more than 10000", "more than 100000 times", "nodes: there are more than 10000 nodes"
	var cases []verdict
	for name, c := range map[string]struct{ text, says string }{
		"range":                  {`_x: list.Range(0, 10001, 1)`, ranges},
		"written list":           {"_x: [" + strings.Repeat("1,", 10001) + "]", "_x: this list has more than 10000"},
		"range in float":         {`_x: list.Range(0, 2e4, 1)`, ranges},
		"range downwards":        {`_x: list.Range(10001, 0, -1)`, ranges},
		"computed range":         {`_x: list.Range(0, div(40000, 2), 1)`, ranges},
		"nodes from a range":     {`for i in list.Range(0, 2e4, 1) let j = 0 ` + node, nodes},
		"nodes from a nest":      {`for i in list.Range(0, 101, 1) for j in list.Range(0, 100, 1) ` + node, nodes},
		"computed nest of nodes": {`_n: *101 | int, for i in list.Range(0, _n, 1) {for j in list.Range(0, _n, 1) ` + node + `}`, nodes},
		"triangle of nodes":      {`for i in list.Range(0, 150, 1) for j in list.Range(0, i, 1) ` + node, nodes},
		"nest":                   {`_l: list.Range(0, 400, 1), _x: [for i in _l for j in _l if i == j {i}]`, loops},
		"computed nest":          {`_l: list.Range(0, div(800, 2), 1), _x: [for i in _l for j in _l {i}]`, loops},
		"half-computed nest":     {`_l: list.Range(0, 400, 1), _m: [for i in _l {i}], _x: [for i in _l for j in _m {i}]`, loops},
		"nest over a struct":     {`_x: [for i in _s for j in _s {i}], _s: {for i in list.Range(0, 400, 1) {"k\(i)": i}}`, loops},
		"other struct":           {`_l: list.Range(0, 101, 1), _x: {for i in _l for j in _l {"\(i)-\(j)": 1}}`, "_x: this struct has more than 10000"},
	} {
		cases = append(cases, verdict{name, withList + c.text, 3, "too-large", c.says})
	}
	checkVerdicts(t, cases)
}

func TestGeneratedNodesLoad(t *testing.T) {
	const node = `{nodes: "w\(i)-\(j)": address: "w\(i)-\(j)"}`
	for name, c := range map[string]struct {
		text    string
		workers int
	}{
		"range":           {`for i in list.Range(0, 5000, 1) let j = 0 ` + node, 5000},
		"computed nest":   {`_n: *50 | int, for i in list.Range(0, _n, 1) for j in list.Range(0, 2*_n, 1) ` + node, 5000},
		"racks of a size": {`for i, rack in [{n: 2}, {n: 3}] for j in list.Range(0, rack.n, 1) ` + node, 5},
		"triangle":        {`for i in list.Range(0, 20, 1) for j in list.Range(0, i, 1) ` + node, 190},
		"filtered early":  {`_l: list.Range(0, 400, 1), for i in _l if i < 2 for j in _l ` + node, 800},
		"filtered late":   {`_l: list.Range(0, 101, 1), for i in _l for j in _l if i == j ` + node, 101},
		"empty list":      {`for i in list.Range(0, 0, 1) for j in [] ` + node, 0},
		"from a list":     {`_l: [for i in list.Range(0, 3, 1) {"w\(i)": address: "w\(i)"}], for n in _l {nodes: n}`, 3},
	} {
		t.Run(name, func(t *testing.T) {
			expectEqual(t, len(mustLoad(t, withList+c.text).Nodes), 1+c.workers)
		})
	}
}

func TestNodeLimit(t *testing.T) {
	expectEqual(t, len(mustLoad(t, oneMember+workers(eval.MaxNodes-1)).Nodes), eval.MaxNodes)
	checkVerdicts(t, []verdict{
		{"written out", oneMember + workers(eval.MaxNodes), eval.MaxNodes + 1, "too-large", "more than 10000 nodes"},
		{
			"known only once evaluated", withList + `for i in list.Range(0, 10000, 1) {nodes: "w\(i)": address: "w\(i)"}`,
			3, "too-large", "more than 10000 nodes",
		},
	})
}

func TestSizeLimits(t *testing.T) {
	padded := func(size int) string { return oneMember + "//" + strings.Repeat("x", size-len(oneMember)-2) }
	_, err := Load(tree{"c.cue": padded(maxBytes)}.write(t))
	must(t, err)

	large := tree{"a.cue": workerText, "c.cue": padded(maxBytes)}
	config, err := Load(large.write(t))
	expectRefusal(t, config, err, problem{"c.cue", "too-large", "4 MiB"})
	config, err = large.load()
	expectRefusal(t, config, err, problem{"c.cue", "too-large", "4 MiB"})

	many := tree{}
	for i := range maxFiles + 1 {
		many[fmt.Sprintf("%d.cue", i)] = workerText
	}
	config, err = many.load()
	expectRefusal(t, config, err, problem{"", "too-large", "more than 2000 .cue files"})
}

// largeFolder holds 5,000 nodes, written out, that each want a subnet.
func largeFolder(tb testing.TB) string {
	tb.Helper()
	return tree{"c.cue": oneMember + `network: ranges: [{cidr: "10.128.0.0/9", nodePrefix: 24}], ` + workers(4999)}.write(tb)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	// The second collection empties the pools.
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc) //nolint:gosec // No heap has 2^63 bytes.
}

func TestConfigDoesNotKeepTheEvaluatorAlive(t *testing.T) {
	dir := largeFolder(t)
	// The first load fills CUE's global tables, which no Config holds.
	_, err := Load(dir)
	must(t, err)
	before := liveHeap()
	config, err := Load(dir)
	must(t, err)
	// The nodes and their file take under 1 MB. The evaluated values would add 1, and CUE's graph 6.
	if kept := liveHeap() - before; kept > 3<<19 {
		t.Errorf("a Config of %d nodes keeps %d bytes alive", len(config.Nodes), kept)
	}
	runtime.KeepAlive(config)
}

func BenchmarkLoad5000Nodes(b *testing.B) {
	benchmarkLoad(b, largeFolder(b))
}

// An explicit worker has an Etcd, in case it was a member.
func BenchmarkLoad5000ExplicitWorkers(b *testing.B) {
	nodes := strings.ReplaceAll(workers(4999), "{address", `{role: "worker", address`)
	benchmarkLoad(b, tree{"c.cue": oneMember + `etcd: settings: "max-wals": 3, ` + nodes}.write(b))
}

func benchmarkLoad(b *testing.B, dir string) {
	b.Helper()
	b.ReportAllocs()
	for b.Loop() {
		_, err := Load(dir)
		must(b, err)
	}
}
