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

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/report"
)

const (
	// maxPending bounds the bytes that wait for a flush. It is several times the largest batch, which is one step for each of 10,000 nodes.
	maxPending = 32 << 20
	// lockPatience is how long a frozen writer can hold up the others.
	lockPatience = time.Second
)

// Log writes the audit log. It is safe for concurrent use, and holds no file open between flushes.
type Log struct {
	path string
	room int

	// flushing is a separate lock from mu, so that Add never waits for the disk.
	flushing sync.Mutex
	// torn identifies the file as it was after a write stopped in the middle of a line. tornBytes is how much of that line was written.
	torn      fs.FileInfo
	tornBytes int

	mu sync.Mutex
	// pending are whole lines.
	pending []byte
	dropped gap
}

// gap counts the records that were dropped because too many were waiting to be written.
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

// Flush appends the records that were added, and syncs them. Records that it could not write are kept for the next Flush.
func (l *Log) Flush() error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	err := l.drain()
	// The note about dropped records is added only after a write has worked. Otherwise such notes would pile up without bound.
	if err == nil && l.noteGap() {
		err = l.drain()
	}
	if err != nil {
		return fmt.Errorf("cannot write the audit log %s: %w. Make room on its disk, and check that this user may write to the file", l.path, err)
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

// write returns how many bytes of whole lines reached the file. It opens the file by name each time, to follow a log rotation.
func (l *Log) write(lines []byte) (done int, err error) {
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return 0, err
	}
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { err = errs.Join(err, file.Close()) }()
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
		// The file may end in a partial line, so begin a new one. If that was not needed, readers skip the empty line.
		data, sent = append([]byte{'\n'}, lines...), -1
	}
	n, err := file.Write(data)
	if n == 0 {
		return 0, err
	}
	sent += n
	if sent < len(lines) && lines[sent] == '\n' {
		// Only the newline is missing. The record counts as written, and the next write adds the newline.
		sent++
	}
	done = bytes.LastIndexByte(lines[:sent], '\n') + 1
	if l.torn, l.tornBytes = nil, sent-done; l.tornBytes > 0 && locked {
		l.torn, _ = file.Stat()
	}
	// Other writers need not wait for the disk.
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
	if err = errs.Join(err, file.Sync()); err == nil && before.Size() == 0 {
		err = localfs.Sync(filepath.Dir(l.path))
	}
	return done, err
}

// lock keeps other writers from appending between this writer's check of the file's end and its write. The
// kernel never mixes two appends, so a writer that cannot get the lock may go on without it.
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
