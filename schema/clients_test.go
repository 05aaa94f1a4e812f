package schema

import (
	"testing"
	"time"
)

func TestClientsAndWhereTheyAre(t *testing.T) {
	config := mustLoad(t, oneHost+`ssh: {user: "ops", sudo: true}
		nodes: db: {address: "192.0.2.9", ssh: {host: "db-admin", port: 2222}}
		nodes: old: {address: "192.0.2.8", state: "absent"}
		clients: {
			tools: dir: "out"
			patroni: {node: "db", dir: "/etc/patroni/etcd/", reload: "one\n\ttwo", reloadTimeout: "1m"}
			gone: {node: "old", dir: "/etc/gone"}
			beside: {node: "a", dir: "/etc/beside"}
		}`)
	expectEqual(t, config.Clients, []DeclaredClient{
		{Name: "beside", Node: "a", SSH: &SSH{Host: "192.0.2.1", User: "ops", Sudo: true}, Dir: "/etc/beside", ReloadTimeout: 5 * time.Minute},
		{Name: "patroni", Node: "db", SSH: &SSH{Host: "db-admin", User: "ops", Port: 2222, Sudo: true}, Dir: "/etc/patroni/etcd", Reload: "one\n\ttwo", ReloadTimeout: time.Minute},
		{Name: "tools", Dir: testDir + "/out", ReloadTimeout: 5 * time.Minute},
	})
}

func TestOnlyALoopbackWorkerOfALocalLabIsTheManagementHost(t *testing.T) {
	config := mustLoad(t, oneMember+`ssh: user: "ops", nodes: {near: address: "127.0.0.2", far: address: "192.0.2.9"}, clients: {a: {node: "near", dir: "/a"}, b: {node: "far", dir: "/b"}}`)
	expectEqual(t, []*SSH{config.Clients[0].SSH, config.Clients[1].SSH}, []*SSH{nil, {Host: "192.0.2.9", User: "ops"}})
	expectProblems(t, config.Warnings, nil)
}

func TestMistakesInClients(t *testing.T) {
	checkVerdicts(t, []verdict{
		{"no folder", oneMember + `clients: app: reload: "true"`, 1, "missing-field", "dir is required"},
		{"a list", oneMember + `clients: [{name: "app"}]`, 1, "wrong-type", "by name"},
		{"a misspelt node", oneMember + `clients: app: {node: "cp11", dir: "/a"}`, 1, "invalid-value", `"cp1"`},
		{"a relative folder over SSH", oneHost + `clients: app: {node: "a", dir: "etc"}`, 1, "invalid-value", "absolute path"},
		{"an argument list", oneMember + `clients: app: {dir: "/a", reload: ["systemctl", "reload", "app"]}`, 1, "wrong-type", "shell"},
		{"an empty command", oneMember + `clients: app: {dir: "/a", reload: " "}`, 1, "invalid-value", "empty"},
		{"a carriage return", oneMember + `clients: app: {dir: "/a", reload: "a\r\nb"}`, 1, "invalid-value", "control character"},
		{"one folder twice", oneMember + `clients: a: dir: "/a"` + "\n" + `clients: b: {node: "cp1", dir: "/a/"}`, 2, "duplicate-file", "same dir"},
		{"one folder on two hosts", oneHost + `clients: {a: dir: "/a", b: {node: "a", dir: "/a"}}`, 0, "", ""},
		{"a folder in the data dir", oneHost + `clients: app: {node: "a", dir: "/var/lib/etcd/app"}`, 1, "overlapping-dirs", "set aside"},
	})
}

const withIssuer = `etcd: tls: issuer: {certFile: "ca.crt", keyFile: "ca.key"}` + "\n"

func TestAClientAsksForACertificate(t *testing.T) {
	config := mustLoad(t, oneMember+withIssuer+`clients: {a: {dir: "/a", certificate: {}}, b: {dir: "/b", certificate: {commonName: "", owner: "postgres:postgres"}}}`)
	expectEqual(t, []*ClientCertificate{config.Clients[0].Certificate, config.Clients[1].Certificate}, []*ClientCertificate{{CommonName: "a"}, {Owner: "postgres:postgres"}})
	checkVerdicts(t, []verdict{
		{"no issuer", oneMember + `clients: app: {dir: "/a", certificate: {}}`, 1, "missing-tls", "etcd.tls.issuer"},
		{"an option as the owner", oneMember + withIssuer + `clients: app: {dir: "/a", certificate: owner: "--help"}`, 2, "invalid-value", "is not a user"},
		{"a line break in the name", oneMember + withIssuer + `clients: app: {dir: "/a", certificate: commonName: "a\nb"}`, 2, "invalid-value", "control character"},
	})
}

func TestTrustAndPlainHTTPBesideAnIssuer(t *testing.T) {
	config := mustLoad(t, oneMember+withIssuer+`etcd: tls: {trust: ["old.crt"], alsoPlain: true}`)
	expectEqual(t, config.Client.Trust, []string{testDir + "/old.crt"})
	expectEqual(t, config.Nodes[0].Etcd.ListenClientURLs, []string{"http://127.0.0.1:2379", "https://127.0.0.1:2379"})
	expectEqual(t, mustLoad(t, oneMember+withIssuer+`etcd: tls: trust: []`).Client.HasTrust, true)
	checkVerdicts(t, []verdict{
		{"plain http off loopback", `cluster: name: "c", nodes: a: {address: "192.0.2.1", role: "etcd"}, etcd: tls: alsoPlain: true, ` + withIssuer, 1, "insecure", "insecure: true"},
	})
}
