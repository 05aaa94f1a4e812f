package source

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
)

// maxNoise is how many events about other things a folder without .cue files may raise
// before it is left alone for an interval. etcd's data raises one for every write.
const maxNoise = 20

// events tells when a folder is worth a look. It only shortens the wait, so it gives up quietly on whatever fails.
type events struct {
	stirred signal

	newWatcher func() (*fsnotify.Watcher, error)
	started    bool
	watcher    *fsnotify.Watcher
	listening  sync.WaitGroup
	watched    map[string]fs.FileInfo
	noiseSince time.Time

	// mu guards what the listener shares.
	mu     sync.Mutex
	survey *survey
	// needed are the folders that hold or lead to the files, however noisy they are.
	needed map[string]bool
	noise  map[string]int
	edited time.Time
}

func newEvents() *events {
	return &events{stirred: newSignal(), newWatcher: fsnotify.NewWatcher, watched: map[string]fs.FileInfo{}, noise: map[string]int{}}
}

func (e *events) start() { e.started = true }

func (e *events) stop() {
	if e.watcher != nil {
		_ = e.watcher.Close()
	}
	e.listening.Wait()
}

// lastEdit is when a file, or the way to one, was last seen to change.
func (e *events) lastEdit() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.edited
}

// follow watches what a read depended on, and reports whether any of that was not watched before.
func (e *events) follow(s *survey, interval time.Duration) (added bool) {
	if !e.started {
		return false
	}
	wanted := e.choose(s, interval)
	if e.watcher == nil {
		watcher, err := e.newWatcher()
		if err != nil {
			return false
		}
		e.watcher = watcher
		e.listening.Go(func() { e.listen(watcher) })
	}

	// A watch sticks to the inode, so one whose path now names another folder must go, and before any is added.
	alive := map[string]fs.FileInfo{}
	for _, path := range e.watcher.WatchList() {
		if info, err := os.Stat(path); err == nil && wanted[path] && os.SameFile(info, e.watched[path]) {
			alive[path] = info
		} else {
			_ = e.watcher.Remove(path)
		}
	}
	for path := range wanted {
		if alive[path] != nil {
			continue
		}
		if info, err := os.Stat(path); err == nil && info.IsDir() && e.watcher.Add(path) == nil {
			alive[path] = info
			// A folder that is mounted twice is listed under one path only, and is not new each time.
			added = added || !os.SameFile(info, e.watched[path])
		}
	}
	e.watched = alive
	return added
}

// choose returns the folders to watch.
func (e *events) choose(s *survey, interval time.Duration) map[string]bool {
	wanted := s.homes()
	for turn := range s.turns {
		wanted[filepath.Dir(turn)] = true
	}
	needed := withAncestors(wanted)
	needed[s.resolved["."]] = true

	e.mu.Lock()
	defer e.mu.Unlock()
	e.survey, e.needed = s, needed
	if time.Since(e.noiseSince) >= interval {
		clear(e.noise)
		e.noiseSince = time.Now()
	}
	for folder := range s.folders {
		if needed[folder] || !e.noisy(folder) {
			wanted[folder] = true
		}
	}
	return wanted
}

// noisy also holds below a noisy folder, where short-lived folders would each start a new count.
func (e *events) noisy(folder string) bool {
	for ; !e.needed[folder] && folder != "/"; folder = filepath.Dir(folder) {
		if e.noise[folder] >= maxNoise {
			return true
		}
	}
	return false
}

// listen never calls the watcher, which can hold its lock while it waits to deliver an error.
func (e *events) listen(watcher *fsnotify.Watcher) {
	for {
		select {
		case event, open := <-watcher.Events:
			if !open {
				return
			}
			if e.matters(event) {
				e.stirred.raise()
			}
		case _, open := <-watcher.Errors:
			if !open {
				return
			}
			// After an overflow anything may have changed.
			e.stirred.raise()
		}
	}
}

func (e *events) matters(event fsnotify.Event) bool {
	path := filepath.Clean(event.Name)
	parent, name := filepath.Dir(path), filepath.Base(path)
	e.mu.Lock()
	defer e.mu.Unlock()
	listed := e.survey.folders[parent]
	if e.survey.turns[path] || e.needed[path] || listed && strings.EqualFold(filepath.Ext(name), ".cue") {
		if event.Op != fsnotify.Chmod {
			e.edited = time.Now()
		}
		return true
	}
	if !listed {
		return false
	}
	if !e.needed[parent] {
		// The look that follows drops the watch.
		if e.noise[parent]++; e.noise[parent] >= maxNoise {
			return e.noise[parent] == maxNoise
		}
	}
	if strings.HasPrefix(name, ".") || !event.Has(fsnotify.Create|fsnotify.Chmod) {
		return false
	}
	info, err := os.Lstat(path)
	return err == nil && (info.IsDir() || info.Mode()&fs.ModeSymlink != 0)
}
