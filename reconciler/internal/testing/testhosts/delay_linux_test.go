package testhosts_test

import (
	"net"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
)

func TestDelayHoldsUpEvenAHandshake(t *testing.T) {
	etcdtest.OnlyLong(t, "only benchmarks delay packets")
	t.Parallel()
	const roundTrip = 300 * time.Millisecond
	group := testhosts.Up(t, 1)
	dial := func() time.Duration {
		began := time.Now()
		conn, err := net.DialTimeout("tcp", group.Hosts[0].Address+":22", time.Minute)
		etcdtest.Must(t, err)
		_ = conn.Close()
		return time.Since(began)
	}
	dial()
	end := group.Delay(roundTrip)
	if took := dial(); took < roundTrip {
		t.Errorf("a connection took only %s", took)
	}
	end()
	etcdtest.Eventually(t, "a quick connection", func() bool { return dial() < roundTrip })
}
