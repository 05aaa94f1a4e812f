package acceptance

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/schema"
)

// withoutEtcd takes Debian's etcd off the hosts, with its unit and its user.
func withoutEtcd(group *testhosts.Group) *testhosts.Group {
	for _, h := range group.Hosts {
		h.Run("rm -r /usr/bin/etcd* /lib/systemd/system/etcd.service /etc/default/etcd /var/lib/etcd; userdel etcd; systemctl daemon-reload")
	}
	return group
}

// writeThroughAll writes as an application does: with etcd's own client, which has every member's endpoint. The function that it returns ends
// the writes, checks that each member has every write that was acknowledged, and returns the longest time in which none was.
func (l *lab) writeThroughAll(config *tls.Config, every time.Duration) (end func() time.Duration) {
	connect := func(names ...string) *clientv3.Client {
		var urls []string
		for _, name := range names {
			urls = append(urls, l.nodes[name].clientURL())
		}
		client, err := clientv3.New(clientv3.Config{Endpoints: urls, TLS: config, Logger: zap.NewNop()})
		must(l, err)
		l.Cleanup(func() { _ = client.Close() })
		return client
	}
	client, prefix := connect(l.wanted()...), fmt.Sprintf("/steady/%d/", time.Now().UnixNano())
	stopped := make(chan struct{})
	w := &steadyWrites{stop: sync.OnceFunc(func() { close(stopped) })}
	w.done.Go(func() {
		for n, ticks := 0, time.Tick(every); ; n++ {
			select {
			case <-stopped:
				return
			case <-l.Context().Done():
				return
			case <-ticks:
				w.done.Go(func() { w.put(l.Context(), etcd.Endpoint{KV: clientv3.RetryKVClient(client)}, fmt.Sprint(prefix, n)) })
			}
		}
	})
	return func() time.Duration {
		l.Helper()
		w.end(l)
		w.done.Wait()
		for _, name := range l.wanted() {
			reply, err := connect(name).Get(l.Context(), prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
			must(l, err)
			kept := map[string]bool{}
			for _, kv := range reply.Kvs {
				kept[string(kv.Key)] = true
			}
			for _, key := range w.keys {
				if !kept[key] {
					l.Fatalf("%s has lost the acknowledged write %s", name, key)
				}
			}
		}
		l.Logf("all %d acknowledged writes are on every member; %d failed, and the longest stall was %s", len(w.keys), w.failed, w.longestStall())
		return w.longestStall()
	}
}

func turnOf(name string) []string {
	return []string{"etcd.stop " + name, "host.command " + name, "host.await " + name, "etcd.start " + name, "member.prove " + name}
}

// quorumKept is less than any member takes to come back from a reboot and prove itself, and allows for an election on a busy machine.
const quorumKept = 3 * time.Second

func TestHostsTheTutorialForRealHostsDoesWhatItSays(t *testing.T) {
	t.Parallel()
	l := labOn(t, withoutEtcd(testhosts.Up(t, 3)))
	l.https = true
	old, next := l.pack("3.5"), l.pack("3.6")
	m := l.serveReleases(old, next)
	yours := []string{"CHECKSUM_OF_3_5", old.sha256, "CHECKSUM_OF_3_6", next.sha256, "3.5.36", old.version, "3.6.17", next.version, "amd64:", runtime.GOARCH + ":"}
	for i, h := range l.group.Hosts {
		l.declare(h.Name)
		yours = append(yours, fmt.Sprint("10.0.0.1", i+1), h.Address)
	}
	// A reader has the login in the OpenSSH configuration. The mirror is in place before the first command, so nothing else is ever asked.
	site := fmt.Sprintf("package cluster\n%s\netcd: release: url: %q\npolicy: minReady: %q\n", l.hosts, m.url, timeToDial)
	boots := func() (ids string) {
		for _, h := range l.group.Hosts {
			ids += h.Run("cat /proc/sys/kernel/random/boot_id") + " "
		}
		return ids
	}
	firstBoots := boots()

	var endWrites func() time.Duration
	for i, each := range lesson.FindAllStringSubmatch(strings.NewReplacer(yours...).Replace(l.page("docs/start/tutorial-hosts.md")), -1) {
		script, rebooted := each[1], func() {}
		if i == 0 && strings.TrimSpace(script) != "quorate init prod" {
			t.Fatalf("the first block must only write the folder, so that the mirror can be put in it: %s", script)
		}
		if strings.Contains(script, "reboot") {
			rebooted = l.group.FinishReboots()
		}
		l.prints(script, each[2])
		rebooted()
		switch app := filepath.Join(l.root, "app"); {
		case i == 0:
			must(t, os.WriteFile(filepath.Join(l.root, "prod", "site.cue"), []byte(site), 0o600))
		case strings.Contains(script, "clients.cue"):
			config, err := transport.TLSInfo{
				TrustedCAFile: filepath.Join(app, "ca.crt"), CertFile: filepath.Join(app, "client.crt"), KeyFile: filepath.Join(app, "client.key"),
			}.ClientConfig()
			must(t, err)
			endWrites = l.writeThroughAll(config, 50*time.Millisecond)
		}
	}
	if stall := endWrites(); stall > quorumKept || m.downloads() != 2 {
		t.Fatalf("no write was acknowledged for %s, and two archives took %d downloads", stall, m.downloads())
	}
	for _, id := range strings.Fields(boots()) {
		if strings.Contains(firstBoots, id) {
			t.Fatal("a host has not rebooted")
		}
	}
	l.shows("h1", "both versions and the tools are installed", fmt.Sprintf("cd /opt/quorate; etcd-v%s/etcd --version; etcd-v%s/etcdctl; etcd-v%[2]s/etcdutl; ! ls -d .staged-*", old.version, next.version))

	t.Log("a cluster that was stopped stays stopped across a reboot, also where a member was down already")
	l.host("h3").Run("systemctl stop etcd")
	l.prints("quorate stop prod --yes\nquorate stop prod --yes\n", "3 steps done…\nNothing to do.\n")
	for _, name := range []string{"h1", "h3"} {
		l.reboot(name)
		l.shows(name, "etcd stays stopped", noEtcdRuns+" && ! systemctl start etcd")
	}
	l.prints("quorate apply prod --yes\n", "…3 of 3 voters serving…\n")
	l.reboot("h3")
	etcdtest.Eventually(t, "etcd to start at boot again", func() bool {
		_, err := l.host("h3").Try(noEtcdRuns)
		return err != nil
	})
}

// These commands return before the host goes down, or are ended by that. The next member must not be stopped in between.
func TestHostsMaintainWaitsForARebootThatComesLater(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsTheTutorialForRealHostsDoesWhatItSays")
	t.Parallel()
	l := newHostLab(t, 3)
	l.extra = "etcd: insecure: true"
	l.found()
	l.group.FinishReboots()
	for _, line := range []string{"(sleep 3; systemctl reboot) &", "shutdown -r +1; systemd-run --on-active=4 --timer-property=AccuracySec=1 systemctl reboot", "systemctl reboot; sleep 600"} {
		l.hostCommand = []string{"sh", "-c", line}
		l.mentions(l.run(0, "maintain", "--yes", "--node", "h2").stderr, "the host has rebooted")
	}
	l.settled()
}

func TestHostsMaintainKeepsWhatOthersHaveSetUp(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsTheTutorialForRealHostsDoesWhatItSays")
	t.Parallel()
	for name, setUp := range map[string]func(l hostLab, h *testhosts.Host) (file string){
		"Debian's unit": func(l hostLab, h *testhosts.Host) string {
			a := l.newAuthority("theirs")
			l.secure(a)
			a.replace(l.root+"/client", year)
			h.WriteFile("/etc/default/etcd", l.variables("h1", "/var/lib/etcd/default")+a.equipHost(h)+"ETCD_SNAPSHOT_COUNT=10000\n", 0o644)
			h.Run("systemctl enable --now etcd")
			l.writeKey()
			l.importCluster(a.files.CertFile, l.root+"/client.crt", l.root+"/client.key")
			return "/etc/default/etcd"
		},
		"kubeadm's pod": func(l hostLab, h *testhosts.Host) string {
			h.StartKubelet()
			h.ConfigureKubeadm(nil)
			h.Kubeadm(append([]string{"certs etcd-ca"}, kubeadmPhases...)...)
			fetch := func(file string) string { return l.save(file, h.ReadFile(kubeadmPKI+file)) }
			l.secure(authority{l.lab, schema.Issuer{CertFile: fetch("ca.crt"), KeyFile: fetch("ca.key"), ValidFor: year}})
			l.writeKey()
			l.importCluster(fetch("ca.crt"), fetch("healthcheck-client.crt"), fetch("healthcheck-client.key"))
			return testhosts.EtcdManifest
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := labOn(t, testhosts.Up(t, 1), "h1")
			file := setUp(l, l.host("h1"))
			l.mentions(l.imported, `"snapshot-count"`)
			l.imported = regexp.MustCompile(`"snapshot-count": *"?10000"?`).ReplaceAllString(l.imported, "")
			l.hostCommand = []string{"sh", "-c", noEtcdRuns}
			done, _ := l.change(0, "maintain")
			l.same("steps", done, turnOf("h1"))
			l.converge()
			l.shows("h1", "the flag that the files lack is still set", "grep -qi '^[^#]*snapshot.count=10000' "+file)
		})
	}
}

// BenchmarkWriteStall gives the longest time without an acknowledged write, for a client that has all the endpoints. The target is 100 ms.
// The reboots need the test hosts, and the upgrade runs there too if they are switched on.
func BenchmarkWriteStall(b *testing.B) {
	measure := func(b *testing.B, operation func(l *lab) (verb string)) {
		var stalls []float64
		for b.Loop() {
			l := newLab(b, 3)
			if os.Getenv("QUORATE_TEST_HOSTS") != "" {
				group := withoutEtcd(testhosts.Up(b, 3))
				l = labOn(b, group, "h1", "h2", "h3").lab
				l.hosts += "\netcd: insecure: true"
				l.hostCommand = []string{"systemctl", "reboot"}
				group.FinishReboots()
			}
			l.minReady = timeToDial
			verb := operation(l)
			end := l.writeThroughAll(nil, writeEvery)
			l.run(0, verb, "--yes")
			stalls = append(stalls, float64(end().Microseconds())/1000)
			l.run(0, "stop", "--yes")
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(median(stalls), "ms-stall")
		b.ReportMetric(stalls[len(stalls)-1], "ms-worst")
	}
	found := func(l *lab, minor string, more ...packed) *releaseMirror {
		archive := l.pack(minor)
		m := l.serveReleases(append(more, archive)...)
		l.extra = "etcd: " + m.field(archive)
		l.found()
		return m
	}
	b.Run("upgrade", func(b *testing.B) {
		measure(b, func(l *lab) string {
			next := l.pack("3.6")
			l.extra = "etcd: " + found(l, "3.5", next).field(next)
			return "apply"
		})
	})
	b.Run("reboot", func(b *testing.B) {
		if os.Getenv("QUORATE_TEST_HOSTS") == "" {
			b.Skip("this benchmark needs the test hosts")
		}
		measure(b, func(l *lab) string {
			found(l, "3.6")
			return "maintain"
		})
	})
}
