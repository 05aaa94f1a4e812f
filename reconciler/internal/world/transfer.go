package world

import (
	"fmt"
	"math"
	"time"
)

const (
	// A rate is the average of the last one or two paceWindows, so that the time left follows a link that has become slower.
	paceWindow = 5 * time.Second
	// paceNeeds is the shortest time that gives a useful rate.
	paceNeeds = 500 * time.Millisecond
)

// Transfer words the progress of one long copy, or of one reading of a large file.
type Transfer struct {
	// Doing names the work, as in "receiving the snapshot".
	Doing string
	// Unit is what is counted, as in "entries". It is empty for bytes.
	Unit         string
	older, newer transferred
}

type transferred struct {
	at   time.Time
	done int64
}

// Line says how much is done, at what rate, and how long the rest will take. total is 0 if it is not known.
func (t *Transfer) Line(now time.Time, done, total int64) string {
	switch current := (transferred{now, done}); {
	case t.newer.at.IsZero() || done < t.newer.done:
		t.older, t.newer = current, current
	case now.Sub(t.newer.at) >= paceWindow:
		t.older, t.newer = t.newer, current
	}
	line := t.Doing + ": " + t.amount(done)
	if total > 0 {
		line += " of " + t.amount(max(total, done))
	}
	elapsed := now.Sub(t.older.at)
	if elapsed < paceNeeds {
		return line
	}
	rate := float64(done-t.older.done) / elapsed.Seconds()
	line += fmt.Sprintf(", %s/s", t.amount(int64(rate)))
	if total > done && rate >= 1 {
		const longest = 1e6
		line += fmt.Sprintf(", %s left", time.Duration(min(longest, math.Ceil(float64(total-done)/rate)))*time.Second)
	}
	return line
}

func (t *Transfer) amount(n int64) string {
	if t.Unit == "" {
		return Bytes(n)
	}
	return fmt.Sprint(n, " ", t.Unit)
}
