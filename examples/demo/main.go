// Command demo walks through Quorate's commands on a lab of three members, and then removes the lab.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/quorate/quorate/schema"
)

const (
	exitOK       = 0
	exitDegraded = 3

	firstPort  = 10000
	endOfPorts = 12000
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demo PATH-OF-QUORATE")
		os.Exit(1)
	}
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// demo stops at its first error: every later act is then skipped.
type demo struct {
	ctx          context.Context
	quorate, dir string
	port         int
	err          error
}

func run(quorate string) error {
	quorate, err := filepath.Abs(quorate)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "quorate-demo-")
	if err != nil {
		return err
	}
	// A closed pipe counts too, or `make demo | head` would leave the members running.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	d := &demo{ctx: ctx, quorate: quorate, dir: dir, port: firstPort + rand.IntN(1000)}
	d.story()

	fmt.Println("\n== Clean up")
	if _, err := os.Stat(d.lab(".quorate")); err == nil {
		if output, err := d.command("destroy", "lab", "--yes").CombinedOutput(); err != nil {
			return errors.Join(d.err, fmt.Errorf("the lab in %s was left as it is: %w\n%s", dir, err, output))
		}
	}
	return errors.Join(d.err, os.RemoveAll(dir))
}

func (d *demo) story() {
	d.say("Create three members and two workers")
	d.run(exitOK, "init", "--local", "lab")
	d.run(exitOK, "apply", "lab", "--yes")

	d.say("Replace cp3: the new member joins, and a snapshot is taken, before the old one leaves")
	cp4 := fmt.Sprintf(`nodes: cp4: {address: "127.0.0.1", role: "etcd", etcd: {clientPort: %d, peerPort: %d}}`, d.freePort(), d.freePort())
	d.edit(cp4, `nodes: cp3: state: "absent"`)
	d.run(exitOK, "apply", "lab", "--yes")

	d.say("cp3 returns with its old data dir, from which etcd would crash for ever")
	d.do(d.putOldDataBack)
	d.edit(cp4, `nodes: cp4: state: "absent"`)
	d.run(exitDegraded, "status", "lab")
	d.run(exitOK, "apply", "lab", "--yes")

	d.say("Someone deletes the subnet record of w1: it returns with the same CIDR")
	d.do(d.deleteSubnet)
	d.run(exitOK, "plan", "lab")
	d.run(exitOK, "apply", "lab", "--yes")

	d.say("Take a snapshot, and check that the members have the same data")
	d.run(exitOK, "snapshot", "lab")
	d.run(exitOK, "status", "lab", "--deep")
}

func (d *demo) do(act func() error) {
	if d.err == nil {
		d.err = context.Cause(d.ctx)
	}
	if d.err == nil {
		d.err = act()
	}
}

func (d *demo) say(heading string) {
	d.do(func() error {
		_, err := fmt.Println("\n== " + heading)
		return err
	})
}

func (d *demo) lab(path string) string { return filepath.Join(d.dir, "lab", path) }

func (d *demo) command(args ...string) *exec.Cmd {
	cmd := exec.Command(d.quorate, args...)
	// The variable would win over the lab's own state folder, and may name that of a real cluster.
	cmd.Dir, cmd.Env = d.dir, append(os.Environ(), "QUORATE_STATE_DIR=")
	return cmd
}

func (d *demo) run(exit int, args ...string) {
	d.do(func() error {
		line := "quorate " + strings.Join(args, " ")
		fmt.Println("\n$ " + line)
		cmd := d.command(args...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stdout
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != exit {
			return errors.Join(fmt.Errorf("`%s` should have exited with %d", line, exit), err)
		}
		return nil
	})
}

func (d *demo) edit(lines ...string) {
	d.do(func() error {
		content := "package cluster\n\n" + strings.Join(lines, "\n") + "\n"
		fmt.Printf("\n$ cat lab/change.cue\n%s", content)
		return os.WriteFile(d.lab("change.cue"), []byte(content), 0o600)
	})
}

// freePort looks below the ports of `init --local`, and so below those that the kernel gives to outgoing connections.
func (d *demo) freePort() int {
	d.do(func() error {
		for d.port++; d.port < endOfPorts; d.port++ {
			if listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(d.port)); err == nil {
				return listener.Close()
			}
		}
		return errors.New("no port is free for a fourth member")
	})
	return d.port
}

func (d *demo) putOldDataBack() error {
	dataDir := d.lab(".quorate/data/cp3")
	kept, err := os.ReadDir(filepath.Join(dataDir, "quarantine"))
	if err != nil || len(kept) == 0 {
		return errors.Join(errors.New("the data of cp3 is not in quarantine"), err)
	}
	old := filepath.Join(dataDir, "quarantine", kept[0].Name())
	if err := os.Rename(filepath.Join(old, "member"), filepath.Join(dataDir, "member")); err != nil {
		return err
	}
	return os.RemoveAll(old)
}

// deleteSubnet goes through etcd's JSON gateway, so that the demo needs no etcdctl.
func (d *demo) deleteSubnet() error {
	config, err := schema.Load(d.lab(""))
	if err != nil {
		return err
	}
	body, err := json.Marshal(map[string][]byte{"key": []byte("/kubernetes.io/network.openshift.io/hostsubnets/w1")})
	if err != nil {
		return err
	}
	response, err := http.Post(config.Nodes[0].Etcd.ClientURLs[0]+"/v3/kv/deleterange", "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		err = errors.New("etcd refused the deletion with status " + strconv.Itoa(response.StatusCode))
	}
	return errors.Join(err, response.Body.Close())
}
