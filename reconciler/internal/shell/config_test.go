package shell

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/shell/sshtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// `ssh -G` prints what OpenSSH makes of a configuration, and connects to nothing.
func TestConfigurationAgreesWithOpenSSH(t *testing.T) {
	t.Parallel()
	ssh := sshtest.Program(t, "ssh")
	included := write(t, filepath.Join(t.TempDir(), "a b.conf"), "Port 7\nHost db\n User included\nMatch all\n HostKeyAlias Included\n")
	for _, config := range []string{
		"Host cp?\tdb\n User=one\n Port = 2 # comment\nHost * !cp1\n user \"two words\"\n Port 3\r\n",
		"Host cp*\n HostName %h.Example\nMatch host *.example,db\n User matched\nMatch host cp1\n Port 4\nMatch originalhost cp1 user matched\n Port 5\n",
		"Match exec \"test %h = db\"\n User ran\nMatch !host db !localuser nobody\n Port 6\nMatch host db user other\n Port 8\n",
		"Host cp1 db\n Include \"" + filepath.Dir(included) + "/*.conf\"\n User after\nHost *\n Port 9\n",
		"Match final host *.example\n User final\nHost cp1\n HostName real.example\nHost real.*\n Port 10\nMatch canonical all\n HostKeyAlias late\n",
		"Host cp1\n ProxyJump a@j:2\nHost cp\n ProxyCommand nc 'x#y' 1\nHost *\n ProxyCommand other\n ProxyJump k\n",
		"Host db\n IdentityFile /a#b\nHost *\n IdentityFile '/c d'\n UserKnownHostsFile \"/e f\" \"/%h-%p-%r-%n\"\n ConnectTimeout 1m\n IdentitiesOnly yes\n",
	} {
		p := newPool(t)
		config += "Host *\n IdentityFile /last\n UserKnownHostsFile /known\n ConnectTimeout 9\n"
		configure(t, p, config)
		for _, host := range []string{"cp", "cp1", "db"} {
			out, err := exec.Command(ssh, "-G", "-F", filepath.Join(p.env.home, ".ssh", "config"), host).Output()
			must(t, err)
			s, err := p.env.resolve(t.Context(), destination{SSH: world.SSH{Host: host}})
			must(t, err)
			got := map[string]string{
				"hostname": s.host, "user": s.user, "port": fmt.Sprint(s.port), "hostkeyalias": s.hostKeyAlias,
				"identityfile": strings.Join(s.identities, " "), "userknownhostsfile": strings.Join(s.userKnownHosts, " "),
				"connecttimeout": fmt.Sprint(s.timeout.Seconds()), "proxycommand": s.proxyCommand, "proxyjump": "",
				"identitiesonly": map[bool]string{true: "yes", false: "no"}[s.identitiesOnly],
			}
			if s.jump != nil {
				got["proxyjump"] = strings.TrimSuffix(strings.TrimPrefix(fmt.Sprintf("%s@%s:%d", s.jump.User, s.jump.Host, s.jump.Port), "@"), ":0")
			}
			want := map[string]string{}
			for keyword := range got {
				var values []string
				for _, line := range strings.Split(string(out), "\n") {
					if value, ok := strings.CutPrefix(line, keyword+" "); ok {
						values = append(values, value)
					}
				}
				want[keyword] = strings.Join(values, " ")
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("%s in\n%s(-ssh +ours):\n%s", host, config, diff)
			}
		}
	}
}

func TestPrecedenceAndHome(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	home := p.env.home
	configure(t, p, "Include conf.d/* ~/more\nProxyCommand nc %h %p\nMatch user given\n HostKeyAlias seen")
	write(t, filepath.Join(home, ".ssh", "conf.d", "a"), "User mine\nIdentityFile ~/%r@%h")
	write(t, filepath.Join(home, "more"), "UserKnownHostsFile %d/known")
	write(t, filepath.Join(p.env.systemDir, "ssh_config"), "Include system.conf")
	write(t, filepath.Join(p.env.systemDir, "system.conf"), "User system\nPort 2\nGlobalKnownHostsFile /global")

	for to, want := range map[world.SSH]settings{
		{Host: "cp1"}: {
			host: "cp1", user: "mine", port: 2, proxyCommand: "nc cp1 2",
			identities: []string{home + "/mine@cp1"}, userKnownHosts: []string{home + "/known"},
		},
		{Host: "::1", User: "given", Port: 3, IdentityFile: "~/%h", KnownHostsFile: "/k", ProxyJump: "a,b,me@corp@[::1]:4"}: {
			host: "::1", user: "given", port: 3, hostKeyAlias: "seen",
			identities: []string{home + "/%h"}, identityRequired: true, userKnownHosts: []string{"/k"},
			jump: &destination{world.SSH{Host: "::1", User: "me@corp", Port: 4, ProxyJump: "a,b"}, "/k"},
		},
	} {
		want.timeout, want.globalKnownHosts = 5*time.Second, []string{"/global"}
		got, err := p.env.route(t.Context(), destination{SSH: to})
		must(t, err)
		if diff := cmp.Diff(&want, got, cmp.AllowUnexported(settings{}, destination{})); diff != "" {
			t.Errorf("%s (-want +got):\n%s", to.Host, diff)
		}
	}
}

func TestBadConfigurationFailsOnlyTheHostsItConcerns(t *testing.T) {
	t.Parallel()
	p := newPool(t)
	configure(t, p, `Match host doubtful localnetwork 192.0.2.0/24
 ProxyJump elsewhere
Match version OpenSSH_10*
 Compression yes
Host port
 Port many
Host quote
 User "open
Host token
 IdentityFile %z
Host circle
 ProxyJump circle
Host recursive
 Include config
Host a*
 ProxyCommand nc %h
`)
	causes := map[string]string{
		"doubtful": "config:1: Match localnetwork", "port": `config:6: "many" is not a port`, "quote": "config:8",
		"token": "config:10: %z", "circle": "ProxyJump goes round", "recursive": "config:14: Include goes round",
		"a$(id)": "not safe to put in a command",
	}
	for host, cause := range causes {
		if _, err := p.env.route(t.Context(), destination{SSH: world.SSH{Host: host}}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Fatalf("%s: got %v, want %q", host, err, cause)
		}
	}
	s, err := p.env.route(t.Context(), destination{SSH: world.SSH{Host: "fine"}})
	if err != nil || s.jump != nil || !slices.Contains(s.identities, p.env.home+"/.ssh/id_ed25519") {
		t.Errorf("got %+v, %v", s, err)
	}
}
