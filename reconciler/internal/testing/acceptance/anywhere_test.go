package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/etcd/setup"
	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
)

// The crash suite and the soak run on local processes, and on test hosts under systemd. This file has what differs between the two.

// labMaker returns a lab that declares cp1 to cp<members>, and can have members up to cp<most>. The etcd has the given minor version.
type labMaker func(t *testing.T, members, most int, version string) *lab

func localLab(t *testing.T, members, _ int, version string) *lab {
	t.Helper()
	l := newLab(t, members)
	if version != "3.7" {
		l.hosts += fmt.Sprintf("\netcd: binary: %q", etcdtest.Binary(t, version))
	}
	return l
}

// labOverSSH puts the member cpN on the test host hN. The hosts come with etcd 3.4.
func labOverSSH(t *testing.T, members, most int, version string) *lab {
	t.Helper()
	return hostsOverSSH(t, members, most, version).lab
}

// hostsOverSSH is labOverSSH for a test that also needs the group of hosts.
func hostsOverSSH(t *testing.T, members, most int, version string) hostLab {
	t.Helper()
	group := testhosts.Up(t, most)
	l := labOn(t, group)
	l.hosts += "\netcd: insecure: true"
	l.testHosts = map[string]*testhosts.Host{}
	for i, h := range group.Hosts {
		l.testHosts[fmt.Sprint("cp", i+1)] = h
		if version != "3.4" {
			h.Install(etcdtest.Binary(t, version), "/usr/bin/etcd")
		}
	}
	for i := 1; i <= members; i++ {
		l.member(fmt.Sprint("cp", i))
	}
	return l
}

// signaller is a process that a test may signal.
type signaller interface{ Signal(os.Signal) error }

// hostProcess is an etcd on a test host.
type hostProcess struct {
	host *testhosts.Host
	pid  string
}

func (p hostProcess) Signal(signal os.Signal) error {
	_, err := p.host.Try(fmt.Sprintf("grep -qx etcd /proc/%s/comm && kill -%d %[1]s", p.pid, signal))
	return err
}

// processOf returns the etcd that runs on the node, or nil.
func (l *lab) processOf(name string) signaller {
	if h := l.testHosts[name]; h != nil {
		if pid := h.Run("systemctl show --value -p MainPID etcd"); pid != "0" {
			return hostProcess{h, pid}
		}
		return nil
	}
	path := records.FolderOf(l.dataDir(name)).PIDFile()
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	text, _ := os.ReadFile(path)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return nil
	}
	// The handle is taken first: if the lock is still held after that, the ID has not gone to another process.
	process, err := os.FindProcess(pid)
	if err != nil || syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil {
		return nil
	}
	return process
}

// list returns the names in a folder of the node's data dir. A missing folder has none.
func (l *lab) list(name, folder string) []string {
	return l.listPath(name, filepath.Join(l.dataDir(name), folder))
}

// listPath returns the names in any folder on the node's host.
func (l *lab) listPath(name, path string) (names []string) {
	if h := l.testHosts[name]; h != nil {
		return strings.Fields(h.Run("! [ -d " + path + " ] || ls -A " + path))
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// remove deletes a folder of the node's data dir, or with "", the whole data dir.
func (l *lab) remove(name, folder string) {
	l.Helper()
	path := filepath.Join(l.dataDir(name), folder)
	if h := l.testHosts[name]; h != nil {
		h.Run("rm -rf " + path)
		return
	}
	must(l, os.RemoveAll(path))
}

// wantRetired checks that the node has neither an etcd nor etcd's data.
func (l *lab) wantRetired(name string) {
	l.Helper()
	if l.processOf(name) != nil || slices.Contains(l.list(name, ""), "member") {
		l.Fatalf("%s is retired, and keeps its etcd or its data", name)
	}
}

// wantSetting checks the running process: a unit gives etcd variables, and a local process has flags.
func (l *lab) wantSetting(name, flag string, value int) {
	l.Helper()
	if p, onHost := l.processOf(name).(hostProcess); onHost {
		l.mentions(p.host.ReadFile("/proc/"+p.pid+"/environ"), fmt.Sprint(setup.Variable(flag), "=", value))
		return
	}
	l.mentions(l.commandLine(name), fmt.Sprint("--", flag, "=", value))
}
