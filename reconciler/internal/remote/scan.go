package remote

import (
	"context"
	"maps"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// scanPatience is how long after a scan began an inspection still waits for it.
	scanPatience = 8 * time.Second
	scanTimeout  = 5 * time.Minute
	// scanRetry is the pause after a scan that failed.
	scanRetry = 5 * time.Second
)

// scan reads the end of a stopped member's log. It goes on after the inspection that began it, for a later one to use.
type scan struct {
	stamps string
	began  time.Time
	cancel context.CancelFunc
	// done is closed once disk and ended are set.
	done  chan struct{}
	disk  world.Disk
	ended time.Time
}

func (sc *scan) worthRepeating() bool {
	select {
	case <-sc.done:
		return sc.disk.Unscanned && time.Since(sc.ended) > scanRetry
	default:
		return false
	}
}

// scanned returns the view's disk with all that its log's end adds, or as it is if that is not known in time.
func (d Driver) scanned(ctx context.Context, v *view) world.Disk {
	m, stamps := memoOf(v.place), v.survey.text("stamps", "")
	m.Lock()
	sc := m.scan
	if sc == nil || sc.stamps != stamps || sc.worthRepeating() {
		if sc != nil {
			sc.cancel()
		}
		background, cancel := context.WithTimeout(context.WithoutCancel(ctx), scanTimeout)
		sc = &scan{stamps: stamps, began: time.Now(), cancel: cancel, done: make(chan struct{})}
		m.scan = sc
		go func(p place, first *survey, disk world.Disk) {
			defer close(sc.done)
			defer cancel()
			sc.disk, sc.ended = d.readEnd(background, p, first, disk), time.Now()
		}(v.place, v.survey, v.host.Disk)
	}
	m.Unlock()

	patience := scanPatience - time.Since(sc.began)
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	select {
	case <-sc.done:
	case <-ctx.Done():
	case <-time.After(patience):
	}
	select {
	case <-sc.done:
		disk := sc.disk
		disk.Mount, disk.WALMount = v.host.Disk.Mount, v.host.Disk.WALMount
		return disk
	default:
		return v.host.Disk
	}
}

// readEnd fetches segments, newest first, until one has an entry. It returns unscanned if any file changes meanwhile.
func (d Driver) readEnd(ctx context.Context, p place, first *survey, unscanned world.Disk) world.Disk {
	all := &survey{parts: maps.Clone(first.parts)}
	segments, _ := p.on(all).Segments()
	for i := len(segments) - 1; i >= 0; i-- {
		more, err := d.survey(ctx, p, script{call("contents", segments[i])}, nil)
		if err != nil || more.text("stamps", "") != first.text("stamps", "") {
			break
		}
		maps.Copy(all.parts, more.parts)
		if disk := p.judgeDisk(all, false); !disk.Unscanned {
			return disk
		}
	}
	return unscanned
}
