package etcdtest

import (
	"math/rand/v2"
	"net"
	"testing"
)

// The range lies below the ports that Linux and macOS hand to outgoing
// connections, so that none of those takes the port of a stopped member.
const (
	firstPort = 12000
	portCount = 20000
)

// Ports returns n free TCP ports on 127.0.0.1. No other test on this machine
// gets them before this one ends, whether or not anything listens on them.
//
// A port is reserved by binding its UDP namesake: the kernel keeps that
// exclusive across processes and users, and releases it however a test dies.
func Ports(tb testing.TB, n int) []int {
	tb.Helper()
	loopback := net.IPv4(127, 0, 0, 1)
	var ports []int
	start := rand.IntN(portCount)
	for i := 0; i < portCount && len(ports) < n; i++ {
		port := firstPort + (start+i)%portCount
		reservation, err := net.ListenUDP("udp4", &net.UDPAddr{IP: loopback, Port: port})
		if err != nil {
			continue
		}
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: loopback, Port: port})
		if err != nil {
			_ = reservation.Close()
			continue
		}
		_ = listener.Close()
		tb.Cleanup(func() { _ = reservation.Close() })
		ports = append(ports, port)
	}
	if len(ports) < n {
		tb.Fatalf("only %d of %d ports are free on %s from %d to %d", len(ports), n, loopback, firstPort, firstPort+portCount-1)
	}
	return ports
}
