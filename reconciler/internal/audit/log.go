package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/quorate/quorate/reconciler/report"
)

const (
	// maxPending holds the largest batch, a step for each of 10,000 nodes, several times over.
	maxPending = 32 << 20
	// lockPatience is how long a frozen writer can hold up the others.
	lockPatience = time.Second
)

// Log writes the audit log. It is safe for concurrent use, and holds no file open between flushes.
type Log struct {
	path string
	room int

	// flushing is apart from mu, so that Add never waits for the disk.
	flushing sync.Mutex
	// torn is the file as a write that stopped within a line left it, and tornBytes how much of that line it has.
	torn      fs.FileInfo
	tornBytes int

	mu sync.Mutex
	// pending are whole lines.
	pending []byte
	dropped gap
}

// gap is the records that were not kept.
type gap struct {
	count int
	first report.Record
	last  time.Time
}

// Open returns the log of a state folder. Nothing is created before the first write.
func Open(stateDir string) *Log { return &Log{path: Path(stateDir), room: maxPending} }

// Add keeps a record for the next Flush. It sets the format version, and the time if there is none.
func (l *Log) Add(record report.Record) {
	if record.Time.IsZero() {
		record.Time = time.Now()
	}
	line, err := encode(record)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && len(l.pending) < l.room {
		l.pending = append(l.pending, line...)
		return
	}
	if l.dropped.count == 0 {
		l.dropped.first = record
	}
	l.dropped.count++
	l.dropped.last = record.Time
}

// Flush appends the records that were added, and syncs them. Those that it could not write are kept for the next.
func (l *Log) Flush() error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	err := l.drain()
	// A gap is noted only once there is room, or the notes themselves would grow without bound.
	if err == nil && l.noteGap() {
		err = l.drain()
	}
	if err != nil {
		return fmt.Errorf("cannot write the audit log %s: %w. Make room on its disk, and check that this user may write to it", l.path, err)
	}
	return nil
}

func (l *Log) drain() error {
	l.mu.Lock()
	lines := l.pending
	l.mu.Unlock()
	if len(lines) == 0 {
		return nil
	}
	done, err := l.write(lines)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending = l.pending[done:]; len(l.pending) == 0 {
		l.pending = nil
	}
	return err
}

func (l *Log) noteGap() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.dropped
	if g.count == 0 {
		return false
	}
	line, err := encode(report.Record{
		Event: report.Event{
			Time: time.Now(), Action: "audit.drop", Result: report.Failed,
			Message: fmt.Sprintf("records dropped because they could not be written: %d, from %s to %s",
				g.count, g.first.Time.UTC().Format(time.RFC3339), g.last.UTC().Format(time.RFC3339)),
		},
		Command: g.first.Command, By: g.first.By,
	})
	if err != nil {
		return false
	}
	l.pending, l.dropped = append(l.pending, line...), gap{}
	return true
}

// write returns the length of the lines that are now whole in the file. It opens that by name, to follow a rotation.
func (l *Log) write(lines []byte) (done int, err error) {
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return 0, err
	}
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	locked := lock(file)
	before, err := file.Stat()
	if err != nil {
		return 0, err
	}

	data, sent := lines, 0
	switch {
	case locked && l.torn != nil && os.SameFile(l.torn, before) && l.torn.Size() == before.Size():
		// Finishing the line that a full disk cut short leaves no damage behind.
		data, sent = lines[l.tornBytes:], l.tornBytes
	case !locked || !endsLine(file, before.Size()):
		// Readers skip the empty line that this makes if it was not needed.
		data, sent = append([]byte{'\n'}, lines...), -1
	}
	n, err := file.Write(data)
	if n == 0 {
		return 0, err
	}
	sent += n
	if sent < len(lines) && lines[sent] == '\n' {
		// The record is whole, and the next writer ends its line.
		sent++
	}
	done = bytes.LastIndexByte(lines[:sent], '\n') + 1
	if l.torn, l.tornBytes = nil, sent-done; l.tornBytes > 0 && locked {
		l.torn, _ = file.Stat()
	}
	// Other writers need not wait for the disk.
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	if err = errors.Join(err, file.Sync()); err == nil && before.Size() == 0 {
		err = syncDir(filepath.Dir(l.path))
	}
	return done, err
}

// lock keeps other writers from tearing the end of the file between a look at it and a write.
// The kernel keeps appends apart anyway, so a writer can go on without it.
func lock(file *os.File) bool {
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(2 * time.Millisecond) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(deadline) {
			return err == nil
		}
	}
}

func endsLine(file *os.File, size int64) bool {
	if size == 0 {
		return true
	}
	var last [1]byte
	_, err := file.ReadAt(last[:], size-1)
	return err == nil && last[0] == '\n'
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
