package schema

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func fullText(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/full/cluster.cue")
	must(t, err)
	return string(text)
}

func TestDefaults(t *testing.T) {
	config := mustLoad(t, oneMember+`nodes: w1: address: "10.0.1.1"`)
	config.Files = Files{}
	expectEqual(t, config, &Config{
		Cluster: Cluster{Name: "lab"},
		Backup:  defaultBackup,
		Limits:  defaultLimits,
		Policy: Policy{
			MaxPrune: MaxPrune{Members: 1, Subnets: 10}, JoinTimeout: 5 * time.Minute, MinReady: 30 * time.Second,
			Interval: 5 * time.Second, PruneAfter: time.Minute, RepairAfter: 10 * time.Minute,
		},
		Nodes: []Node{
			{Name: "cp1", Address: "127.0.0.1", Role: RoleEtcd, State: StatePresent, Etcd: &Etcd{
				Access: AccessLocal, Runner: RunnerProcess, Join: JoinLearner, Binary: BuiltinBinary, Name: "cp1",
				PeerURLs: []string{"http://127.0.0.1:2380"}, ListenPeerURLs: []string{"http://127.0.0.1:2380"},
				ClientURLs: []string{"http://127.0.0.1:2379"}, ListenClientURLs: []string{"http://127.0.0.1:2379"},
				MetricsURL: "http://127.0.0.1:2381",
			}},
			{Name: "w1", Address: "10.0.1.1", Role: RoleUnset, State: StatePresent},
		},
	})
}

func TestNetworkDefaults(t *testing.T) {
	for store, want := range map[string]Network{
		``:                    {Store: StoreOpenShift4, KeyPrefix: "/kubernetes.io"},
		`store: "openshift3"`: {Store: StoreOpenShift3, KeyPrefix: "/openshift.io"},
		`store: "flannel"`:    {Store: StoreFlannel, KeyPrefix: "/coreos.com/network"},
	} {
		want.Ranges = []Range{{netip.MustParsePrefix("10.128.0.0/14"), 23}}
		config := mustLoad(t, oneMember+`network: {ranges: [{cidr: "10.128.0.0/14", nodePrefix: 23}], `+store+`}`)
		expectEqual(t, *config.Network, want)
	}
}

func TestEveryFieldAndTheOverlay(t *testing.T) {
	config := mustLoad(t, fullText(t))
	config.Files = Files{}
	prefix := netip.MustParsePrefix
	server := CertFiles{"/pki/ca.crt", "/pki/server.crt", "/pki/server.key"}
	peer := CertFiles{"/pki/peer-ca.crt", "/pki/peer.crt", "/pki/peer.key"}
	envKeys := map[string][]string{"/etc/vendor/kube.env": {"ETCD_ENV"}}
	expectEqual(t, config, &Config{
		Cluster: Cluster{Name: "prod", StateDir: testDir + "/.quorate"},
		LocalFiles: []LocalFile{
			{"ssh.knownHostsFile", "known_hosts", testDir + "/known_hosts", true},
			{"etcd.tls.client.caFile", "pki/bundle.crt", testDir + "/pki/bundle.crt", true},
			{"etcd.tls.issuer.certFile", "pki/ca.crt", testDir + "/pki/ca.crt", true},
		},
		Client: Client{
			TLS:    &CertFiles{testDir + "/pki/bundle.crt", "/secrets/client.crt", "/secrets/client.key"},
			Issuer: &Issuer{CertFile: testDir + "/pki/ca.crt", KeyFile: "/secrets/ca.key", ValidFor: 48 * time.Hour},
			Auth:   &Auth{User: "root", PasswordFile: "/secrets/password"},
		},
		Backup: defaultBackup,
		Limits: defaultLimits,
		Policy: Policy{
			Prune: true, MaxPrune: MaxPrune{Members: 0, Subnets: 25}, JoinTimeout: 90 * time.Second, MinReady: time.Minute,
			Interval: 2 * time.Second, PruneAfter: 0, RepairAfter: time.Hour,
		},
		Network: &Network{
			Store: StoreFlannel, KeyPrefix: "/flannel/network",
			Ranges: []Range{{prefix("10.128.0.0/14"), 23}, {prefix("fd00:10::/48"), 64}},
		},
		Nodes: []Node{
			{Name: "cp1", Address: "10.0.0.11", Role: RoleEtcd, State: StatePresent, Etcd: &Etcd{
				Access: AccessSSH, Runner: RunnerSystemd, Join: JoinLearner, Name: "etcd-1",
				SSH: &SSH{
					Host: "CP1-mgmt", User: "root", Port: 2222, ProxyJump: "none",
					IdentityFile: "~/.ssh/etcd", KnownHostsFile: testDir + "/known_hosts",
				},
				Binary: "etcd-3.5", Unit: "etcd@main.service", EnvFile: "/etc/default/etcd",
				Cleanup: &Cleanup{StopUnits: []string{"agent.service"}, Paths: []string{"/data/etcd"}, EnvKeys: envKeys},
				TLS:     &MemberTLS{Server: CertFiles{server.CAFile, "/pki/cp1.crt", server.KeyFile}, Peer: peer},
				DataDir: "/data/etcd", WALDir: "/wal/etcd",
				PeerURLs: []string{"http://e1.peer.example.com:2380"}, ListenPeerURLs: []string{"http://10.1.0.11:2380"},
				ClientURLs:       []string{"https://e1.example.com:2379"},
				ListenClientURLs: []string{"http://127.0.0.1:2379", "https://10.0.0.11:2379"},
				MetricsURL:       "https://0.0.0.0:9379", QuarantineCluster: 0x7f3a91c2e0b45d18,
				Settings: map[string]string{"heartbeat-interval": "100", "election-timeout": "2500", "pre-vote": "true"},
			}},
			{Name: "cp2", Address: "10.0.0.12", Role: RoleEtcd, State: StateAbsent, Etcd: &Etcd{
				Access: AccessSSH, Runner: RunnerStaticPod, Join: JoinExternal, Name: "cp2",
				SSH: &SSH{
					Host: "10.0.0.12", User: "ops", Port: 2222, ProxyJump: "ops@bastion.example.com:22", Sudo: true,
					IdentityFile: "~/.ssh/etcd", KnownHostsFile: testDir + "/known_hosts",
				},
				Manifest: "/etc/pods/etcd.yaml", Image: "registry.example.com/etcd:3.6.5", Probe: &Probe{TimeoutSeconds: 20, FailureThreshold: 5},
				Cleanup:  &Cleanup{StopUnits: []string{"agent.service"}, Paths: []string{"/var/opt/vendor"}, EnvKeys: envKeys},
				TLS:      &MemberTLS{Server: server, Peer: peer},
				DataDir:  "/var/lib/etcd",
				PeerURLs: []string{"https://10.0.0.12:12380"}, ListenPeerURLs: []string{"https://10.0.0.12:12380"},
				ClientURLs: []string{"https://10.0.0.12:12379"}, ListenClientURLs: []string{"https://10.0.0.12:12379", "https://127.0.0.1:12379"},
				MetricsURL: "http://127.0.0.1:12381",
				Settings:   map[string]string{"heartbeat-interval": "250", "election-timeout": "2500"},
			}},
			{Name: "w1", Address: "10.0.1.1", State: StatePresent, Subnets: []netip.Prefix{prefix("10.129.2.0/23"), prefix("fd00:10:0:7::/64")}},
			{Name: "w2", Address: "10.0.1.2", State: StatePresent, NoSubnet: true},
		},
	})
}

func TestLoopbackMemberWithOwnPortsHasNoMetrics(t *testing.T) {
	config := mustLoad(t, oneMember+`nodes: cp1: etcd: clientPort: 3379`)
	expectEqual(t, config.Nodes[0].Etcd.MetricsURL, "")
}

func TestEditorsDoNotChangeTheMeaning(t *testing.T) {
	text := fullText(t)
	want := mustLoad(t, text)
	for name, saved := range map[string]string{
		"BOM":              "\ufeff" + text,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"no final newline": strings.TrimSpace(text),
	} {
		t.Run(name, func(t *testing.T) {
			got := mustLoad(t, saved)
			got.Files = want.Files
			expectEqual(t, got, want)
		})
	}
}

func TestAddressesAreCanonical(t *testing.T) {
	for _, c := range []struct{ written, address, peerURL string }{
		{"CP1.Example.COM", "cp1.example.com", "http://cp1.example.com:2380"},
		{"cp1.example.com.", "cp1.example.com", "http://cp1.example.com:2380"},
		{"FD00:0:0::0011", "fd00::11", "http://[fd00::11]:2380"},
		{"[::1]", "::1", "http://[::1]:2380"},
		{"::ffff:10.0.0.1", "10.0.0.1", "http://10.0.0.1:2380"},
	} {
		t.Run(c.written, func(t *testing.T) {
			node := mustLoad(t, header+`etcd: insecure: true, nodes: a: {role: "etcd", address: "`+c.written+`"}`).Nodes[0]
			expectEqual(t, node.Address, c.address)
			expectEqual(t, node.Etcd.PeerURLs, []string{c.peerURL})
		})
	}
	node := mustLoad(t, oneMember+`nodes: cp1: etcd: peerURLs: ["HTTP://LocalHost:2380/", "http://[0::1]:2380"]`).Nodes[0]
	expectEqual(t, node.Etcd.PeerURLs, []string{"http://[::1]:2380", "http://localhost:2380"})
}

func TestSnapshotLoadsAgainWithoutTheFolder(t *testing.T) {
	dir := tree{
		"cue.mod/module.cue": `module: "example.com/lab", language: version: "v0.17.0"`,
		"c.cue":              "package lab\nimport \"example.com/lab/racks\"\n" + oneMember + "nodes: racks.nodes",
		"racks/a.cue":        "package racks\nnodes: w1: address: \"10.0.1.1\"",
		"README.md":          "not CUE",
	}.write(t)
	first, err := Load(dir)
	must(t, err)
	expectEqual(t, len(first.Nodes), 2)
	expectEqual(t, len(first.Files.Content), 3)

	must(t, os.RemoveAll(filepath.Join(dir, "racks")))
	again, err := LoadFiles(first.Files)
	must(t, err)
	expectEqual(t, again, first)
}
