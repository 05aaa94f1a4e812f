package main

import (
	"context"
	"errors"
	"net"
	"os"
	"time"
)

// fenceAgent keeps the worker's power, and whether that has booted and still runs, as two files in the folder above its own.
const fenceAgent = `#!/bin/sh
cd "$(dirname "$0")/.." || exit 1
case $(sed -n 's/^action=//p') in
status) [ -e powered ] || exit 2 ;;
off) rm -f powered running ;;
on) touch powered running ;;
esac
`

// startWorker stands in for a machine, whose port accepts connections while it runs.
func (d *demo) startWorker() error {
	ctx, stop := context.WithCancel(d.ctx)
	d.stopWorker = stop
	listen := func() (net.Listener, error) { return net.Listen("tcp", loopback(d.probePort)) }
	listener, err := listen()
	if err := errors.Join(err,
		os.WriteFile(d.path("lab", "fence_demo"), []byte(fenceAgent), 0o700),
		os.WriteFile(d.path("powered"), nil, 0o600), os.WriteFile(d.path("running"), nil, 0o600),
	); err != nil {
		return err
	}
	go answer(listener)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_, hung := os.Stat(d.path("running"))
			if hung != nil && listener != nil {
				_ = listener.Close()
				listener = nil
			} else if hung == nil && listener == nil {
				if booted, err := listen(); err == nil {
					listener = booted
					go answer(booted)
				}
			}
		}
	}()
	return nil
}

func answer(listener net.Listener) {
	for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
		_ = connection.Close()
	}
}

func (d *demo) hangWorker() error { return os.Remove(d.path("running")) }
