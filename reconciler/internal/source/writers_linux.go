package source

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// writers finds files that are open for writing.
//
// The kernel refuses a read lease on such a file, but only the file's owner and root may ask for a lease. For other files, writers
// looks for an inotify write event with no close event after it. It uses inotify directly, because fsnotify drops close events.
type writers struct {
	running bool
	inotify int
	folders map[int32]string
	// unclosed are the files that were written to since they were last closed.
	unclosed map[watchedFile]bool
}

type watchedFile struct {
	watch int32
	name  string
}

func (w *writers) start() {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	*w = writers{running: err == nil, inotify: fd, unclosed: map[watchedFile]bool{}}
}

func (w *writers) stop() {
	if w.running {
		_ = unix.Close(w.inotify)
	}
	*w = writers{}
}

// follow watches exactly these folders.
func (w *writers) follow(folders map[string]bool) {
	if !w.running {
		return
	}
	const mask = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_EXCL_UNLINK | unix.IN_ONLYDIR
	watches := map[int32]string{}
	for folder := range folders {
		if watch, err := unix.InotifyAddWatch(w.inotify, folder, mask); err == nil {
			watches[int32(watch)] = folder
		}
	}
	for watch := range w.folders {
		if watches[watch] == "" {
			_, _ = unix.InotifyRmWatch(w.inotify, uint32(watch))
		}
	}
	w.folders = watches
	w.drain()
}

func (w *writers) drain() {
	var buffer [16 << 10]byte
	for w.running {
		n, err := unix.Read(w.inotify, buffer[:])
		if err != nil || n <= 0 {
			break
		}
		for data := buffer[:n]; len(data) >= unix.SizeofInotifyEvent; {
			watch, mask := int32(binary.NativeEndian.Uint32(data)), binary.NativeEndian.Uint32(data[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(data[12:])
			file := watchedFile{watch, string(bytes.TrimRight(data[unix.SizeofInotifyEvent:end], "\x00"))}
			data = data[end:]
			switch {
			case mask&unix.IN_Q_OVERFLOW != 0:
				// The queue overflowed, so a close event may be lost, and its file would count as open for ever.
				clear(w.unclosed)
			case mask&unix.IN_MODIFY != 0:
				w.unclosed[file] = true
			default:
				delete(w.unclosed, file)
			}
		}
		// A short read emptied the queue. Reading on could last as long as someone keeps writing.
		if n < len(buffer)-unix.SizeofInotifyEvent-unix.NAME_MAX-1 {
			break
		}
	}
	maps.DeleteFunc(w.unclosed, func(file watchedFile, _ bool) bool { return w.folders[file.watch] == "" })
}

// atWork reports the first of the files that is open for writing.
func (w *writers) atWork(s *survey) *world.Problem {
	w.drain()
	unclosed := map[string]bool{}
	for file := range w.unclosed {
		unclosed[filepath.Join(w.folders[file.watch], file.name)] = true
	}
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		word := world.ShellWord(path)
		remedy := fmt.Sprintf("Let the program that writes the file finish, or end that program. `fuser -v %s` names the program.", word)
		switch open, known := openForWriting(path); {
		case open:
			return &world.Problem{Code: world.SourceBusy, Message: path + " is open for writing, so it may be half-written", Remedy: remedy}
		case !known && unclosed[path]:
			return &world.Problem{Code: world.SourceBusy, Message: path + " was written to and not closed, so it may be half-written",
				Remedy: fmt.Sprintf("%s If there is no such program, run `touch %s`.", remedy, word)}
		}
	}
	return nil
}

// openForWriting takes a read lease and releases it at once. A writer that opens the file in that instant waits for the release,
// and this process gets a SIGIO, which Go ignores.
func openForWriting(path string) (open, known bool) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, false
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Statfs_t
	if unix.Fstatfs(fd, &stat) != nil {
		return false, false
	}
	switch uint32(stat.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		// Network file systems also refuse a lease when the server has not delegated the file, so a refusal proves nothing there.
		return false, false
	}
	if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); err != nil {
		open = errors.Is(err, unix.EAGAIN)
		return open, open
	}
	// Closing the descriptor might not release the lease, since a child process that is being forked shares the descriptor.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK)
	return false, true
}
