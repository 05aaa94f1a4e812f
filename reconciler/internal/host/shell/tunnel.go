package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Dial connects to a TCP address as the target sees it, through the target's SSH connection. The zero target is this host.
// An error ends with its cause after a colon, as the errors of package net do.
func (p *Pool) Dial(ctx context.Context, target world.SSH, address string) (net.Conn, error) {
	if target.Sudo = false; target == (world.SSH{}) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	fail := func(cause string) (net.Conn, error) {
		return nil, fmt.Errorf("dial tcp %s on %s: %s", address, target.Host, cause)
	}
	c, failure := p.endpoint(target).connect(ctx)
	if failure != nil {
		return fail("the member listens only on its own host, which cannot be reached over SSH")
	}
	channel, err := c.client.DialContext(ctx, "tcp", address)
	if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok && refusal.Reason == ssh.ConnectionFailed {
		return fail(strings.ToLower(refusal.Message))
	} else if ok {
		return fail("the member listens only on its own host, whose sshd does not forward connections (AllowTcpForwarding)")
	} else if err != nil {
		return fail("the SSH connection to the member's host was lost")
	}
	// An SSH channel has no deadlines, and a pipe has.
	near, far := net.Pipe()
	for _, ends := range [][2]net.Conn{{channel, far}, {far, channel}} {
		go func() {
			_, _ = io.Copy(ends[0], ends[1])
			_ = ends[0].Close()
		}()
	}
	return near, nil
}
