package cluster

import (
	"strings"
	"testing"
)

func TestPlainAndSecureListenersShareTheirSockets(t *testing.T) {
	const advertised = "https://10.0.0.1:2379"
	for _, c := range []struct{ final, plain, want string }{
		{advertised, "http://10.0.0.1:2379", "http://10.0.0.1:2379 https://10.0.0.1:2379"},
		{advertised, "http://10.0.0.1:4001", "http://10.0.0.1:4001 https://10.0.0.1:2379"},
		{advertised, "http://0.0.0.0:2379", "http://0.0.0.0:2379 https://0.0.0.0:2379"},
		{"https://0.0.0.0:2379", "http://127.0.0.1:2379", "http://127.0.0.1:2379 https://10.0.0.1:2379 https://127.0.0.1:2379"},
		{"https://127.0.0.1:2379", "http://localhost:2379", "http://localhost:2379 https://localhost:2379"},
		{"unix://etcd.sock https://[::1]:2379", "http://[::1]:2379", "http://[::1]:2379 https://[::1]:2379 unix://etcd.sock"},
	} {
		if got := strings.Join(sharedListeners(strings.Fields(c.final), strings.Fields(c.plain), []string{advertised}), " "); got != c.want {
			t.Errorf("%s beside %s gives %s, want %s", c.final, c.plain, got, c.want)
		}
	}
}
