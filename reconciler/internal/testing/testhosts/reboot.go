package testhosts

import (
	"context"
	"sync"
	"time"
)

// FinishReboots boots each host that has shut itself down, as its firmware would after `systemctl reboot`, until stop is called.
func (g *Group) FinishReboots() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var booting sync.WaitGroup
	booting.Go(func() {
		for ticks := time.Tick(time.Second); ctx.Err() == nil; <-ticks {
			for _, h := range g.Hosts {
				// This fails for a host that is on.
				_, _ = script(nil, "on", h.dir)
			}
		}
	})
	stop = func() {
		cancel()
		booting.Wait()
	}
	g.Hosts[0].tb.Cleanup(stop)
	return stop
}
