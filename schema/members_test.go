package schema

import (
	"fmt"
	"testing"
)

// nodeLine is a node on a line of its own.
func nodeLine(name, address, fields string) string {
	return fmt.Sprintf("\nnodes: %q: {address: %q, %s}", name, address, fields)
}

func memberLine(name, address, etcd string) string {
	return nodeLine(name, address, `role: "etcd", etcd: {`+etcd+`}`)
}

func TestAddresses(t *testing.T) {
	pair := func(a, b string) string { return oneMember + nodeLine("a", a, "") + nodeLine("b", b, "") }
	third := memberLine("cp3", "127.0.0.3", "")
	checkVerdicts(t, []verdict{
		{"same", pair("10.0.1.1", "10.0.1.1"), 3, "duplicate-address", "also the address of a (c.cue:2:"},
		{"same but for case", pair("w.example.com", "W.Example.com."), 3, "duplicate-address", "w.example.com"},
		{"same IPv6", pair("fd00::1", "FD00:0::01"), 3, "duplicate-address", "fd00::1"},
		{"a retired node's", pair("10.0.1.1", "10.0.1.1") + `, nodes: a: state: "absent"`, 0, "", ""},
		{"a retired member's, with its ports", oneMember + nodeLine("old", "127.0.0.1", `role: "etcd", state: "absent"`), 0, "", ""},
		{"loopback workers", pair("127.0.0.1", "localhost"), 0, "", ""},
		{"loopback on other ports", oneMember + memberLine("cp2", "127.0.0.1", "clientPort: 3379, peerPort: 3380") + third, 0, "", ""},
		{"loopback on one port", oneMember + memberLine("cp2", "localhost", "clientPort: 3379") + third, 2, "duplicate-url", "collides with cp1's peer URL"},
		{"a member's own two ports", oneMember + "\netcd: peerPort: 2379", 2, "duplicate-url", "cp1's client URL"},
		{
			"wildcard listener", oneMember + "etcd: insecure: true" + memberLine("cp2", "127.0.0.2", `listenPeerURLs: ["http://0.0.0.0:2380"]`) + third,
			2, "duplicate-url", "http://0.0.0.0:2380",
		},
		{"with a port", pair("a", "10.0.1.1:22"), 3, "invalid-value", "more than an address"},
		{"a network", pair("a", "10.0.1.1/24"), 3, "invalid-value", "is a network"},
		{"leading zero", pair("a", "10.0.01.1"), 3, "invalid-value", "leading zeros"},
		{"unspecified", pair("a", "0.0.0.0"), 3, "invalid-value", "not the address of one machine"},
		{"zone", pair("a", "fe80::1%eth0"), 3, "invalid-value", "zone"},
	})
}

func TestMembers(t *testing.T) {
	checkVerdicts(t, []verdict{
		{"all retired", oneMember + `nodes: cp1: state: "absent"`, 1, "no-members", "quorate destroy"},
		{"settings without a role", oneMember + nodeLine("b", "127.0.0.2", "etcd: peerPort: 1"), 2, "etcd-without-role", "no role"},
		{"plain HTTP", header + memberLine("a", "10.0.0.11", ""), 2, "insecure", "insecure: true"},
		{"https", header + memberLine("a", "::1", `peerURLs: ["https://[::1]:2380"]`), 2, "missing-tls", "need tls.peer"},
		{"URL without a port", header + memberLine("a", "::1", `peerURLs: ["http://localhost"]`), 2, "invalid-value", "no port"},
		{"name that leaves the folder", oneMember + nodeLine("../w", "a", ""), 2, "invalid-value", "not a valid name"},
		{"names alike but for case", oneMember + nodeLine("CP1", "a", ""), 2, "duplicate-name", "only by case"},
		{"member names", oneMember + memberLine("b", "127.0.0.2", `name: "cp1"`) + memberLine("c", "127.0.0.3", ""), 2, "duplicate-name", `"cp1" too`},
		{"owned flag", oneMember + "\netcd: settings: \"force-new-cluster\": true", 2, "owned-setting", "Quorate owns"},
		{"flag as a variable", oneMember + "\netcd: settings: ETCD_LOG_LEVEL: \"warn\"", 2, "invalid-value", `Did you mean "log-level"?`},
		{"cluster ID", oneMember + "\nnodes: cp1: etcd: quarantineCluster: \"0\"", 2, "invalid-value", "not a cluster ID"},
	})
}

func TestWarnings(t *testing.T) {
	config := mustLoad(t, oneMember+memberLine("cp2", "127.0.0.2", `settings: "heartbeat-intervall": 1`))
	expectProblems(t, config.Warnings, []problem{
		{"c.cue:1", "even-members", "2 members tolerate no more failures than 1"},
		{"c.cue:2", "unknown-setting", `Did you mean "heartbeat-interval"?`},
	})
	config = mustLoad(t, oneMember+"\n"+`etcd: settings: "quota-backend-bytes": "8GB"`)
	expectProblems(t, config.Warnings, []problem{{"c.cue:2", "setting-refused", "Write a whole number of bytes"}})
}

func TestAListenerOnAPortThatIsNotAdvertised(t *testing.T) {
	config := mustLoad(t, oneHost+"\n"+`etcd: listenClientURLs: ["https://localhost:2379", "https://{address}:2397"]`)
	expectProblems(t, config.Warnings, []problem{{"c.cue:2", "port-not-listened", "port 2379 is advertised, but etcd would listen for other machines on port 2397"}})
	expectProblems(t, mustLoad(t, oneHost+"\n"+`etcd: listenClientURLs: ["https://localhost:2397", "https://0.0.0.0:2379"]`).Warnings, nil)
}

func TestDangerousDirs(t *testing.T) {
	t.Setenv("HOME", "/people/ops")
	var cases []verdict
	for dir, says := range map[string]string{
		"/":                "the system folder /",
		"/var/lib/":        "the system folder /var/lib",
		"/var/lib/etcd/..": "the system folder /var/lib",
		"/usr/bin/etcd":    "in the system folder /usr/bin",
		"/home/ann":        "home folder",
		"/people":          "home folder",
		".":                "the configuration folder",
		".git/etcd":        "a .git folder",
		"/var/lib/quorate": "the state folder",
		"/data/a.quorate":  "Quorate's own records",
	} {
		for _, field := range []string{"dataDir", "walDir"} {
			cases = append(cases, verdict{field + " " + dir, fmt.Sprintf("%s\netcd: %s: %q", oneMember, field, dir), 2, "dangerous-dir", says})
		}
	}
	checkVerdicts(t, append(cases, []verdict{
		{"stateDir", oneMember + "\ncluster: stateDir: \"/tmp\"", 2, "dangerous-dir", "system folder"},
		{"tilde", oneMember + "\netcd: dataDir: \"~/etcd\"", 2, "invalid-value", "does not expand"},
		{"variable", oneMember + "\netcd: dataDir: \"$HOME/etcd\"", 2, "invalid-value", "does not expand"},
		{"the usual one", oneMember + `etcd: dataDir: "/var/lib/etcd"`, 0, "", ""},
	}...))
}

func TestOverlappingDirs(t *testing.T) {
	second := func(etcd string) string {
		return oneMember + `nodes: cp1: etcd: dataDir: "/data/a"` + memberLine("cp2", "127.0.0.2", etcd) + memberLine("cp3", "127.0.0.3", "")
	}
	checkVerdicts(t, []verdict{
		{"same", second(`dataDir: "/data/a/"`), 2, "overlapping-dirs", "is also cp1's dataDir"},
		{"nested", second(`walDir: "/data/a/b"`), 2, "overlapping-dirs", "is inside cp1's dataDir"},
		{"common prefix", second(`dataDir: "/data/ab"`), 0, "", ""},
		{"log is the data dir", second(`dataDir: "/data/b", walDir: "/data/b"`), 2, "overlapping-dirs", "is also cp2's dataDir"},
		{"log in its own data dir", second(`dataDir: "/data/b", walDir: "/data/b/wal"`), 0, "", ""},
		{"a retired member's", second("") + nodeLine("old", "127.0.0.4", `state: "absent", etcd: dataDir: "/data/a"`), 0, "", ""},
	})
}
