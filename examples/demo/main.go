// Command demo puts a lab of three members under `quorate watch`, makes the five failures
// happen that Quorate exists to end, and then removes the lab. It contacts only loopback.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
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

func run(quorate string) error {
	quorate, err := filepath.Abs(quorate)
	if err != nil {
		return err
	}
	// A closed pipe counts too, or `make demo | head` would leave the members running.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	dir, err := os.MkdirTemp("", "quorate-demo-")
	if err != nil {
		return err
	}
	d := &demo{ctx: ctx, quorate: quorate, dir: dir, ports: map[string]ports{}, frozen: map[int]bool{}}
	d.begin()
	d.lostSubnet()
	d.staleDataDir()
	d.probeCascade()
	d.stuckRemediation()
	d.staleStatus()
	d.end()
	return errors.Join(d.err, d.cleanUp())
}
