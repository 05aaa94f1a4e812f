package etcd

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"syscall"
)

// A watcher's lasting connection comes from one of these ports, which Linux by default gives to no other connection.
// A Quorate on another host sees only the address and the port, and must not take that connection for a client's.
const firstMarkedPort, markedPorts = 61000, 2000

// IsMarkedPort reports whether a connection from that port may be a watcher's.
func IsMarkedPort(port uint16) bool {
	return port >= firstMarkedPort && port < firstMarkedPort+markedPorts
}

// Marked returns a client whose connections come from the marked ports.
func (c *Client) Marked() *Client {
	marked := c.clone()
	marked.marked = true
	return marked
}

// dialMarked falls back on any port, since a watch matters more than its mark.
func dialMarked(ctx context.Context, dialer net.Dialer, address string) (net.Conn, error) {
	const tries = 10
	for range tries {
		dialer.LocalAddr = &net.TCPAddr{Port: firstMarkedPort + rand.IntN(markedPorts)}
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if !errors.Is(err, syscall.EADDRINUSE) && !errors.Is(err, syscall.EADDRNOTAVAIL) && !errors.Is(err, syscall.EACCES) {
			return conn, err
		}
	}
	dialer.LocalAddr = nil
	return dialer.DialContext(ctx, "tcp", address)
}
