package importer

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/host/manifest"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

type flags = map[string]string

var withTLS = Options{
	SSH:    &schema.SSH{User: "ops", Sudo: true},
	Client: schema.Client{TLS: &schema.CertFiles{CAFile: "/q/ca", CertFile: "/q/crt", KeyFile: "/q/key"}},
}

// debian is member n of a cluster that was set up by hand, with more flags or, if their value is empty, fewer.
func debian(n int, more flags) Member {
	address := fmt.Sprintf("192.0.2.%d", n)
	peer, client := "https://"+address+":2380", "https://"+address+":2379"
	all := flags{
		"name": fmt.Sprint("e", n), "listen-peer-urls": peer, "listen-client-urls": client, "initial-cluster-state": "new", "heartbeat-interval": "250",
		"cert-file": "/p/s", "key-file": "/p/sk", "trusted-ca-file": "/p/ca", "client-cert-auth": "true",
		"peer-cert-file": "/p/p", "peer-key-file": "/p/pk", "peer-trusted-ca-file": "/p/ca", "peer-client-cert-auth": "1",
		"force-new-cluster": "false", "auto-tls": "false", "proxy": "off", "proxy-read-timeout": "0", "discovery-fallback": "proxy",
	}
	maps.Copy(all, more)
	maps.DeleteFunc(all, func(_, value string) bool { return value == "" })
	return Member{
		Member:    world.Member{ID: world.MemberID(n), Name: all["name"], PeerURLs: []string{peer}, ClientURLs: []string{client}},
		Addresses: []netip.Addr{netip.MustParseAddr(address)},
		Found: &host.Found{
			HostSpec: world.HostSpec{Runner: schema.RunnerSystemd, DataDir: "/var/lib/etcd/default", Unit: "etcd.service", EnvFile: "/etc/default/etcd"},
			Setup:    world.Setup{Binary: "/usr/bin/etcd", Flags: all},
		},
	}
}

func record(name, address string) world.SubnetRecord {
	return world.SubnetRecord{Key: "/" + name + address, Node: name, Addresses: []netip.Addr{netip.MustParseAddr(address)}}
}

func network(store schema.Store, prefix string) *schema.Network {
	return &schema.Network{Store: store, KeyPrefix: prefix, Ranges: []schema.Range{{CIDR: netip.MustParsePrefix("10.128.0.0/14"), NodePrefix: 23}}}
}

func describe(t rapid.TB, s Survey, opts Options) Result {
	t.Helper()
	s.Name = "prod"
	r := Describe(&s, opts)
	if len(r.Problems) > 0 {
		t.Fatalf("%v", r.Problems)
	}
	return r
}

func mentions(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func mixed() Survey {
	return Survey{
		Members: []Member{
			debian(1, nil),
			debian(2, flags{"listen-metrics-urls": "http://127.0.0.1:9", "log-level": "warn", "pre-vote": "true"}),
			debian(3, flags{"listen-metrics-urls": "http://127.0.0.1:2381", "listen-client-urls": "https://0.0.0.0:2379/"}),
		},
		Network: network(schema.StoreOpenShift3, "/openshift.io"),
		Store: world.SubnetStore{Records: []world.SubnetRecord{
			record("e1", "198.51.100.1"), record("m2.example", "192.0.2.2"), record("for", "192.0.2.9"), record("w1", "192.0.2.8"),
		}},
	}
}

func TestOutputIsTidy(t *testing.T) {
	t.Parallel()
	want, err := os.ReadFile("testdata/mixed.cue")
	if err != nil {
		t.Fatal(err)
	}
	r := describe(t, mixed(), withTLS)
	if diff := cmp.Diff(string(want), string(r.CUE)); diff != "" || len(r.Warnings) != 1 || r.Warnings[0].Code != codeNoIssuer {
		t.Errorf("%v\n%s", r.Warnings, diff)
	}
}

func TestOutputIsAsCUEFormatsIt(t *testing.T) {
	t.Parallel()
	cue := etcdtest.Program(t, "cue")
	for _, s := range []Survey{mixed(), withoutHosts()} {
		text := string(describe(t, s, withTLS).CUE)
		format := exec.CommandContext(t.Context(), cue, "fmt", "-")
		format.Stdin = strings.NewReader(text)
		if out, err := format.Output(); err != nil || string(out) != text {
			t.Errorf("%v\n%s", err, cmp.Diff(text, string(out)))
		}
	}
}

func withoutHosts() Survey {
	m := debian(1, nil)
	m.Found = nil
	return Survey{
		HostsUnread: true, Members: []Member{m}, Network: network(schema.StoreFlannel, "/net"),
		Store: world.SubnetStore{Records: []world.SubnetRecord{record("", "192.0.2.1"), record("", "192.0.2.7")}},
	}
}

func TestWithoutHostsItSaysWhatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	r := describe(t, withoutHosts(), Options{Client: withTLS.Client})
	mentions(t, string(r.CUE), "// No host was read", `runner: "external"`, `keyPrefix: "/net"`,
		`e1: {address: "192.0.2.1", role: "etcd"} "node-192-0-2-7": {address: "192.0.2.7"}`)
	mentions(t, fmt.Sprint(r.Warnings), string(codeNotRead), "its data dirs", "tls.server", "--ssh")
}

func TestKubeadm(t *testing.T) {
	t.Parallel()
	content, err := os.ReadFile("../../../testdata/kubeadm/etcd.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for route, wantProbe := range map[string]*schema.Probe{"/livez": {TimeoutSeconds: 15, FailureThreshold: 8}, "/health": nil} {
		pod, err := manifest.Parse([]byte(strings.Replace(string(content), "/livez", route, 1)))
		if err != nil {
			t.Fatal(err)
		}
		f := pod.Setup.Flags
		r := describe(t, Survey{Members: []Member{{
			Member: world.Member{Name: f["name"], PeerURLs: []string{f["initial-advertise-peer-urls"]}, ClientURLs: []string{f["advertise-client-urls"]}},
			Found: &host.Found{Setup: pod.Setup, Kubeadm: manifest.Stacked, HostSpec: world.HostSpec{
				Runner: schema.RunnerStaticPod, DataDir: f["data-dir"], Manifest: "/etc/kubernetes/manifests/etcd.yaml",
			}},
		}}}, withTLS)
		mentions(t, string(r.CUE), `etcd: { runner: "staticPod" join: "external" `, `"snapshot-count": 10000`, `h1: {address: "198.18.1.11", role: "etcd"}`)
		if got := r.Config.Nodes[0].Etcd; !cmp.Equal(got.Probe, wantProbe) || got.Image != "" {
			t.Errorf("with %s:\n%s", route, r.CUE)
		}
	}
}

func TestAnotherManagerMakesTheRunnerExternal(t *testing.T) {
	t.Parallel()
	odd := flags{"listen-client-http-urls": "https://127.0.0.1:2382", "listen-client-urls": "https://192.0.2.1:2379,unixs://192.0.2.1:0"}
	onHost := debian(1, odd)
	onHost.Found.ManagedBy = "k3s"
	for _, s := range []Survey{{ManagedBy: "k3s", Members: []Member{debian(1, odd)}}, {Members: []Member{onHost}}} {
		r := describe(t, s, withTLS)
		mentions(t, string(r.CUE), "// k3s runs", `runner: "external"`, `"heartbeat-interval": 250`, `"listen-client-http-urls"`, "unixs://192.0.2.1:0")
		mentions(t, fmt.Sprint(r.Warnings), string(codeManaged))
	}
}

func TestAnAgentMakesOnlyItsOwnMemberExternal(t *testing.T) {
	t.Parallel()
	m := debian(1, nil)
	m.Found.HostSpec.Runner, m.Found.ManagedBy, m.Found.Setup = schema.RunnerExternal, "agent.service", world.Setup{}
	r := describe(t, Survey{Members: []Member{m, debian(2, nil)}}, withTLS)
	mentions(t, fmt.Sprint(r.Warnings), "e1 the member's etcd is run by agent.service", "e1 the member's flags could not be read")
	mentions(t, fmt.Sprint(r.Config.Nodes[0].Etcd.Runner, " ", r.Config.Nodes[1].Etcd.Runner), "external systemd")
}

func TestEverythingInexpressibleIsListed(t *testing.T) {
	t.Parallel()
	var s Survey
	var wants []string
	for i, c := range []struct {
		flags flags
		want  string
	}{
		{flags{"auto-tls": "true", "cert-file": ""}, "the member signs its own certificate for clients"},
		{flags{"listen-peer-urls": "unix://s:0"}, "--listen-peer-urls has the unix socket"},
		{flags{"force-new-cluster": "true"}, "the member runs with --force-new-cluster"},
		{flags{"cors": "a\nb"}, "the member runs with --cors"},
	} {
		s.Members, wants = append(s.Members, debian(i+1, c.flags)), append(wants, fmt.Sprintf("e%d %s", i+1, c.want))
	}
	learner := debian(20, nil)
	learner.Learner = true
	s.Members = append(s.Members, learner, debian(21, flags{"name": "a b"}), debian(22, flags{"name": "e1"}),
		Member{Member: world.Member{ID: 0xabc, PeerURLs: []string{"http://192.0.2.23:2380"}}})
	s.Store.Records = []world.SubnetRecord{{Key: "/bad", Malformed: "it is not JSON"}}
	s.Name = "prod"
	r := Describe(&s, withTLS)
	mentions(t, fmt.Sprint(r.Problems), append(wants, "e20 the member is a learner", "not a valid name", "two members have this name", "member remove abc", `"/bad"`)...)
	if r.CUE != nil || slices.ContainsFunc(r.Problems, func(f world.Problem) bool { return f.Remedy == "" }) {
		t.Errorf("want no file, and a remedy for each of %v", r.Problems)
	}
}

func TestValuesLoadAsTheyWere(t *testing.T) {
	t.Parallel()
	pieces := rapid.SampledFrom([]string{`"`, `\`, `\(x)`, "0", "1", "-", ".", "e", "true", "null", "99999999999", "//", "é", "😀", "\ufeff", "\u2028", " ", "["})
	rapid.Check(t, func(t *rapid.T) {
		value := strings.Join(rapid.SliceOfN(pieces, 1, 4).Draw(t, "pieces"), "")
		config, err := sampleDocument(field{"etcd/settings/cors", literal(value)}).load()
		if err != nil || config.Nodes[0].Etcd.Settings["cors"] != value {
			t.Fatalf("%s: %v", literal(value), err)
		}
	})
}

func TestBadOptionsAreRefusedUpFront(t *testing.T) {
	t.Parallel()
	for want, opts := range map[string]Options{
		"--endpoints":        {Endpoints: []string{}},
		"endpoint 1":         {Endpoints: []string{"https://root:secret@127.0.0.1:1"}},
		"cluster.name":       {Name: "../x"},
		"ssh.user":           {SSH: &schema.SSH{User: "-oProxyCommand=x"}},
		"ssh.port":           {SSH: &schema.SSH{Port: -1}},
		"--key":              {Client: schema.Client{TLS: &schema.CertFiles{CAFile: "/ca", CertFile: "/crt"}}},
		"--cakey":            {Client: schema.Client{Issuer: &schema.Issuer{KeyFile: "/key"}}},
		"--password-file":    {Client: schema.Client{Auth: &schema.Auth{User: "root"}}},
		"not a subnet store": {Network: schema.Network{Store: "calico"}},
		"--store none":       {Network: schema.Network{Store: noStore, KeyPrefix: "/a"}},
	} {
		if opts.Endpoints == nil {
			opts.Endpoints = []string{"http://127.0.0.1:1"}
		}
		if err := opts.Check(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestANewNodeInheritsTheShapeOfTheURLs(t *testing.T) {
	t.Parallel()
	var s Survey
	for n := 1; n <= 3; n++ {
		// The third member listens on another address than it is known by.
		listen := fmt.Sprintf("192.0.2.%d", n+n/3*100)
		s.Members = append(s.Members, debian(n, flags{
			"listen-client-urls":  "https://127.0.0.1:2379,https://" + listen + ":2379",
			"listen-metrics-urls": "http://" + listen + ":2381,http://127.0.0.1:2381",
		}))
	}
	text := describe(t, s, withTLS).CUE
	config, err := schema.LoadTrusted(schema.Files{Dir: "/", Content: map[string][]byte{
		"cluster.cue": append(text, `nodes: e4: {address: "192.0.2.4", role: "etcd"}`...),
	}})
	etcdtest.Must(t, err)
	var got []string
	for _, n := range config.Nodes[1:] {
		got = append(got, n.Etcd.ListenClientURLs[1]+" "+n.Etcd.MetricsURL)
	}
	etcdtest.Equal(t, got, []string{
		"https://192.0.2.2:2379 http://127.0.0.1:2381 http://192.0.2.2:2381",
		"https://192.0.2.103:2379 http://127.0.0.1:2381 http://192.0.2.103:2381",
		"https://192.0.2.4:2379 http://127.0.0.1:2381 http://192.0.2.4:2381",
	})
}

func TestWhatEtcdIgnoresIsLeftOut(t *testing.T) {
	t.Parallel()
	m := debian(1, flags{"debug": "false", "discovery-srv": "example.com", "peer-auto-tls": "true", "trusted-ca-file": "", "client-cert-auth": ""})
	m.Found.Binary = world.Binary{Version: "3.5.36", Flags: "heartbeat-interval peer-auto-tls"}
	r := describe(t, Survey{Members: []Member{m}}, Options{SSH: withTLS.SSH, Client: schema.Client{TLS: &schema.CertFiles{CAFile: "/q/ca"}}})
	etcd := r.Config.Nodes[0].Etcd
	etcdtest.Equal(t, etcd.Settings, flags{"heartbeat-interval": "250"})
	etcdtest.Equal(t, etcd.TLS.ServerWithoutCA, true)
	mentions(t, fmt.Sprint(r.Warnings), "debug, which etcd 3.5.36 ignores")
}
