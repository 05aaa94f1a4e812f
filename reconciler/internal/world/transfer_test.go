package world

import (
	"testing"
	"time"
)

func TestATransferTellsItsBytesRateAndTimeLeft(t *testing.T) {
	const mib = 1 << 20
	transfer, began := Transfer{Doing: "copying"}, time.Unix(1000, 0)
	for _, c := range []struct {
		second      int
		done, total int64
		want        string
	}{
		{0, 0, 2048 * mib, "copying: 0 B of 2.0 GiB"},
		{2, 200 * mib, 2048 * mib, "copying: 200 MiB of 2.0 GiB, 100 MiB/s, 19s left"},
		{5, 500 * mib, 2048 * mib, "copying: 500 MiB of 2.0 GiB, 100 MiB/s, 16s left"},
		// The link has become slower, and then stands still.
		{10, 550 * mib, 2048 * mib, "copying: 550 MiB of 2.0 GiB, 10.0 MiB/s, 2m30s left"},
		{15, 550 * mib, 2048 * mib, "copying: 550 MiB of 2.0 GiB, 0 B/s"},
		// The sender begins again.
		{16, 10 * mib, 2048 * mib, "copying: 10.0 MiB of 2.0 GiB"},
		{17, 30 * mib, 0, "copying: 30.0 MiB, 20.0 MiB/s"},
		{18, 50 * mib, 40 * mib, "copying: 50.0 MiB of 50.0 MiB, 20.0 MiB/s"},
	} {
		if got := transfer.Line(began.Add(time.Duration(c.second)*time.Second), c.done, c.total); got != c.want {
			t.Errorf("after %d s: got %q, want %q", c.second, got, c.want)
		}
	}
	replay := Transfer{Doing: "replaying", Unit: "entries"}
	replay.Line(began, 0, 900)
	if got, want := replay.Line(began.Add(time.Second), 300, 900), "replaying: 300 entries of 900 entries, 300 entries/s, 2s left"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
