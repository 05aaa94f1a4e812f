package manifest_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/quorate/quorate/reconciler/internal/host/manifest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

type flags = map[string]string

func kubeadm(t *testing.T) string {
	t.Helper()
	content, err := os.ReadFile("../../../../testdata/kubeadm/etcd.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// podWith has /host/data at /data, and the given fields in its container.
func podWith(fields ...string) string {
	return "kind: Pod\nmetadata:\n  name: e\nspec:\n  containers:\n    - name: etcd\n      " + strings.Join(fields, "\n      ") +
		"\n      volumeMounts:\n        - {name: d, mountPath: /data}\n  volumes:\n    - {name: d, hostPath: {path: /host/data}}\n"
}

func parse(t rapid.TB, content string) manifest.Pod {
	t.Helper()
	pod, err := manifest.Parse([]byte(content))
	if err != nil {
		t.Fatalf("%v\n%s", err, content)
	}
	return pod
}

// edit also checks that the flags read back, and that the same change again alters nothing.
func edit(t rapid.TB, content string, change manifest.Change) string {
	t.Helper()
	out, err := manifest.Edit([]byte(content), change)
	if err != nil {
		t.Fatalf("%v\n%s", err, content)
	}
	for name, want := range change.Flags {
		if got := parse(t, string(out)).Setup.Flags[name]; got != want {
			t.Fatalf("--%s is %q, want %q\n%s", name, got, want, out)
		}
	}
	if again, err := manifest.Edit(out, change); err != nil || string(again) != string(out) {
		t.Fatalf("the second edit: %v\n%s", err, cmp.Diff(string(out), string(again)))
	}
	return string(out)
}

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func has(t *testing.T, content string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(content), " "), part) {
			t.Errorf("no %q in\n%s", part, content)
		}
	}
}

func TestParseKubeadm(t *testing.T) {
	t.Parallel()
	pod := parse(t, kubeadm(t))
	same(t, []string{"kube-system", "etcd", "etcd", "/var/lib/etcd"}, []string{pod.Namespace, pod.Name, pod.Container, pod.Setup.Flags["data-dir"]})
	same(t, &world.FoundProbe{Probe: world.Probe{TimeoutSeconds: 15, FailureThreshold: 8}, MemberOnly: true, Asks: "GET /livez on port 2381"}, pod.Setup.Probe)
}

func TestParseFindsFlags(t *testing.T) {
	t.Parallel()
	for _, fields := range [][]string{
		{"command: [/bin/etcd, --name, a]", "args: [--data-dir=/data/m]"},
		{"args: [--name=$(N), --data-dir=/data/m]", "env: [{name: N, value: a}]"},
		{"command: [ionice, -c2, etcd]", "env: [{name: ETCD_NAME, value: a}, {name: ETCD_DATA_DIR, value: /data/m}, {name: ETCD_ENV, value: s}]"},
		{"command: [sh, -ec, \"mkdir -p /data/etcd\\n# etcd --name=b\\nexec etcd --name='a' \\\\\\n --data-dir /data/m 2>&1; ls /etcd\"]"},
	} {
		same(t, flags{"name": "a", "data-dir": "/host/data/m"}, parse(t, podWith(fields...)).Setup.Flags)
	}
}

func TestOnlyProbesOfTheMemberAloneCountAsSuch(t *testing.T) {
	t.Parallel()
	for probe, want := range map[string]bool{
		"httpGet: {port: 2381, path: /livez}":                                      true,
		"httpGet: {port: 2381, path: '/health?exclude=NOSPACE&serializable=true'}": true,
		"httpGet: {port: 2381, path: /metrics}":                                    true,
		"httpGet: {port: 2380, path: /version}":                                    true,
		"tcpSocket: {port: 2379}":                                                  true,
		"httpGet: {port: 2379, path: /livez}":                                      false,
		"httpGet: {port: 2381, path: /health}":                                     false,
		"httpGet: {port: 2381, path: '/health?serializable=false'}":                false,
		"httpGet: {port: 2381, path: /readyz}":                                     false,
		"exec: {command: [etcdctl, '--user=root:secret', get, a]}":                 false,
	} {
		got := parse(t, podWith("command: [etcd]", "livenessProbe: {"+probe+"}")).Setup.Probe
		if got.MemberOnly != want || got.TimeoutSeconds != 1 || got.FailureThreshold != 3 || strings.Contains(got.Asks, "secret") {
			t.Errorf("%s: %+v", probe, got)
		}
	}
	old := podWith("image: r:5000/etcd:3.4.13-0", "livenessProbe: {httpGet: {port: 2381, path: '/health?serializable=true'}}")
	same(t, false, parse(t, old).Setup.Probe.MemberOnly)
}

func TestEditChangesOnlyWhatWasAsked(t *testing.T) {
	t.Parallel()
	before := "# Ours.\n" + strings.Replace(kubeadm(t), "--snapshot-count=10000", "--snapshot-count=10000 # tuned", 1)
	same(t, before, edit(t, before, manifest.Change{Flags: parse(t, before).Setup.Flags}))
	same(t, strings.NewReplacer(
		"=10000", "=5", "    - --feature-gates=InitialCorruptCheck=true\n", "    - --election-timeout=2500\n",
		"urls: https://198.18.1.11:2379", "urls: https://b:1", "advertise-client-urls=https://198.18.1.11:2379", "advertise-client-urls=https://b:1",
		"http://127.0.0.1:2381", "http://127.0.0.2:9", "host: 127.0.0.1", "host: 127.0.0.2", "Port: 2381", "Port: 9", "3.6.17-0", "3.7.4-0",
	).Replace(before), edit(t, before, manifest.Change{
		Flags: flags{"snapshot-count": "5", "election-timeout": "2500", "advertise-client-urls": "https://b:1", "listen-metrics-urls": "http://127.0.0.2:9"},
		Drop:  []string{"feature-gates", "snapshot-count", "absent"},
		Image: "registry.example/etcd:3.7.4-0",
	}))
}

func TestEditRemovesVariablesThatConflict(t *testing.T) {
	t.Parallel()
	got := edit(t, podWith("command: [etcd, --name, a, --max-wals, '3']", "args: [--debug]",
		"env: [{name: ETCD_CORS, value: x}, {name: GOGC, value: '50'}, {name: ETCD_FORCE_NEW_CLUSTER, value: 'true'}]"),
		manifest.Change{Flags: flags{"name": "b", "cors": "y"}, Drop: []string{"max-wals", "force-new-cluster"}})
	has(t, got, "command: [etcd, --cors=y, --name=b] args: [--debug] env: [{name: GOGC, value: '50'}]")
}

func TestEditMountsWhatIsMissing(t *testing.T) {
	t.Parallel()
	got := edit(t, podWith("command: [etcd]"), manifest.Change{Flags: flags{
		"data-dir": "/host/data/m", "wal-dir": "/wal/etcd", "cert-file": "/pki/a.crt", "key-file": "/pki/a.key", "trusted-ca-file": "/etc/ca.crt",
	}})
	has(t, got, "--data-dir=/data/m", "--wal-dir=/wal/etcd", "mountPath: /wal name: etcd-wal", "--key-file=/pki/a.key",
		"mountPath: /pki name: etcd-certs readOnly: true", "--trusted-ca-file=/mnt/etcd-certs-2/ca.crt")
	same(t, 4, strings.Count(got, "hostPath"))

	// A mount of the log's folder itself will not do, and one over another's place would hide that.
	got = edit(t, podWith("command: [etcd]"), manifest.Change{Flags: flags{"data-dir": "/data", "wal-dir": "/host/data"}})
	has(t, got, "--data-dir=/mnt/etcd-data", "--wal-dir=/host/data", "mountPath: /host name")
}

func TestEditInstallsAProbeOfTheMemberAlone(t *testing.T) {
	t.Parallel()
	timing := &world.Probe{TimeoutSeconds: 6, FailureThreshold: 9}
	cascading := strings.Replace(kubeadm(t), "/livez", "/health", 1)
	for _, c := range []struct{ before, version, route string }{
		{cascading, "3.6.17", "/livez"}, {cascading, "3.5.10", "/metrics"}, {cascading, "", "/metrics"},
	} {
		got := edit(t, c.before, manifest.Change{Probe: timing, Version: c.version})
		same(t, &world.FoundProbe{Probe: *timing, MemberOnly: true, Asks: "GET " + c.route + " on port 2381"}, parse(t, got).Setup.Probe)
		has(t, got, "startupProbe: failureThreshold: 24 httpGet: host: 127.0.0.1 path: "+c.route, "readinessProbe: failureThreshold: 3 httpGet: host: 127.0.0.1 path: /readyz")
	}
	has(t, edit(t, kubeadm(t), manifest.Change{Probe: timing}), "path: /livez")

	old := podWith("command: [etcd]", "livenessProbe: {exec: {command: [etcdctl, '--endpoints=http://[127.0.0.1]:2379']}}")
	has(t, edit(t, old, manifest.Change{Flags: flags{"listen-client-urls": "http://0.0.0.0:1"}}), "--endpoints=http://127.0.0.1:1")
	got := edit(t, old, manifest.Change{Probe: timing, Flags: flags{"listen-metrics-urls": "https://0.0.0.0:7"}})
	same(t, "a TCP connection to port 7", parse(t, got).Setup.Probe.Asks)
	same(t, false, strings.Contains(got, "etcdctl"))
}

func TestEditWritesANewManifest(t *testing.T) {
	t.Parallel()
	want := parse(t, kubeadm(t))
	got := edit(t, "", manifest.Change{Flags: want.Setup.Flags, Image: want.Setup.Image, Version: "3.6.17"})
	same(t, want, parse(t, got))
	has(t, got, "hostNetwork: true", "etcd.advertise-client-urls: https://198.18.1.11:2379", "startupProbe:")
}

func TestEditRefuses(t *testing.T) {
	t.Parallel()
	plain, name := podWith("command: [etcd]"), manifest.Change{Flags: flags{"name": "b"}}
	for _, c := range []struct {
		content string
		change  manifest.Change
		want    string
	}{
		{"", name, "etcd.image"},
		{"kind: [", name, "not the manifest"},
		{"kind: Service", name, "Service"},
		{"kind: Pod", name, "none of the pod's containers"},
		{podWith("command: [/bin/sh, -c, exec etcd]"), name, "through a shell"},
		{podWith("command: [etcd, --config-file, /c]"), name, "--config-file"},
		{podWith("image: etcd"), name, "does not name etcd"},
		{podWith("command: &c [etcd]", "x: *c"), name, "aliases"},
		{plain + "---\nkind: Pod\n", name, "several YAML documents"},
		{podWith("command: [etcd, --cors=$(ETCD_NAME)]", "env: [{name: ETCD_NAME, value: a}]"), name, "refers to the variable"},
		{plain, manifest.Change{Probe: &world.Probe{TimeoutSeconds: 1, FailureThreshold: 1}}, "metricsPort"},
		{plain, manifest.Change{Flags: flags{"wal-dir": "/wal"}}, "all of the host"},
		{plain, manifest.Change{Flags: flags{"data-dir": "d"}}, "absolute"},
		{plain, manifest.Change{Flags: flags{"a b": "c"}}, "not a flag"},
		{kubeadm(t), manifest.Change{Drop: []string{"listen-metrics-urls"}}, "would be gone"},
	} {
		if _, err := manifest.Edit([]byte(c.content), c.change); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want an error with %q, got %v", c.want, err)
		}
	}
}

func TestValuesStayDataInYAMLAndJSON(t *testing.T) {
	t.Parallel()
	asYAML := podWith("command: [etcd, --debug]", "env: [{name: X, value: expanded}]", "ports: [{containerPort: 1}]")
	var tree any
	if err := yaml.Unmarshal([]byte(asYAML), &tree); err != nil {
		t.Fatal(err)
	}
	asJSON, err := json.MarshalIndent(tree, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	pieces := rapid.SampledFrom([]string{"$(X)", "$", "(", "\n", " ", "\t", "#", ": ", `"`, "'", `\`, "é", "😀", "]", ",", "<", "a"})
	rapid.Check(t, func(t *rapid.T) {
		value := strings.Join(rapid.SliceOfN(pieces, 1, 8).Draw(t, "pieces"), "")
		change := manifest.Change{Flags: flags{"name": value, "data-dir": "/d/" + value}}
		edit(t, asYAML, change)
		if got := edit(t, string(asJSON), change); !json.Valid([]byte(got)) || !strings.Contains(got, `"containerPort": 1`) {
			t.Fatalf("not the JSON it was:\n%s", got)
		}
	})
}

func TestEachStartIsNotedInTheManifest(t *testing.T) {
	t.Parallel()
	const containers = `"spec": {"containers": [{"name": "etcd", "command": ["etcd"]}]}`
	for _, before := range []string{
		`{"apiVersion": "v1", "kind": "Pod", ` + containers + `}`,
		"apiVersion: v1\nkind: Pod\nmetadata:\n  annotations:\n" + containers,
		"apiVersion: v1\nkind: Pod\nmetadata:\n  annotations:\n    quorate/start: old\n" + containers,
	} {
		after, err := manifest.Edit([]byte(before), manifest.Change{Start: "234"})
		var pod struct {
			Metadata struct{ Annotations map[string]any }
		}
		if err == nil {
			err = yaml.Unmarshal(after, &pod)
		}
		if err != nil || pod.Metadata.Annotations["quorate/start"] != "234" {
			t.Errorf("got %v and\n%s", err, after)
		}
	}
}
