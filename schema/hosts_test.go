package schema

import (
	"fmt"
	"reflect"
	"testing"
)

func etcdOf(t *testing.T, text string) *Etcd {
	t.Helper()
	return mustLoad(t, text).Nodes[0].Etcd
}

func TestEveryAccessWithEveryRunner(t *testing.T) {
	for _, access := range []Access{AccessSSH, AccessLocal} {
		for _, want := range []Etcd{
			{Runner: RunnerSystemd, Join: JoinLearner, Binary: "etcd", Unit: "etcd.service", EnvFile: "/etc/etcd/etcd.env"},
			{Runner: RunnerStaticPod, Join: JoinLearner, Manifest: "/etc/kubernetes/manifests/etcd.yaml"},
			{Runner: RunnerExternal, Join: JoinExternal},
			{Runner: RunnerProcess, Join: JoinLearner, Binary: "etcd"},
		} {
			want.Access, want.Name, want.DataDir, want.TLS = access, "a", "/var/lib/etcd", &MemberTLS{}
			want.PeerURLs, want.ClientURLs = []string{"https://192.0.2.1:2380"}, []string{"https://192.0.2.1:2379"}
			want.ListenPeerURLs, want.ListenClientURLs, want.MetricsURL = want.PeerURLs, want.ClientURLs, "http://127.0.0.1:2381"
			if want.Runner == RunnerStaticPod {
				want.ListenClientURLs = []string{"https://127.0.0.1:2379", "https://192.0.2.1:2379"}
			}
			if access == AccessSSH {
				want.SSH = &SSH{Host: "192.0.2.1"}
			} else if want.Runner == RunnerProcess {
				want.Binary, want.DataDir = BuiltinBinary, ""
			}
			expectEqual(t, etcdOf(t, oneHost+fmt.Sprintf("etcd: {access: %q, runner: %q}", access, want.Runner)), &want)
		}
	}
	expectEqual(t, etcdOf(t, oneHost), etcdOf(t, oneHost+`etcd: {access: "ssh", runner: "systemd"}`))
}

func TestFieldsOfAnotherRunner(t *testing.T) {
	const pod = oneHost + `etcd: runner: "staticPod"`
	checkVerdicts(t, []verdict{
		{"in the node", pod + "\nnodes: a: etcd: unit: \"a.service\"", 2, "wrong-runner", `runner "systemd", but this node's runner is "staticPod"`},
		{"at the top", oneHost + "\netcd: probe: {}", 2, "wrong-runner", `"staticPod", which no member uses`},
		{"binary", pod + "\netcd: binary: \"etcd\"", 2, "wrong-runner", `"systemd" or "process"`},
		{"for a retired member", pod + `, etcd: unit: "a.service"` + nodeLine("b", "b", `role: "etcd", state: "absent", etcd: runner: "systemd"`), 0, "", ""},
		{"a typo in the runner", oneHost + "\netcd: {runner: \"staticpod\", probe: {}}", 2, "invalid-value", `Did you mean "staticPod"?`},
		{"a typo in the access", oneHost + "\netcd: {acess: \"local\", dataDir: \"data\"}", 2, "unknown-field", `Did you mean "access"?`},
		{"builtin over SSH", oneHost + "\netcd: {runner: \"process\", binary: \"builtin\"}", 2, "invalid-value", `only with access "local"`},
		{"builtin in a unit", oneHost + "\netcd: {access: \"local\", binary: \"builtin\"}", 2, "invalid-value", `and runner "process"`},
		{"unit without its suffix", oneHost + "\netcd: unit: \"etcd\"", 2, "invalid-value", `Did you mean "etcd.service"?`},
		{"settings of an external etcd", oneHost + `etcd: {runner: "external", settings: "max-wals": 3}`, 0, "", ""},
		{"probe without a listener", pod + "\netcd: {probe: {}, metricsURL: \"\"}", 2, "invalid-value", "no listener for metrics"},
		{"two ways to metrics", oneHost + "\netcd: {metricsPort: 1, metricsURL: \"\"}", 2, "invalid-value", "together with metricsPort"},
	})
	expectEqual(t, etcdOf(t, pod+", etcd: probe: {}").Probe, &Probe{TimeoutSeconds: 6, FailureThreshold: 8})
	expectEqual(t, etcdOf(t, pod+", etcd: probe: timeoutSeconds: 2, nodes: a: etcd: probe: failureThreshold: 3").Probe, &Probe{2, 3})
}

func TestMetricsListener(t *testing.T) {
	for text, want := range map[string]string{
		oneHost + `etcd: metricsPort: 9`:                                          "http://127.0.0.1:9",
		oneHost + `etcd: clientPort: 9`:                                           "http://127.0.0.1:2381",
		oneHost + `etcd: metricsPort: 9, nodes: a: etcd: metricsURL: ""`:          "",
		oneHost + `etcd: metricsURL: "", nodes: a: etcd: metricsPort: 9`:          "http://127.0.0.1:9",
		oneHost + `etcd: metricsURL: "HTTP://0.0.0.0:9/"`:                         "http://0.0.0.0:9",
		issued + memberLine("a", "127.0.0.2", ""):                                 "http://127.0.0.2:2381",
		issued + memberLine("a", "127.0.0.2", `runner: "staticPod", peerPort: 9`): "http://127.0.0.1:2381",
	} {
		expectEqual(t, etcdOf(t, text).MetricsURL, want)
	}
}

func TestStaticPodListensOnLoopbackOnce(t *testing.T) {
	for etcd, want := range map[string][]string{
		`clientURLs: ["https://a:9"]`:         {"https://127.0.0.1:9", "https://a:9"},
		`clientURLs: ["https://localhost:9"]`: {"https://localhost:9"},
		`listenClientURLs: ["https://a:9"]`:   {"https://a:9"},
	} {
		expectEqual(t, etcdOf(t, issued+memberLine("a", "a", `runner: "staticPod", `+etcd)).ListenClientURLs, want)
	}
}

func TestPathsOnAHost(t *testing.T) {
	t.Setenv("HOME", "/people/ops")
	var cases []verdict
	for _, field := range []string{
		`dataDir: "a"`, `walDir: "a"`, `binary: "bin/etcd"`, `envFile: "a"`, `{runner: "staticPod", manifest: "a"}`,
		`tls: peer: certFile: "a"`, `cleanup: paths: ["a"]`, `cleanup: envKeys: a: ["A"]`,
	} {
		cases = append(cases,
			verdict{"remote " + field, oneHost + "\netcd: " + field, 2, "invalid-value", "Write an absolute path"},
			verdict{"local " + field, oneHost + "etcd: access: \"local\"\netcd: " + field, 0, "", ""})
	}
	for _, dir := range []string{"/people", testDir, "/var/lib/quorate"} {
		for _, field := range []string{"dataDir: %q", "cleanup: paths: [%q]"} {
			text := oneHost + "\netcd: " + fmt.Sprintf(field, dir)
			cases = append(cases,
				verdict{"remote " + dir, text, 0, "", ""},
				verdict{"local " + dir, text + `, etcd: access: "local"`, 2, "dangerous-dir", "is or holds"})
		}
	}
	checkVerdicts(t, append(cases, []verdict{
		{"system folder", oneHost + "\netcd: dataDir: \"/var/lib\"", 2, "dangerous-dir", "system folder"},
		{"home folder", oneHost + "\netcd: dataDir: \"/home/ann\"", 2, "dangerous-dir", "home folder"},
		{"cleanup of a system folder", oneHost + "\netcd: cleanup: paths: [\"/etc/etcd/..\"]", 2, "dangerous-dir", "system folder /etc, and cleanup"},
		{"cleanup around the data", oneHost + `etcd: {dataDir: "/opt/vendor/etcd", cleanup: paths: ["/opt/vendor"]}`, 0, "", ""},
		{"env file in the data", oneHost + "\netcd: envFile: \"/var/lib/etcd/env\"", 2, "overlapping-dirs", "inside /var/lib/etcd"},
		{"manifest in the log", oneHost + "\netcd: {runner: \"staticPod\", walDir: \"/wal\", manifest: \"/wal/a.yaml\"}", 2, "overlapping-dirs", "inside /wal"},
		{"inherited by a worker alone", oneHost + "nodes: a: etcd: dataDir: \"/a\"\netcd: dataDir: \"a\"" + nodeLine("w", "w", `role: "worker"`), 2, "invalid-value", "is relative"},
	}...))

	local := etcdOf(t, oneMember+`etcd: {binary: "bin/etcd", walDir: "wal", cleanup: envKeys: {"a": ["A"], "./a": ["B"]}}`)
	expectEqual(t, []string{local.Binary, local.WALDir}, []string{testDir + "/bin/etcd", testDir + "/wal"})
	expectEqual(t, local.Cleanup, &Cleanup{EnvKeys: map[string][]string{testDir + "/a": {"A", "B"}}})
	expectEqual(t, etcdOf(t, oneHost+`etcd: cleanup: paths: ["/a"], nodes: a: etcd: cleanup: paths: []`).Cleanup, nil)
}

func TestOnlyMembersOfOneHostCollide(t *testing.T) {
	// b has a folder, a unit, an env file and a metrics port of its own, unless the case says otherwise.
	second := func(ssh, etcd string) string {
		return oneHost + `nodes: b: etcd: {dataDir: *"/b" | _, unit: *"b.service" | _, envFile: *"/b.env" | _, metricsPort: *9 | _}` +
			nodeLine("b", "192.0.2.2", `role: "etcd", ssh: {`+ssh+`}, etcd: {`+etcd+`}`) + memberLine("c", "192.0.2.3", "")
	}
	var cases []verdict
	for etcd, want := range map[string]problem{
		`dataDir: "/var/lib/etcd"`:                 {code: "overlapping-dirs", says: "is also a's dataDir"},
		`unit: "etcd.service"`:                     {code: "duplicate-file", says: "the same unit"},
		`envFile: "/etc/etcd/etcd.env"`:            {code: "duplicate-file", says: "the same envFile"},
		`metricsPort: 2381`:                        {code: "duplicate-url", says: "its own metricsPort"},
		`listenPeerURLs: ["https://0.0.0.0:2380"]`: {code: "duplicate-url", says: "0.0.0.0:2380"},
	} {
		cases = append(cases,
			verdict{"one host " + etcd, second(`host: "192.0.2.1", port: 22`, etcd), 2, want.code, want.says},
			verdict{"another port " + etcd, second(`host: "192.0.2.1", port: 2222`, etcd), 0, "", ""},
			verdict{"another host " + etcd, second("", etcd), 0, "", ""})
	}
	pods := oneHost + `etcd: {runner: "staticPod", access: "local"}` + memberLine("b", "b", `dataDir: "/b", clientPort: 8, metricsPort: 9`) + memberLine("c", "c", `access: "ssh"`)
	const loopbackClient = `clientURLs: ["https://127.0.0.1:2379"]`
	checkVerdicts(t, append(cases, []verdict{
		{"side by side", second(`host: "192.0.2.1"`, ""), 0, "", ""},
		{"one manifest", pods, 2, "duplicate-file", "the same manifest"},
		{"advertised by two hosts", second("", `peerURLs: ["https://192.0.2.1:2380"]`), 2, "duplicate-url", "a's peer URL"},
		{"each host's own loopback", second("", loopbackClient) + "\nnodes: a: etcd: " + loopbackClient, 0, "", ""},
		{"one address is one mistake", oneHost + memberLine("b", "192.0.2.1", "") + memberLine("c", "c", ""), 2, "duplicate-address", "also the address"},
		{"a retired member's host", oneHost + nodeLine("old", "192.0.2.1", `role: "etcd", state: "absent"`), 0, "", ""},
	}...))
}

func TestSSHThatLeadsNowhere(t *testing.T) {
	config := mustLoad(t, oneMember+"\nssh: user: \"ops\"\nnodes: cp1: ssh: host: \"a\"")
	expectProblems(t, config.Warnings, []problem{{"c.cue:2", "unused-ssh", "every member"}, {"c.cue:3", "unused-ssh", "this node"}})
	checkVerdicts(t, []verdict{
		{"host at the top", oneHost + "\nssh: host: \"a\"", 2, "unknown-field", "a node's own `ssh`"},
		{"on a worker", oneHost + nodeLine("w", "w", `ssh: user: "ops"`), 0, "", ""},
	})
}

func TestWorkersShareWhatTheyInherit(t *testing.T) {
	nodes := mustLoad(t, oneHost+`etcd: {settings: "max-wals": 3, cleanup: paths: ["/a"]}`+
		nodeLine("w1", "w1", `role: "worker"`)+nodeLine("w2", "w2", `state: "absent"`)).Nodes
	a, b := nodes[1].Etcd, nodes[2].Etcd
	if a.TLS != b.TLS || a.Cleanup != b.Cleanup || reflect.ValueOf(a.Settings).Pointer() != reflect.ValueOf(b.Settings).Pointer() {
		t.Errorf("each has a copy: %+v and %+v", a, b)
	}
	expectEqual(t, []string{a.Name, a.SSH.Host, b.Name, b.SSH.Host}, []string{"w1", "w1", "w2", "w2"})
}
