package world

import "testing"

func TestAnEtcdctlCommandHasAllThatItNeeds(t *testing.T) {
	files := CertFiles{CAFile: "/my pki/ca.crt", CertFile: "/c.crt", KeyFile: "/c.key"}
	for want, e := range map[string]Etcdctl{
		`etcdctl del 'a b' --endpoints=http://a:1,http://b:1`:                                            {Endpoints: []string{"http://a:1", "http://b:1"}, Files: files},
		`etcdctl del 'a b' --endpoints=https://a:1 --cacert='/my pki/ca.crt' --cert=/c.crt --key=/c.key`: {Endpoints: []string{"http://a:1", "https://a:1"}, Files: files},
		`ETCDCTL_PASSWORD="$(tr -d '\r' </pw)" env -u ETCDCTL_USER etcdctl del 'a b' --user=root`:        {User: "root", PasswordFile: "/pw", Variables: []string{"ETCDCTL_USER", "ETCDCTL_PASSWORD"}},
	} {
		if got := e.Line("del", "a b"); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
