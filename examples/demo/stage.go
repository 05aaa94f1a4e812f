package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"
)

const (
	// patience is for a busy machine. No wait of a working demo comes near it.
	patience    = 3 * time.Minute
	readingTime = 4 * time.Second
)

// demo stops at its first error: every later act is then skipped.
type demo struct {
	ctx          context.Context
	quorate, dir string
	err          error

	cue        string
	ports      map[string]ports
	statusPort int
	probePort  int
	stopWorker context.CancelFunc
	watcher    *watcher
	frozen     map[int]bool
}

func (d *demo) do(act func() error) {
	if d.err == nil {
		d.err = context.Cause(d.ctx)
	}
	if d.err == nil {
		d.err = act()
	}
}

func (d *demo) print(text string) {
	d.do(func() error {
		_, err := fmt.Println(text)
		return err
	})
}

func (d *demo) heading(text string) {
	d.linger()
	d.print("\n\n== " + text)
}

func (d *demo) say(text string) {
	d.print("\n" + text)
	d.linger()
}

// linger gives a person time to read.
func (d *demo) linger() {
	if term.IsTerminal(int(os.Stdout.Fd())) {
		d.do(func() error { return d.sleep(readingTime) })
	}
}

func (d *demo) sleep(duration time.Duration) error {
	select {
	case <-d.ctx.Done():
		return context.Cause(d.ctx)
	case <-time.After(duration):
		return nil
	}
}

func (d *demo) until(what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := d.sleep(50 * time.Millisecond); err != nil {
			return err
		}
	}
	return errors.New("gave up waiting for " + what)
}

// check says only what is true.
func (d *demo) check(holds bool, claim string) {
	d.do(func() error {
		if !holds {
			return errors.New("this is not so: " + claim)
		}
		return nil
	})
	d.print("\n" + claim)
}

func (d *demo) path(names ...string) string { return filepath.Join(d.dir, filepath.Join(names...)) }

// command keeps the user's state folder and git settings, which may be those of a real cluster, out of the lab.
func (d *demo) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = d.dir
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") }),
		"QUORATE_STATE_DIR="+d.path("state"), "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	return cmd
}

func (d *demo) run(exit int, args ...string) {
	line := "quorate " + strings.Join(args, " ")
	d.print("\n$ " + line)
	d.do(func() error {
		cmd, out := d.command(d.quorate, args...), &brief{}
		cmd.Stdout, cmd.Stderr = out, out
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != exit {
			return errors.Join(fmt.Errorf("`%s` should have exited with %d", line, exit), err)
		}
		return nil
	})
}

// brief prints a command's lines, but for those of steps that have only begun.
type brief struct{ rest []byte }

func (b *brief) Write(p []byte) (int, error) {
	b.rest = append(b.rest, p...)
	for {
		line, rest, whole := bytes.Cut(b.rest, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		if b.rest = rest; !bytes.Contains(line, []byte("  started  ")) {
			fmt.Printf("%s\n", line)
		}
	}
}

func (d *demo) git(args ...string) error {
	cmd := d.command("git", append([]string{"-C", "lab", "-c", "user.name=demo", "-c", "user.email=demo@example.com"}, args...)...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("git %s: %w\n%s", args[0], err, output)
	}
	return nil
}

// edit adds lines to the files.
func (d *demo) edit(lines string) {
	d.print("\n$ cat >> lab/cluster.cue\n" + strings.TrimSpace(lines))
	d.cue += lines
	d.do(func() error { return os.WriteFile(d.path("lab", "cluster.cue"), []byte(d.cue), 0o600) })
}

func (d *demo) commit(subject string) {
	d.print(fmt.Sprintf("\n$ git -C lab commit -am %q", subject))
	d.do(func() error { return d.git("add", ".") })
	d.do(func() error { return d.git("commit", "--message", subject) })
}
