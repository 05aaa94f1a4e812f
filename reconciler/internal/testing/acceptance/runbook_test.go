package acceptance

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

// runbook changes a cluster as a competent script does: with etcdctl and learners, trying again after a second
// whatever etcd refuses. It waits for nothing else, takes no snapshot, and checks health only at the end.
type runbook struct {
	*lab
	etcdctl string
	etcd    []string
	// via are the members that it talks to, all of which stay.
	via       []string
	processes map[string]*exec.Cmd
	// sshConfig is set if the members are on test hosts.
	sshConfig string
}

func newRunbook(l *lab, etcd []string) *runbook {
	return &runbook{lab: l, etcdctl: etcdtest.Program(l, "etcdctl"), etcd: etcd, processes: map[string]*exec.Cmd{}}
}

func (r *runbook) endpoints(names []string) string {
	var urls []string
	for _, name := range names {
		urls = append(urls, r.nodes[name].clientURL())
	}
	return "--endpoints=" + strings.Join(urls, ",")
}

// ctl repeats a command until it succeeds, or says that an earlier try has.
func (r *runbook) ctl(names []string, already string, args ...string) string {
	r.Helper()
	for began := time.Now(); ; time.Sleep(time.Second) {
		out := r.finish(r.process(r.etcdctl, append([]string{r.endpoints(names)}, args...)...))
		if out.exit == 0 || already != "" && strings.Contains(out.stderr, already) {
			return out.stdout
		}
		if time.Since(began) > 5*time.Minute {
			r.Fatalf("etcdctl %v: %s", args, out)
		}
	}
}

type memberReply struct {
	Members []struct {
		ID       uint64
		Name     string
		PeerURLs []string
	}
}

func (r *runbook) members(args ...string) (ids map[string]string, cluster []string) {
	var reply memberReply
	must(r, json.Unmarshal([]byte(r.ctl(r.via, "", append(args, "--write-out=json")...)), &reply))
	ids = map[string]string{}
	for name, n := range r.nodes {
		for _, m := range reply.Members {
			if slices.Contains(m.PeerURLs, n.peerURL()) {
				ids[name], cluster = fmt.Sprintf("%x", m.ID), append(cluster, name+"="+n.peerURL())
			}
		}
	}
	return ids, cluster
}

func (r *runbook) ssh(name, script string) *exec.Cmd {
	return r.process("ssh", "-F", r.sshConfig, "-o", "ConnectTimeout=5", name, "sudo sh -ec '"+script+"'")
}

func (r *runbook) start(name, state string, cluster []string) {
	n := r.nodes[name]
	command := slices.Concat(r.etcd, []string{"--name", name,
		"--listen-client-urls", n.clientURL(), "--advertise-client-urls", n.clientURL(),
		"--listen-peer-urls", n.peerURL(), "--initial-advertise-peer-urls", n.peerURL(),
		"--initial-cluster", strings.Join(cluster, ","), "--initial-cluster-state", state, "--data-dir"})
	if n.host != nil {
		r.measure(r.ssh(name, "systemd-run --collect --unit by-hand "+strings.Join(command, " ")+" /var/lib/etcd"))
		return
	}
	log, err := os.Create(filepath.Join(r.root, name+".log"))
	must(r, err)
	defer func() { _ = log.Close() }()
	cmd := r.process(command[0], append(command[1:], r.dataDir(name))...)
	cmd.Stderr = log
	must(r, cmd.Start())
	r.processes[name] = cmd
}

func (r *runbook) signal(name string, signal syscall.Signal) {
	if cmd := r.processes[name]; cmd != nil {
		_, _ = cmd.Process.Signal(signal), cmd.Wait()
		delete(r.processes, name)
	}
}

func (r *runbook) crash(names ...string) {
	for _, name := range names {
		r.signal(name, syscall.SIGKILL)
	}
}

func (r *runbook) join(name string) {
	ids, cluster := r.members("member", "add", name, "--learner", "--peer-urls", r.nodes[name].peerURL())
	r.start(name, "existing", cluster)
	r.ctl(r.via, "can only promote a learner member\n", "member", "promote", ids[name])
}

// leave also stops etcd and sets its data aside, without which the host could not be used again.
func (r *runbook) leave(names []string, dead bool) {
	if len(names) == 0 {
		return
	}
	ids, _ := r.members("member", "list")
	for _, name := range names {
		r.ctl(r.via, "member not found", "member", "remove", ids[name])
	}
	for _, name := range names {
		if r.nodes[name].host != nil {
			if !dead {
				r.measure(r.ssh(name, "systemctl stop etcd by-hand || true; mv /var/lib/etcd /var/lib/etcd.removed"))
			}
			continue
		}
		r.signal(name, syscall.SIGTERM)
		must(r, os.Rename(r.dataDir(name), r.dataDir(name)+".removed"))
	}
}

func (r *runbook) carryOut(s scenario) {
	if r.via = s.stay; len(s.stay) == 0 {
		var cluster []string
		for _, name := range s.join {
			cluster = append(cluster, name+"="+r.nodes[name].peerURL())
		}
		for _, name := range s.join {
			r.start(name, "new", cluster)
		}
	} else {
		r.leave(s.dead, true)
		for _, name := range s.join {
			r.join(name)
		}
		r.leave(s.leave, false)
	}
	r.ctl(r.wanted(), "", "endpoint", "health")
}
