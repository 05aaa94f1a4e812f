package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/crypto/ssh"
)

// dial makes one attempt to log in.
func (p *Pool) dial(s *settings) (*connection, *UnreachableError) {
	known, failure := readKnownHosts(s)
	if failure != nil {
		return nil, failure
	}
	for redialed := false; ; redialed = true {
		var jump *connection
		if s.jump != nil {
			if jump, failure = p.endpoint(*s.jump).connect(p.life); failure != nil {
				return nil, behindJump(s.name(), failure)
			}
		}
		conn, failure := p.logIn(s, known, jump)
		if failure == nil || jump == nil || jump.alive() || redialed {
			return conn, failure
		}
	}
}

// behindJump always has a remedy, since the usual one would have a healthy host replaced.
func behindJump(name string, failure *UnreachableError) *UnreachableError {
	return &UnreachableError{Cause: name + ": jump host: " + failure.Cause, Remedy: cmp.Or(failure.Remedy, "Bring the jump host back, or name another. Nothing is known of the host behind it.")}
}

func (p *Pool) logIn(s *settings, known *knownHosts, jump *connection) (*connection, *UnreachableError) {
	ctx, cancel := context.WithTimeout(p.life, s.timeout)
	defer cancel()

	keys, failure := loadKeys(ctx, s)
	if failure != nil {
		return nil, failure
	}
	var raw net.Conn
	var proxy *proxyCommand
	var err error
	switch {
	case jump != nil:
		raw, err = p.tunnel(ctx, jump, s.address())
	case s.proxyCommand != "":
		proxy, raw, err = p.startProxy(s.proxyCommand)
	default:
		raw, err = new(net.Dialer).DialContext(ctx, "tcp", s.address())
	}
	if err != nil {
		return nil, connectFailure(ctx, s.name(), err)
	}

	w := &wire{Conn: raw}
	disarm := context.AfterFunc(ctx, func() { _ = w.Close() })
	var trusted atomic.Bool
	conn, channels, requests, err := ssh.NewClientConn(w, s.address(), &ssh.ClientConfig{
		User:              s.user,
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(keys.signers...)},
		HostKeyAlgorithms: known.algorithms(),
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			if failure := known.check(key); failure != nil {
				return failure
			}
			trusted.Store(true)
			return nil
		},
	})
	if inTime := disarm(); err == nil && inTime {
		c := &connection{name: s.name(), client: ssh.NewClient(conn, channels, requests), wire: w, slots: make(chan struct{}, maxSessions)}
		c.life, c.drop = context.WithCancelCause(p.life)
		p.work.Go(func() { c.keep(p.beat) })
		return c, nil
	}
	switch {
	case errors.As(err, &failure):
		return nil, failure
	case ctx.Err() == nil && trusted.Load() && !hungUp(err):
		return nil, keys.refused(s, err)
	case ctx.Err() == nil && proxy != nil && !w.heard.Load():
		return nil, &UnreachableError{Cause: s.name() + ": ProxyCommand ended" + proxy.lastWords()}
	default:
		return nil, connectFailure(ctx, s.name(), err)
	}
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func connectFailure(ctx context.Context, name string, err error) *UnreachableError {
	var (
		lookup    *net.DNSError
		forward   *ssh.OpenChannelError
		algorithm *ssh.AlgorithmNegotiationError
		errno     syscall.Errno
		network   net.Error
	)
	var cause, remedy string
	switch {
	case errors.As(err, &lookup) && lookup.IsNotFound:
		cause, remedy = "name not found", "Correct the host's name, or use its address."
	case lookup != nil:
		cause, remedy = "name lookup failed: "+lookup.Err, "Check this host's DNS, or use the host's address."
	case ctx.Err() != nil:
		return interrupted(ctx, name)
	case errors.As(err, &network) && network.Timeout():
		return &UnreachableError{Cause: name + " timed out"}
	case errors.As(err, &forward) && forward.Reason == ssh.ConnectionFailed:
		cause = fmt.Sprintf("the jump host cannot connect: %.100q", strings.ToLower(forward.Message))
	case forward != nil:
		cause, remedy = "the jump host does not forward connections", "Allow it with AllowTcpForwarding and PermitOpen in the jump host's sshd_config."
	case errors.As(err, &algorithm):
		cause = fmt.Sprintf("no common algorithm for %s; the host offers %.300q", algorithm.What, strings.Join(algorithm.RequestedAlgorithms, ","))
		remedy = "Enable a current algorithm in the host's sshd_config."
	case hungUp(err):
		cause = "the host closed the connection before login"
	case errors.As(err, &errno):
		cause = errno.Error()
	default:
		cause = err.Error()
	}
	return &UnreachableError{Cause: name + ": " + cause, Remedy: remedy}
}
