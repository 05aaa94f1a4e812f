package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// The ports lie below those of `init --local`, and so below those that the kernel gives to outgoing connections.
const (
	firstPort = 10000
	portCount = 2000
)

type ports struct{ client, peer int }

func (d *demo) setUp() error {
	var free []int
	members := []string{"cp1", "cp2", "cp3", "cp4", "cp5"}
	wanted := 2*len(members) + 2
	for i, start := 0, rand.IntN(portCount); len(free) < wanted; i++ {
		if i == portCount {
			return fmt.Errorf("too few ports from %d are free on 127.0.0.1", firstPort)
		}
		port := firstPort + (start+i)%portCount
		if listener, err := net.Listen("tcp", loopback(port)); err == nil && listener.Close() == nil {
			free = append(free, port)
		}
	}
	for i, name := range members {
		d.ports[name] = ports{free[2*i], free[2*i+1]}
	}
	d.statusPort, d.probePort = free[wanted-2], free[wanted-1]
	if err := os.Mkdir(d.path("lab"), 0o700); err != nil {
		return err
	}
	return errors.Join(d.git("init"), d.startWorker())
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func (d *demo) peerURL(name string) string { return "http://" + loopback(d.ports[name].peer) }

func (d *demo) files() string {
	return fmt.Sprintf(`cluster: name: "lab"
etcd: {access: "local", runner: "process"}
network: ranges: [{cidr: "10.128.0.0/14", nodePrefix: 23}]
policy: {interval: "1s", repairAfter: "5s"}
remediation: {probePort: %d, unhealthyFor: "2s", phaseTimeout: "1m"}
nodes: w1: {address: "127.0.0.1", bmc: command: ["./fence_demo"]}
`, d.probePort) + d.member("cp1") + d.member("cp2") + d.member("cp3")
}

func (d *demo) member(name string) string {
	return fmt.Sprintf("nodes: %s: {address: \"127.0.0.1\", role: \"etcd\", etcd: {clientPort: %d, peerPort: %d}}\n", name, d.ports[name].client, d.ports[name].peer)
}

func absent(name string) string { return fmt.Sprintf("nodes: %s: state: \"absent\"\n", name) }

func (d *demo) dataDir(name string) string { return d.path("state", "data", name) }

func (d *demo) putOldDataBack(name, reused string) error {
	quarantine := d.dataDir(name) + ".quarantine"
	kept, err := os.ReadDir(quarantine)
	if err != nil || len(kept) == 0 {
		return errors.Join(fmt.Errorf("the data of %s is not in quarantine", name), err)
	}
	return errors.Join(os.Mkdir(d.dataDir(reused), 0o700), os.Rename(filepath.Join(quarantine, kept[0].Name(), "member"), filepath.Join(d.dataDir(reused), "member")))
}

func (d *demo) pid(name string) (pid int) {
	d.do(func() error {
		text, err := os.ReadFile(filepath.Join(d.dataDir(name)+".quorate", "etcd.pid"))
		if err != nil {
			return err
		}
		if pid, err = strconv.Atoi(strings.TrimSpace(string(text))); err == nil && pid <= 1 {
			return fmt.Errorf("%d is not the process of %s", pid, name)
		}
		return err
	})
	return pid
}

func (d *demo) pids() [3]int { return [3]int{d.pid("cp1"), d.pid("cp2"), d.pid("cp5")} }

func (d *demo) signal(signal syscall.Signal, names ...string) {
	for _, name := range names {
		pid := d.pid(name)
		d.do(func() error {
			d.frozen[pid] = signal == syscall.SIGSTOP
			return syscall.Kill(pid, signal)
		})
	}
}

// loseDisks takes the data from under frozen members, so that the watcher never finds one merely stopped.
func (d *demo) loseDisks(names ...string) {
	d.signal(syscall.SIGSTOP, names...)
	for _, name := range names {
		d.do(func() error { return os.RemoveAll(filepath.Join(d.dataDir(name), "member")) })
	}
	d.signal(syscall.SIGKILL, names...)
}

// cleanUp runs whatever has gone wrong.
func (d *demo) cleanUp() error {
	fmt.Println("\n\n== Clean up")
	for pid, frozen := range d.frozen {
		if frozen {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	}
	if d.watcher != nil {
		d.watcher.stop()
	}
	if d.stopWorker != nil {
		d.stopWorker()
	}
	if _, err := os.Stat(d.path("state")); err == nil {
		if output, err := d.command(d.quorate, "destroy", "lab", "--yes").CombinedOutput(); err != nil {
			return fmt.Errorf("the lab in %s was left as it is: %w\n%s", d.dir, err, output)
		}
	}
	if err := os.RemoveAll(d.dir); err != nil {
		return err
	}
	fmt.Println("The lab is gone. To keep one of your own, see docs/start/tutorial.md.")
	return nil
}
