package shell

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
)

// tunnel connects through a jump host. The result is a pipe, since closing
// an SSH channel frees its readers only once the other side has answered.
func (p *Pool) tunnel(ctx context.Context, jump *connection, address string) (net.Conn, error) {
	near, far := net.Pipe()
	opened := make(chan error, 1)
	p.work.Go(func() {
		defer func() { _ = far.Close() }()
		channel, err := jump.client.Dial("tcp", address)
		var refusal *ssh.OpenChannelError
		if err != nil && !errors.As(err, &refusal) {
			jump.drop(errLost)
		}
		opened <- err
		if err != nil {
			return
		}
		p.work.Go(func() {
			_, _ = io.Copy(channel, far)
			_ = channel.Close()
		})
		_, _ = io.Copy(far, channel)
	})
	var err error
	select {
	case err = <-opened:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_ = near.Close()
		return nil, err
	}
	return near, nil
}

// userCommand prepares a command from the user's configuration. It has no terminal, so it cannot
// prompt and Ctrl-C does not reach it. When ctx ends it is killed with all that it started.
func userCommand(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", line)
	cmd.Env = append(os.Environ(), "SSH_ASKPASS_REQUIRE=never")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd
}

// proxyCommand is a ProxyCommand that was started.
type proxyCommand struct {
	stderr section
	gone   chan struct{}
}

// startProxy returns a connection to the command's input and output. Closing it ends the command.
func (p *Pool) startProxy(line string) (*proxyCommand, net.Conn, error) {
	ctx, kill := context.WithCancel(p.life)
	proxy := &proxyCommand{gone: make(chan struct{})}
	cmd := userCommand(ctx, line)
	cmd.Stderr = &proxy.stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	err := errors.Join(inErr, outErr)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill()
		return nil, nil, err
	}
	near, far := net.Pipe()
	p.work.Go(func() { _, _ = io.Copy(stdin, far) })
	p.work.Go(func() {
		_, _ = io.Copy(far, stdout)
		_ = far.Close()
	})
	p.work.Go(func() {
		defer close(proxy.gone)
		<-ctx.Done()
		// Until it is waited for, the command keeps its process ID, so this cannot hit another group.
		_ = cmd.Cancel()
		_ = cmd.Wait()
	})
	return proxy, &proxyConn{Conn: near, kill: kill}, nil
}

// lastWords may be called once the connection is closed.
func (c *proxyCommand) lastWords() string {
	<-c.gone
	return lastWords(string(c.stderr.snapshot().text))
}

type proxyConn struct {
	net.Conn
	kill func()
}

func (c *proxyConn) Close() error {
	c.kill()
	return c.Conn.Close()
}
