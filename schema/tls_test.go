package schema

import (
	"strings"
	"testing"
	"time"
)

const (
	// plainHost is oneHost without tls, which alone does not load.
	plainHost = `cluster: name: "prod", nodes: a: {address: "192.0.2.1", role: "etcd"}, `
	allPaths  = `{caFile: "/ca", certFile: "/crt", keyFile: "/key"}`
	login     = `auth: {user: "root", passwordFile: "password"}`
)

// withCerts sets the named parts of tls in full, on line 2.
func withCerts(names ...string) string {
	text := plainHost + "\n"
	for _, name := range names {
		text += "etcd: tls: " + name + ": " + allPaths + ", "
	}
	return text
}

func TestURLsNeedTheirCertificates(t *testing.T) {
	const plainClients = `nodes: a: etcd: {insecure: true, clientURLs: ["http://a:2379"]}, `
	checkVerdicts(t, []verdict{
		{"all three", withCerts("client", "server", "peer"), 0, "", ""},
		{"no client", withCerts("server", "peer"), 2, "missing-tls", "tls.client"},
		{"no server", withCerts("client", "peer"), 2, "missing-tls", "tls.server"},
		{"no peer", withCerts("client", "server"), 2, "missing-tls", "tls.peer"},
		{"peers alone", withCerts("peer") + plainClients, 0, "", ""},
		{"https metrics", withCerts("peer") + plainClients + `etcd: metricsURL: "https://a:9"`, 2, "missing-tls", "tls.server"},
		{"client without a key", withCerts("server", "peer") + `etcd: tls: client: {caFile: "/ca", certFile: "/crt"}`, 2, "missing-field", "tls.client: keyFile"},
		{"client without a CA", withCerts("server", "peer") + `etcd: tls: client: {certFile: "/crt", keyFile: "/key"}`, 2, "missing-field", "tls.client: caFile"},
		{"completed by the node", withCerts("client", "peer") + `etcd: tls: server: caFile: "/ca", nodes: a: etcd: tls: server: {certFile: "/a", keyFile: "/b"}`, 0, "", ""},
		{"a typo is one mistake", withCerts("client", "server") + "etcd: tls: peers: " + allPaths, 2, "unknown-field", `Did you mean "peer"?`},
		{"issuer without a key", plainHost + "\netcd: tls: issuer: certFile: \"ca.crt\"", 2, "missing-field", "tls.issuer: keyFile"},
		{"short validity", oneHost + "\netcd: tls: issuer: validFor: \"59s\"", 2, "invalid-value", `at least "1m"`},
		{"login without a password", oneHost + "\netcd: auth: user: \"root\"", 2, "missing-field", "passwordFile is required"},
	})
}

func TestPlainText(t *testing.T) {
	checkVerdicts(t, []verdict{
		{"without tls", plainHost, 1, "insecure", "192.0.2.1 is not a loopback address"},
		{"beside tls", oneHost + "\nnodes: a: etcd: listenPeerURLs: [\"http://0.0.0.0:2380\"]", 2, "insecure", "0.0.0.0"},
		{"on loopback", oneHost + `nodes: a: etcd: listenClientURLs: ["http://127.0.0.1:2379", "https://192.0.2.1:2379"]`, 0, "", ""},
		{"metrics", oneHost + `etcd: metricsURL: "http://0.0.0.0:2381"`, 0, "", ""},
		{"login on loopback", oneMember + "etcd: " + login, 0, "", ""},
		{"login over https", oneHost + "etcd: " + login, 0, "", ""},
		{
			"nodes that run no member", oneMember + nodeLine("w", "192.0.2.1", `role: "worker"`) +
				nodeLine("old", "192.0.2.2", `role: "etcd", state: "absent", etcd: peerURLs: ["https://old:2380"]`), 0, "", "",
		},
	})
	config := mustLoad(t, plainHost+"etcd: insecure: true\netcd: "+login)
	expectProblems(t, config.Warnings, []problem{{"c.cue:2", "plain-password", "in plain text"}})
}

func TestClient(t *testing.T) {
	// None of the files exists.
	expectEqual(t, mustLoad(t, oneHost+"nodes: a: etcd: "+login).Client, Client{
		TLS:    &CertFiles{},
		Issuer: &Issuer{CertFile: testDir + "/ca.crt", KeyFile: testDir + "/ca.key", ValidFor: 90 * 24 * time.Hour},
		Auth:   &Auth{User: "root", PasswordFile: testDir + "/password"},
	})
	second := func(etcd string) string { return oneHost + memberLine("b", "b", etcd) + memberLine("c", "c", "") }
	checkVerdicts(t, []verdict{
		{"another client", second(`tls: client: certFile: "/b"`), 2, "client-differs", "a and b differ in tls.client"},
		{"another issuer", second(`tls: issuer: validFor: "1h"`), 2, "client-differs", "a and b differ in tls.issuer"},
		{"one key for two issued certificates", second(`tls: {server: keyFile: "/k", peer: keyFile: "/k"}`), 2, "duplicate-file", "a key of its own"},
		{"the issuer's key as the client's", oneHost + "\netcd: tls: client: keyFile: \"ca.key\"", 2, "duplicate-file", "would overwrite"},
		{"one login", second(login), 2, "client-differs", "a and b differ in auth"},
		{"the same, spelt otherwise", second(`tls: issuer: {certFile: "./ca.crt", validFor: "2160h"}`), 0, "", ""},
		{"a retired member's", oneHost + nodeLine("b", "b", `state: "absent", etcd: `+login), 0, "", ""},
	})
}

func TestSecretsAreNotEchoed(t *testing.T) {
	const secret = "73110842"
	for _, text := range []string{
		`etcd: auth: {user: "root", password: "SECRET"}`,
		`etcd: auth: {user: "root", password: xSECRET}`,
		`etcd: auth: {password: "SECRET", password: "b"}`,
		`etcd: auth: password: string | "SECRET" | "b"`,
		`etcd: auth: password: "SECRET`,
		`etcd: auth: "root:SECRET"`,
		`etcd: auth: {user: "root:SECRET", passwordFile: "a"}`,
		`etcd: auth: {user: "root", passwordFile: SECRET}`,
		`etcd: auth: {user: "root", passwordFile: "$SECRET"}`,
		`nodes: a: etcd: auth: {user: "root", passwordFile: "SECRET", passwordFile: "b"}`,
		`nodes: a: etcd: clientURLs: ["https://root:SECRET@a:2379"]`,
		`nodes: a: etcd: clientURLs: "https://root:SECRET@a:2379"`,
		`etcd: tls: client: keyFile: "a\nSECRET"`,
		`etcd: tls: server: keyFile: "SECRET"`,
		`ssh: password: "SECRET"`,
		`ssh: proxyJump: "ops:SECRET@a"`,
	} {
		_, err := tree{"c.cue": oneHost + strings.ReplaceAll(text, "SECRET", secret)}.load()
		if err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%s gave: %v", text, err)
		}
	}
	checkVerdicts(t, []verdict{
		{"the remedy", oneHost + "\netcd: auth: {user: \"root\", password: \"a\"}", 2, "unknown-field", "etcd.auth.passwordFile"},
		{"a node named auth", oneHost + nodeLine("auth", "a b", ""), 2, "invalid-value", `"a b"`},
	})
}
