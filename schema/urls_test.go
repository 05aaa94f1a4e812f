package schema

import "testing"

func TestTopLevelURLsReachEveryNode(t *testing.T) {
	config := mustLoad(t, plainHost+`etcd: {
	insecure: true
	listenClientURLs: ["http://{address}:2379", "http://127.0.0.1:2379", "unix:///run/Etcd"]
	metricsURLs: ["http://{address}:2381", "http://127.0.0.1:2381"]
}
`+memberLine("b", "2001:db8::2", "")+memberLine("c", "c.example", "clientPort: 12379, metricsPort: 9"))
	var got [][]string
	for _, n := range config.Nodes {
		got = append(got, append(n.Etcd.ListenClientURLs, n.Etcd.MetricsURL))
	}
	expectEqual(t, got, [][]string{
		{"http://127.0.0.1:2379", "http://192.0.2.1:2379", "unix:///run/Etcd", "http://127.0.0.1:2381 http://192.0.2.1:2381"},
		{"http://127.0.0.1:2379", "http://[2001:db8::2]:2379", "unix:///run/Etcd", "http://127.0.0.1:2381 http://[2001:db8::2]:2381"},
		{"http://c.example:12379", "http://127.0.0.1:9"},
	})
}

func TestURLsThatAreLocalToTheirHost(t *testing.T) {
	const plain = plainHost + "etcd: insecure: true\n"
	for _, advertised := range []string{"http://localhost:2379", "http://0.0.0.0:2379"} {
		etcd := mustLoad(t, plain+`etcd: clientURLs: ["`+advertised+`"]`+"\n"+memberLine("b", "b", "")+memberLine("c", "c", "")).Nodes[0].Etcd
		expectEqual(t, [][]string{etcd.ClientURLs, etcd.AdvertisedClientURLs}, [][]string{{"http://192.0.2.1:2379"}, {advertised}})
	}
	const localPeer = `nodes: a: etcd: peerURLs: ["http://localhost:2380"]`
	checkVerdicts(t, []verdict{
		{"the peer URL of the only member", plain + localPeer, 0, "", ""},
		{"a peer URL that others need", plain + localPeer + "\n" + memberLine("b", "b", "") + memberLine("c", "c", ""), 2, "invalid-value", "only from its own host"},
		{
			"a lab whose nodes have other addresses", plain + localPeer + `, etcd: {access: "local", runner: "process"}` + "\n" +
				memberLine("b", "127.0.0.2", "") + memberLine("c", "127.0.0.3", ""), 0, "", "",
		},
		{"only a socket", plain + `etcd: clientURLs: ["unix://etcd:0"]`, 2, "invalid-value", "only unix sockets"},
		{"two ways to ask for metrics", plain + `etcd: {metricsPort: 9, metricsURLs: ["http://a:9"]}`, 2, "invalid-value", "together with metricsPort"},
	})
}

func TestAPortWithoutACAFile(t *testing.T) {
	const server = `etcd: tls: server: {caFile: "", certFile: "/crt", keyFile: "/key"}, `
	checkVerdicts(t, []verdict{
		{"no client certificate", withCerts("peer") + server + `etcd: tls: client: caFile: "/ca"`, 0, "", ""},
		{"a member that asks for one", withCerts("peer", "server") + `etcd: tls: client: {caFile: "/ca", keyFile: "/key"}`, 2, "missing-field", "certFile"},
		{"Quorate's own", withCerts("peer") + server + `etcd: tls: client: caFile: ""`, 2, "invalid-value", "always checks"},
		{"peers that sign their own", withCerts("client", "server") + `etcd: settings: "peer-auto-tls": true`, 0, "", ""},
	})
}
