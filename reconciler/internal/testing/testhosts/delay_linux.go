package testhosts

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Delay adds that round-trip time between the test and every host, until the function that it returns is called. The hosts stay close to each other.
// Every packet is delayed, so handshakes and TCP's slow start cost what they cost on a long link. CutFromManagement has no effect meanwhile.
//
// Not every kernel has netem. So the management address moves from the group's bridge to a TAP device, and this process carries the frames between the two.
func (g *Group) Delay(roundTrip time.Duration) (end func()) {
	tb, bridge := g.Hosts[0].tb, filepath.Base(filepath.Dir(g.SSHConfigFile))
	tb.Helper()
	ip := func(commands string) {
		cmd := exec.Command("ip", "-batch", "-")
		cmd.Stdin = strings.NewReader(strings.NewReplacer("BRIDGE", bridge, "ADDRESS", g.ManagementAddress+"/24").Replace(commands))
		if output, err := cmd.CombinedOutput(); err != nil {
			tb.Fatalf("cannot rewire %s: %v: %s", bridge, err, output)
		}
	}
	near, far := openTAP(tb, bridge+"near"), openTAP(tb, bridge+"far")
	// The hardware address moves too, since the hosts have cached it.
	ip(`address delete ADDRESS dev BRIDGE
		link set BRIDGE address 02:00:00:00:00:02
		link set BRIDGEfar master BRIDGE up
		link set BRIDGEnear address 02:00:00:00:00:01 up
		address add ADDRESS dev BRIDGEnear`)
	var carrying sync.WaitGroup
	carrying.Go(func() { carry(near, far, roundTrip/2) })
	carrying.Go(func() { carry(far, near, roundTrip/2) })
	end = sync.OnceFunc(func() {
		_, _ = near.Close(), far.Close()
		carrying.Wait()
		ip("link set BRIDGE address 02:00:00:00:00:01\naddress add ADDRESS dev BRIDGE")
	})
	tb.Cleanup(end)
	return end
}

// openTAP makes a device that lasts until the file is closed. The kernel hands over up to 64 kB at a time, which keeps a fast transfer cheap.
func openTAP(tb testing.TB, name string) *os.File {
	tb.Helper()
	check := func(err error) {
		if err != nil {
			tb.Fatalf("cannot make the TAP device %s: %v", name, err)
		}
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	check(err)
	request, err := unix.NewIfreq(name)
	check(err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	check(unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	check(unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4))
	return os.NewFile(uintptr(fd), name)
}

// carry passes each frame on after the delay, until from is closed.
func carry(from, to *os.File, delay time.Duration) {
	type frame struct {
		bytes []byte
		due   time.Time
	}
	line := make(chan frame, 1<<14)
	go func() {
		defer close(line)
		for buffer := make([]byte, 1<<17); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			line <- frame{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for f := range line {
		time.Sleep(time.Until(f.due))
		// A frame that cannot be delivered is lost, as on any link.
		_, _ = to.Write(f.bytes)
	}
}
