package runner

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

// Fields of /proc/<pid>/stat, counted from the one after the name.
const (
	statState   = 0
	statThreads = 17
)

// readStat returns nil if there is no such process.
func readStat(pid int) []string {
	text, _ := os.ReadFile(procPath(pid, "stat"))
	// The name is in parentheses, and may itself contain anything.
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	if len(fields) <= statThreads {
		return nil
	}
	return fields
}

// describe fails for a process that is gone, or is exiting and has lost its command line.
func describe(pid int) (task, bool) {
	args := commandLine(pid)
	stat := readStat(pid)
	if args == nil || stat == nil {
		return task{}, false
	}
	return task{pid: pid, args: args, frozen: stat[statState] == "T" || stat[statState] == "t"}, true
}

func commandLine(pid int) []string {
	text, _ := os.ReadFile(procPath(pid, "cmdline"))
	if len(text) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
}

// exited is true of a zombie only when its other threads have ended too, as the last one closes the files.
func exited(pid int) bool {
	stat := readStat(pid)
	return stat == nil || stat[statState] == "Z" && stat[statThreads] == "1"
}

func numbered(dir string) []int {
	entries, _ := os.ReadDir(dir)
	var numbers []int
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// findDescriptor reports whether the process has a descriptor for which match, given its link in /proc, is true.
func findDescriptor(pid int, match func(link string) bool) bool {
	// The pid file's descriptor is tried before listing those of every client.
	if match(procPath(pid, "fd/3")) {
		return true
	}
	return slices.ContainsFunc(numbered(procPath(pid, "fd")), func(fd int) bool {
		return match(procPath(pid, "fd/"+strconv.Itoa(fd)))
	})
}

// leadsTo compares names first, as the status of a stranger's file on a dead server would never come.
func leadsTo(link string, file os.FileInfo) bool {
	if target, err := os.Readlink(link); err != nil || !strings.HasSuffix(target, "/"+file.Name()) {
		return false
	}
	info, err := os.Stat(link)
	return err == nil && os.SameFile(info, file)
}

func hasOpen(pid int, path string) bool {
	file, err := os.Stat(path)
	return err == nil && findDescriptor(pid, func(link string) bool { return leadsTo(link, file) })
}

// lockers returns the processes that hold an exclusive lock on a file, or else a shared one.
// /proc/locks would not do: it has no pid for the log's locks, and the wrong one for an inherited lock.
func lockers(path string, exclusive bool) []int {
	file, err := os.Stat(path)
	if err != nil {
		return nil
	}
	kind := " READ "
	if exclusive {
		kind = " WRITE "
	}
	var pids []int
	for _, pid := range numbered("/proc") {
		if findDescriptor(pid, func(link string) bool {
			if !leadsTo(link, file) {
				return false
			}
			// Only locks are described with these words.
			info, _ := os.ReadFile(strings.Replace(link, "/fd/", "/fdinfo/", 1))
			return strings.Contains(string(info), kind)
		}) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func findEtcd(match func(pid int) bool) (task, bool) {
	for _, pid := range numbered("/proc") {
		if (task{args: commandLine(pid)}).isEtcd() && match(pid) {
			return describe(pid)
		}
	}
	return task{}, false
}

// etcdWithOpen finds an etcd that has the file open, locked or not.
func etcdWithOpen(path string) (task, bool) {
	return findEtcd(func(pid int) bool { return hasOpen(pid, path) })
}

// etcdWithDeleted finds an etcd that still has open the file that was at path.
func etcdWithDeleted(path string) (task, bool) {
	return findEtcd(func(pid int) bool {
		return findDescriptor(pid, func(link string) bool {
			target, _ := os.Readlink(link)
			return target == path+" (deleted)"
		}) && sameMounts(pid)
	})
}

// otherLog returns the folder of a log that the process has open, if that is known not to be folder.
func otherLog(pid int, folder string) string {
	ours, err := os.Stat(folder)
	if err != nil {
		return ""
	}
	var other string
	findDescriptor(pid, func(link string) bool {
		target, _ := os.Readlink(link)
		if !strings.HasSuffix(target, ".wal") {
			return false
		}
		// A container has its own name for the same folder.
		if theirs, err := os.Stat(procPath(pid, "root") + filepath.Dir(target)); err == nil && !os.SameFile(ours, theirs) {
			other = filepath.Dir(target)
		}
		return true
	})
	return other
}

// sameMounts reports whether a path means the same to the process as it does here. In a container it need not.
func sameMounts(pid int) bool {
	theirs, err := os.Readlink(procPath(pid, "ns/mnt"))
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	return err == nil && theirs == ours
}
