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
	if err := c.root().ExecuteContext(interruptible()); err != nil {
		c.tell("quorate: " + err.Error())
		c.exit = exitError
	}
	os.Exit(int(c.exit))
}

// interruptible returns a context that the first signal ends. The second one ends the process.
func interruptible() context.Context {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	received := make(chan os.Signal, 1)
	signal.Notify(received, signals...)
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		cancel(fmt.Errorf("signal: %s", <-received))
		<-received
		os.Exit(int(exitError))
	}()
	return ctx
}

// surviveClosedPipe keeps a reader that goes away, such as head, from killing a run in the middle of a step.
func surviveClosedPipe() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
