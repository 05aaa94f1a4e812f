// Command quorate keeps an etcd cluster, its data dirs and its subnets the way CUE files say.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

// builtinEtcd is the hidden subcommand that runs etcd's own main.
const builtinEtcd = "builtin-etcd"

// exitCode is part of the contract with scripts.
type exitCode int

const (
	exitOK          exitCode = 0
	exitError       exitCode = 1
	exitChanges     exitCode = 2
	exitBlocked     exitCode = 3
	exitDegraded    exitCode = 3
	exitUnavailable exitCode = 4
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == builtinEtcd {
		os.Args = append(os.Args[:1], os.Args[2:]...)
		etcdmain.Main(os.Args)
		return
	}
	c := &cli{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	if err := c.root().ExecuteContext(c.interruptible()); err != nil {
		c.tell("quorate: " + err.Error())
		c.exit = exitError
	}
	os.Exit(int(c.exit))
}

// interruptible returns a context that the first signal ends. The second one ends the process.
func (c *cli) interruptible() context.Context {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	received := make(chan os.Signal, len(signals))
	signal.Notify(received, signals...)
	ctx, cancel := context.WithCancelCause(context.Background())
	next := func() os.Signal {
		for {
			if s := <-received; s != syscall.SIGHUP || !c.outlivesHangup.Load() {
				return s
			}
		}
	}
	go func() {
		cancel(fmt.Errorf("signal: %s", next()))
		next()
		os.Exit(int(exitError))
	}()
	return ctx
}

// surviveClosedPipe keeps a reader that goes away, such as head, from killing a run in the middle of a step.
func surviveClosedPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }

// explainInterrupt says why a signal does not end the command at once, until stop is called.
func (c *cli) explainInterrupt(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { c.tell("Stopping once the steps in flight are over. Interrupt again to quit at once.") })
}
