package acceptance

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// kubeadmLab is a real control plane, and the blocks of docs/guides/kubeadm.md that have yet to be followed on it.
type kubeadmLab struct {
	hostLab
	plane  *testhosts.ControlPlane
	blocks []string
	// joining is the block that joins h4.
	joining string
	began   time.Time
}

var guideBlock = regexp.MustCompile("(?s)```(?:sh|cue)\n(.*?)```")

// newKubeadmLab has kubeadm make a control plane of h1 to h3. h4 is ready to join.
func newKubeadmLab(t *testing.T) *kubeadmLab {
	l := &kubeadmLab{hostLab: newHostLab(t, 4), began: time.Now()}
	l.plane = l.group.InitControlPlane(t, testhosts.OlderEtcdImage)
	l.dir = filepath.Join(l.root, "prod")
	fetch := func(file string) string { return l.save(file, l.host("h1").ReadFile(kubeadmPKI+file)) }
	l.secure(authority{l.lab, schema.Issuer{CertFile: fetch("ca.crt"), KeyFile: fetch("ca.key"), ValidFor: year}})
	l.declare("h4")
	l.save("kubeconfig", l.host("h1").ReadFile("/etc/kubernetes/admin.conf"))
	must(t, os.Symlink(l.plane.Kubectl, filepath.Join(l.root, "bin", "kubectl")))
	words := []string{"--sudo", fmt.Sprintf("--sudo --ssh-identity-file %s --ssh-known-hosts-file %s", l.group.IdentityFile, l.group.KnownHostsFile)}
	for i, h := range l.group.Hosts {
		words = append(words, fmt.Sprintf("cp%d", i+1), h.Name, fmt.Sprintf("192.0.2.1%d", i+1), h.Address)
	}
	guide := strings.NewReplacer(words...).Replace(string(etcdtest.ReadFile(t, filepath.Join(etcdtest.Root(t), "docs/guides/kubeadm.md"))))
	for _, block := range guideBlock.FindAllStringSubmatch(guide, -1) {
		if strings.Contains(block[1], "--print-join-command") {
			l.joining = block[1]
		} else {
			l.blocks = append(l.blocks, block[1])
		}
	}
	l.join("h2")
	l.join("h3")
	l.balance("h1", "h2", "h3")
	return l
}

func (l *kubeadmLab) stage(what string) {
	l.Helper()
	l.Logf("after %s: %s", time.Since(l.began).Round(time.Second), what)
}

// next takes the first of the guide's remaining blocks that has those words.
func (l *kubeadmLab) next(words string) string {
	l.Helper()
	at := slices.IndexFunc(l.blocks, func(block string) bool { return strings.Contains(block, words) })
	if at < 0 {
		l.Fatalf("the guide has no further block with %q", words)
	}
	block := l.blocks[at]
	l.blocks = slices.Delete(l.blocks, at, at+1)
	return block
}

func (l *kubeadmLab) shell(script string) *exec.Cmd {
	cmd := l.process("timeout", "15m", "sh", "-ec", `ssh() { command ssh -F "$HOSTS" "$@"; }`+"\n"+script)
	cmd.Env = append(cmd.Env, "HOSTS="+l.group.SSHConfigFile, "KUBECONFIG="+filepath.Join(l.root, "kubeconfig"), "KUBECACHEDIR="+filepath.Join(l.root, "kubecache"))
	cmd.WaitDelay = time.Second
	return cmd
}

// sh runs commands on the management host, which must end with that exit code.
func (l *kubeadmLab) sh(exit int, script string) string {
	l.Helper()
	out := l.finish(l.shell(script))
	if out.exit != exit {
		l.Fatalf("%s\nexited %d, want %d:\n%s", script, out.exit, exit, out)
	}
	return out.stdout
}

// join runs the guide's commands for a join, on any node.
func (l *kubeadmLab) join(name string) {
	l.Helper()
	l.sh(0, strings.ReplaceAll(l.joining, "h4", name))
}

// applyAndJoin runs a block that ends with an apply, and joins the node once that waits for it.
func (l *kubeadmLab) applyAndJoin(exit int, block, name string) string {
	l.Helper()
	l.write()
	log := filepath.Join(l.root, "apply-"+name)
	printed := func() string {
		text, _ := os.ReadFile(log)
		return string(text)
	}
	apply := l.shell("exec >apply-" + name + " 2>&1\n" + block)
	must(l, apply.Start())
	ended := make(chan struct{})
	go func() {
		_ = apply.Wait()
		close(ended)
	}()
	l.Cleanup(func() { <-ended })
	for !strings.Contains(printed(), "for something else to add a member") {
		select {
		case <-ended:
			l.Fatalf("apply did not wait for %s:\n%s", name, printed())
		case <-time.After(100 * time.Millisecond):
		}
	}
	l.join(name)
	if <-ended; apply.ProcessState.ExitCode() != exit {
		l.Fatalf("apply exited %d, want %d:\n%s", apply.ProcessState.ExitCode(), exit, printed())
	}
	return printed()
}

// balance gives the load balancer those nodes, once their API servers are ready.
func (l *kubeadmLab) balance(names ...string) {
	l.Helper()
	var hosts []*testhosts.Host
	for _, name := range names {
		hosts = append(hosts, l.host(name))
		l.awaitKubectl(name, "get --raw /readyz")
	}
	l.plane.Use(hosts...)
}

// awaitKubectl repeats a request to one node's API server until the answer has each of those texts.
func (l *kubeadmLab) awaitKubectl(name, arguments string, wants ...string) {
	l.Helper()
	for began := time.Now(); ; time.Sleep(time.Second) {
		out := l.finish(l.shell("kubectl --request-timeout 20s --server https://" + l.host(name).Address + ":6443 " + arguments))
		var missing []string
		for _, want := range wants {
			if !strings.Contains(out.stdout, want) {
				missing = append(missing, want)
			}
		}
		if out.exit == 0 && missing == nil {
			return
		}
		if time.Since(began) > 3*time.Minute {
			l.Fatalf("on %s, kubectl %s exited %d and lacks %q:\n%s", name, arguments, out.exit, missing, out.stderr)
		}
	}
}

// hasVoters asks each of those nodes' etcd. It does not use status, whose few seconds a machine with three control planes can outlast.
func (l *kubeadmLab) hasVoters(names ...string) {
	l.Helper()
	for _, name := range names {
		var voters []string
		l.call(name, func(ctx context.Context, e etcd.Endpoint) error {
			members, err := e.Members(ctx)
			voters = nil
			for _, m := range world.Filter(members, func(m world.Member) bool { return !m.Learner }) {
				voters = append(voters, m.Name)
			}
			return err
		})
		l.same("the voters that "+name+" knows", slices.Sorted(slices.Values(voters)), names)
	}
}

func (l *kubeadmLab) hasMembers(names ...string) {
	l.Helper()
	l.hasVoters(names...)
	if plan := l.plan(); len(plan.Steps)+len(plan.Blocked) > 0 {
		l.Fatalf("the plan is not empty:\n%s", plan)
	}
}

func TestHostsFollowTheKubeadmGuideUnderARealAPIServer(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsOfKubeadmHaveAControlPlaneNodeReplaced")
	l := newKubeadmLab(t)
	writer := l.keepCreating(l.plane.Endpoint, l.host("h1").ReadFile("/etc/kubernetes/admin.conf"))

	l.stage("adopt")
	const etcds = "grep -lx etcd /proc/[0-9]*/comm"
	running := l.host("h1").Run(etcds)
	l.sh(0, l.next("quorate import"))
	imported := etcdtest.ReadFile(t, filepath.Join(l.dir, "cluster.cue"))
	l.imported = string(imported)
	if l.mentions(l.imported, `"external"`, "experimental-initial-corrupt-check"); bytes.Contains(imported, []byte("image:")) {
		t.Fatalf("the files would undo kubeadm's upgrades:\n%s", imported)
	}
	l.hasMembers("h1", "h2", "h3")

	l.stage("replace a machine")
	l.balance("h1", "h2")
	l.sh(0, l.next("kubectl drain"))
	l.extra = l.next(`"absent"`)
	l.applyAndJoin(0, l.next("quorate apply"), "h4")
	l.balance("h1", "h2", "h4")
	l.shows("h3", "its data dir is empty", `test -z "$(ls -A /var/lib/etcd)"`)
	const kept = "cat /var/lib/etcd.quarantine/*/member/snap/db /var/lib/etcd.quarantine/*/member/wal/*.wal >/tmp/kept; cksum </tmp/kept"
	sum := l.host("h3").Run(kept)
	l.sh(0, l.next("kubeadm reset"))
	l.same("the quarantined data after the reset", []string{l.host("h3").Run(kept)}, []string{sum})
	l.hasMembers("h1", "h2", "h4")
	writer.awaitMore()

	l.stage("the old machine takes the place of a dead one")
	l.host("h2").Off()
	l.balance("h1", "h4")
	writer.awaitMore()
	l.extra = strings.Replace(l.extra, "nodes: h3: state: \"absent\"\n", l.next(`"absent"`), 1)
	l.mentions(l.applyAndJoin(3, l.next("quorate apply"), "h3"), "cleanup-owed")
	l.sh(0, l.next("quorate forget"))
	l.balance("h1", "h3", "h4")
	l.same("the etcd of h1", []string{l.host("h1").Run(etcds)}, []string{running})
	writer.awaitMore()

	l.stage("lose the quorum and recover")
	l.host("h4").Off()
	l.balance("h1", "h3")
	// From here on, h1 has every acknowledged write.
	writer.awaitMore()
	l.host("h3").Run(`rm -r /var/lib/etcd/member && kill -9 "$(` + etcds + ` | cut -d/ -f3)"`)
	l.sh(3, l.next("quorate recover"))
	l.hasVoters("h1", "h3")
	writer.awaitMore()
	l.boot("h4")
	l.awaitEtcdAfterBoot("h4")
	l.mentions(l.sh(0, l.next("kubectl get nodes")), "h1", "h3", "h4")
	l.hasMembers("h1", "h3", "h4")
	l.balance("h1", "h3", "h4")
	l.hasEveryObject(writer, "h1", "h3", "h4")

	l.stage("upgrade")
	// With an image tag in its configuration, kubeadm changes etcd's version only when that tag changes.
	tag := func(image string) string { return image[strings.LastIndex(image, ":")+1:] }
	l.sh(0, fmt.Sprintf("kubectl -n kube-system get configmap kubeadm-config -o yaml | sed s/%s/%s/ | kubectl replace -f -", tag(testhosts.OlderEtcdImage), tag(testhosts.EtcdImage)))
	l.sh(0, l.next("kubeadm upgrade"))
	for _, name := range []string{"h1", "h3", "h4"} {
		l.shows(name, "kubeadm has renamed the flags, and Quorate has not restarted the member",
			"grep -q InitialCorruptCheck=true "+testhosts.EtcdManifest+" && ! grep -q -e experimental- -e quorate/start "+testhosts.EtcdManifest)
	}
	l.hasMembers("h1", "h3", "h4")
	l.hasEveryObject(writer, "h1", "h3", "h4")
	l.same("the blocks of the guide that were not followed", l.blocks, nil)
}

// hasEveryObject checks that each of those nodes' API server takes a write, and has every acknowledged object in etcd and in its cache.
func (l *kubeadmLab) hasEveryObject(writer *objectWriter, names ...string) {
	l.Helper()
	writer.awaitMore()
	objects := writer.written()
	for _, name := range names {
		l.awaitKubectl(name, "get configmaps -o name", objects...)
		l.awaitKubectl(name, "get --raw '/api/v1/namespaces/default/configmaps?resourceVersion=0'", objects...)
		l.awaitKubectl(name, fmt.Sprintf("label --overwrite configmap %s through-%s=%d", objects[0], name, len(objects)), "labeled")
	}
	l.stage(fmt.Sprintf("all %d acknowledged objects are there", len(objects)))
}

// awaitEtcdAfterBoot waits for the kubelet of a host that has booted to start etcd.
func (l hostLab) awaitEtcdAfterBoot(name string) {
	l.Helper()
	etcdtest.Eventually(l, "the old member to run on "+name, func() bool {
		_, err := l.host(name).Try(noEtcdRuns)
		return err != nil
	})
}
