package world

import "testing"

func TestCovers(t *testing.T) {
	c := Certificate{Names: []string{"cp1.example.com", "*.etcd.example.com", "192.0.2.11", "2001:db8::1"}}
	for host, want := range map[string]bool{
		"cp1.example.com": true, "cp1.example.com.": true, "a.etcd.example.com": true, "192.0.2.11": true, "2001:db8:0::1": true,
		"cp2.example.com": false, "etcd.example.com": false, "a.b.etcd.example.com": false, "192.0.2.1": false, "cp1": false,
	} {
		if c.Covers(host) != want {
			t.Errorf("Covers(%q) is not %v", host, want)
		}
	}
}
