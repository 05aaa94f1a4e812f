package shell

import (
	"context"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const localName = "this host"

// runLocal never kills the script: a step that was begun is safer finished.
func (p *Pool) runLocal(ctx context.Context, sudo bool, script string) ([]byte, error) {
	f := newFrame(p.maxOutput)
	cmd := exec.Command("/bin/sh", "-c", launcher(sudo))
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(f.input(script)), &f.stdout, &f.stderr
	// Ctrl-C goes to the terminal's process group.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		return nil, &UnreachableError{Cause: localName + ": " + err.Error()}
	}
	gone := make(chan struct{})
	p.scripts.Go(func() {
		defer close(gone)
		_ = cmd.Wait() // The frame has the script's status.
	})
	if !f.await(gone, ctx.Done()) {
		return nil, interrupted(ctx, localName)
	}
	return f.result(localName, sudo, func() string { return cmd.ProcessState.String() })
}
