package powertest

import (
	"net"
	"net/netip"
	"sync"
	"testing"
)

const maxPacket = 2048

// relay carries packets between clients and the simulator, and drops them while the BMC is mute.
// Stopping the simulator would not do: it would act on what it had missed as soon as it ran again.
func (b *BMC) relay(tb testing.TB, front *net.UDPConn, simulator *net.UDPAddr) {
	var running sync.WaitGroup
	running.Go(func() {
		backs := map[netip.AddrPort]*net.UDPConn{}
		for packet := make([]byte, maxPacket); ; {
			n, client, err := front.ReadFromUDPAddrPort(packet)
			if err != nil {
				break
			}
			if b.muted.Load() {
				continue
			}
			if backs[client] == nil {
				back, err := net.DialUDP("udp4", nil, simulator)
				if err != nil {
					tb.Errorf("cannot reach ipmi_sim: %v", err)
					continue
				}
				backs[client] = back
				running.Go(func() { carryBack(back, front, client) })
			}
			_, _ = backs[client].Write(packet[:n]) // Clients repeat what is lost.
		}
		for _, back := range backs {
			_ = back.Close()
		}
	})
	tb.Cleanup(func() {
		_ = front.Close()
		running.Wait()
	})
}

func carryBack(back, front *net.UDPConn, client netip.AddrPort) {
	for packet := make([]byte, maxPacket); ; {
		n, err := back.Read(packet)
		if err != nil {
			return
		}
		_, _ = front.WriteToUDPAddrPort(packet[:n], client)
	}
}
