package schema

import (
	"errors"
	"strings"
	"testing"
)

func TestMalformed(t *testing.T) {
	checkVerdicts(t, []verdict{
		{"empty", "", 1, "empty", "this file is empty"},
		{"only comments", "// nodes\n\n", 1, "empty", "holds only comments"},
		{"cut short", oneMember + "\nnodes: w1: {\naddress: \"10.0.1.1\"", 3, "syntax", "expected '}'"},
		{"unclosed string", oneMember + "\nnodes: w1: address: \"10.0.1.1\n", 2, "syntax", "not terminated"},
		{"merge conflict", oneMember + "\n<<<<<<< HEAD\n_a: 1\n=======\n_a: 2\n>>>>>>> main\n", 4, "syntax", "expected"},
		{"no-break space", oneMember + "\npolicy:\u00a0prune: true", 2, "syntax", "plain spaces"},
		{"address without quotes", oneMember + "\nnodes: w1: address: 10.0.1.1", 2, "syntax", "double quotes"},
		{"word without quotes", oneMember + "\nnodes: w1: {address: \"a\", role: worker}", 2, "cue", "put the word in double quotes"},
		{"two values", oneMember + "\ncluster: name: \"other\"", 2, "cue", "cluster.name: conflicting values"},
		{"no value", oneMember + "\nnodes: w1: address: string", 2, "incomplete", "nodes.w1.address: has no single value"},
		{"own template", oneMember + "\nnodes: [string]: address: \"127.0.0.1\" | \"a\"\nnodes: w1: address: \"b\"", 3, "cue", "none of the alternatives"},
		{"unknown import", "import \"example.com/x\"\n" + oneMember + "nodes: x.nodes", 1, "import", "there is no cue.mod/module.cue"},
		{"embedded file", "@extern(embed)\n" + oneMember, 1, "unsupported", "reads only .cue files"},
		{"UTF-16", "c\x00l\x00", 1, "encoding", "UTF-16"},
		{"Latin-1", oneMember + "\n// caf\xe9", 2, "encoding", "0xe9"},
		{"zeroed tail", oneMember + "\n\n\x00\x00\x00", 3, "encoding", "NUL"},
		{"lines count alike with CRLF", "\ufeff" + oneMember + "\r\n\r\npolicy: prune: 1\r\n", 3, "wrong-type", "policy.prune"},
	})
}

func TestMisspeltOrMissing(t *testing.T) {
	checkVerdicts(t, []verdict{
		{"top-level field", header + "\nnode: cp1: {address: \"127.0.0.1\", role: \"etcd\"}", 2, "unknown-field", `Did you mean "nodes"?`},
		{"required field", oneMember + "\nnodes: w1: addrss: \"10.0.1.1\"", 2, "unknown-field", `Did you mean "address"?`},
		{"case", oneMember + "\netcd: datadir: \"/data/etcd\"", 2, "unknown-field", `Did you mean "dataDir"?`},
		{"a typo that is a field elsewhere", oneMember + "\nclient: app: dir: \"/a\"", 2, "unknown-field", `Did you mean "clients"?`},
		{"placeholder", oneMember + "\netcd: listenClientURLs: [\"http://{adress}:2379\"]", 2, "invalid-value", "The host {address} stands for"},
		{"placeholder without a port", oneMember + "\netcd: listenClientURLs: [\"http://{address}\"]", 2, "invalid-value", "has no port"},
		{"misplaced", oneMember + "\nnodes: cp1: dataDir: \"/data/etcd\"", 2, "unknown-field", "It belongs under `etcd`"},
		{"per-node field at the top", oneMember + "\netcd: quarantineCluster: \"1\"", 2, "unknown-field", "a node's own `etcd`"},
		{"helper", oneMember + "\nracks: 3", 2, "unknown-field", "begin its name with _"},
		{"hidden helper", oneMember + "\n_racks: 3\n#Rack: int", 0, "", ""},
		{"role", header + "\nnodes: a: {address: \"127.0.0.1\", role: \"ectd\"}", 2, "invalid-value", `Did you mean "etcd"?`},
		{"state", oneMember + "\nnodes: cp1: state: \"Absent\"", 2, "invalid-value", `Did you mean "absent"?`},
		{"quoted port", oneMember + "\netcd: peerPort: \"2380\"", 2, "wrong-type", "without the quotes"},
		{"port out of range", oneMember + "\netcd: peerPort: 65536", 2, "invalid-value", "from 1 to 65535"},
		{"duration without a unit", oneMember + "\npolicy: joinTimeout: \"5\"", 2, "invalid-value", "not a positive duration"},
		{"no address", oneMember + "\nnodes: w1: {}", 2, "missing-field", "nodes.w1: address is required"},
		{"no cluster", `etcd: {access: "local", runner: "process"}, nodes: a: {address: "::1", role: "etcd"}`, 1, "missing-field", "cluster is required"},
		{"no nodes", header, 1, "no-members", "no present node"},
	})
}

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	config, err := tree{
		"b.cue": "package c\nnodes: w1: address: \"10.0.1.300\"\nnodes: w2: {address: \"a\", address: \"b\"}",
		"a.cue": "package c\n" + oneMember + "\npolicy: prun: true",
	}.load()
	expectRefusal(t, config, err,
		problem{"a.cue:3", "unknown-field", "policy.prun"},
		problem{"b.cue:2", "invalid-value", "nodes.w1.address"},
		problem{"b.cue:3", "cue", "nodes.w2.address"})
}

func TestErrorText(t *testing.T) {
	_, err := tree{"c.cue": oneMember + "\npolicy: prun: true"}.load()
	expectEqual(t, err.Error(),
		"c.cue:2:9: policy.prun: unknown field; allowed here are prune, maxPrune, joinTimeout, minReady, interval, pruneAfter, repairAfter\n    Did you mean \"prune\"?")

	first, _ := errors.AsType[Problem](err)
	expectEqual(t, first.Field, "policy.prun")

	_, err = tree{"c.cue": "import \"list\"\n" + oneMember + `for i in list.Range(0, 60, 1) {nodes: "w\(i)": {}}`}.load()
	lines := strings.Split(err.Error(), "\n")
	expectEqual(t, lines[2*maxShown:], []string{"... and 10 more"})
}
