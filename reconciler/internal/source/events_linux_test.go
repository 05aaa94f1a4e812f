package source

import (
	"os"
	"strconv"
	"testing"
)

func TestASaveThatIsLostInAnOverflowIsFound(t *testing.T) {
	t.Parallel()
	limit, err := strconv.Atoi(execute(t, "/", "cat", "/proc/sys/fs/inotify/max_queued_events"))
	if err != nil || limit > 100_000 {
		t.Skip("the queue is too long to fill")
	}
	dir := t.TempDir()
	for name, text := range map[string]string{"c.cue": cluster("a"), "0": "", "1": ""} {
		write(t, dir, name, text)
	}
	f := openFolder(t, dir)
	s := runIdle(t, f)
	func() {
		// The lock stalls the listener. Two names take turns, since the kernel merges equal events.
		f.events.mu.Lock()
		defer f.events.mu.Unlock()
		for i := range limit + 5000 {
			must(t, os.Chmod(dir+"/"+strconv.Itoa(i%2), 0o600))
		}
		write(t, dir, "c.cue", cluster("b"))
	}()
	s.inForce("b")
}
