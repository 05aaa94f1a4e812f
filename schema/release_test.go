package schema

import (
	"strings"
	"testing"
)

func TestReleasesAndWhereTheyComeFrom(t *testing.T) {
	sum := strings.Repeat("aB", 32)
	config := mustLoad(t, oneHost+`etcd: release: {version: "v3.6.17", sha256: arm64: "`+sum+`"}
		nodes: b: {address: "192.0.2.2", role: "etcd", etcd: release: {file: "dl/etcd-{version}-{arch}.tgz", dir: "/srv/etcd"}}
		nodes: c: {address: "192.0.2.3", role: "etcd", etcd: binary: "/usr/bin/etcd"}`)
	sums := map[string]string{"arm64": strings.ToLower(sum)}
	expectEqual(t, []*EtcdRelease{config.Nodes[0].Etcd.Release, config.Nodes[1].Etcd.Release, config.Nodes[2].Etcd.Release}, []*EtcdRelease{
		{Version: "3.6.17", SHA256: sums, Dir: "/opt/quorate", URL: "https://github.com/etcd-io/etcd/releases/download/v3.6.17/etcd-v3.6.17-linux-{arch}.tar.gz"},
		{Version: "3.6.17", SHA256: sums, Dir: "/srv/etcd", File: testDir + "/dl/etcd-3.6.17-{arch}.tgz"},
		nil,
	})
	expectEqual(t, []string{config.Nodes[0].Etcd.Binary, config.Nodes[2].Etcd.Binary}, []string{"", "/usr/bin/etcd"})
}

func TestMistakesInARelease(t *testing.T) {
	release := func(fields string) string { return oneHost + `etcd: release: {version: "3.6.17", ` + fields + "}" }
	checkVerdicts(t, []verdict{
		{"no version", oneHost + `etcd: release: dir: "/opt/etcd"`, 1, "invalid-value", "has no version"},
		{"a version alone", oneHost + `etcd: release: "3.6.17"`, 1, "wrong-type", ""},
		{"a minor version", oneHost + `etcd: release: version: "3.6"`, 1, "invalid-value", "all three numbers"},
		{"a number", oneHost + `etcd: release: version: 3.6`, 1, "wrong-type", "in quotes"},
		{"a whole line of SHA256SUMS", release(`sha256: amd64: "` + strings.Repeat("a", 64) + `  etcd.tar.gz"`), 1, "invalid-value", "64 hexadecimal digits"},
		{"uname's name for the architecture", release(`sha256: x86_64: "` + strings.Repeat("a", 64) + `"`), 1, "unknown-field", "amd64"},
		{"a login in the URL", release(`url: "https://me@mirror.example.com/etcd.tgz"`), 1, "invalid-value", "login"},
		{"another placeholder", release(`url: "https://mirror.example.com/{ver}.tgz"`), 1, "invalid-value", "{version}"},
		{"two sources", release(`url: "https://mirror.example.com/etcd.tgz", file: "/etcd.tgz"`), 1, "invalid-value", "together with url"},
		{"a relative folder over SSH", release(`dir: "etcd"`), 1, "invalid-value", "absolute path"},
		{"a binary too", release("") + `, etcd: binary: "etcd"`, 1, "invalid-value", "together with binary"},
		{"a static pod", release("") + `, etcd: runner: "staticPod"`, 1, "wrong-runner", "systemd"},
	})
}
