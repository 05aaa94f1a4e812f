//go:build !linux

package runner

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

const toolTimeout = 10 * time.Second

// ask returns the words that ps or lsof print. Both fail when they find nothing, so failure is not told apart.
func ask(tool string, args ...string) []string {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	output, _ := exec.CommandContext(ctx, tool, args...).Output()
	return strings.Fields(string(output))
}

// describe fails for a process that is gone or a zombie.
func describe(pid int) (task, bool) {
	words := ask("ps", "-ww", "-o", "stat=", "-o", "command=", "-p", strconv.Itoa(pid))
	if len(words) < 2 || strings.HasPrefix(words[0], "Z") {
		return task{}, false
	}
	return task{pid: pid, args: words[1:], frozen: strings.HasPrefix(words[0], "T")}, true
}

func exited(pid int) bool {
	_, alive := describe(pid)
	return !alive
}

func hasOpen(pid int, path string) bool {
	return slices.Contains(ask("lsof", "-t", "-a", "-p", strconv.Itoa(pid), "--", path), strconv.Itoa(pid))
}

// lockers returns the other processes that have a file open, since lsof does not report flocks here.
func lockers(path string, _ bool) []int {
	if _, err := os.Stat(path); err != nil {
		return nil
	}
	var pids []int
	for _, word := range ask("lsof", "-t", "--", path) {
		if pid, err := strconv.Atoi(word); err == nil && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// etcdWithOpen finds an etcd that has the file open, locked or not.
func etcdWithOpen(path string) (task, bool) {
	for _, pid := range lockers(path, false) {
		if t, ok := describe(pid); ok && t.isEtcd() {
			return t, true
		}
	}
	return task{}, false
}

// otherLog finds nothing: without /proc, a process's own name for a folder cannot be followed.
func otherLog(int, string) string { return "" }

// etcdWithDeleted finds nothing, as lsof cannot search by the name that a deleted file had.
func etcdWithDeleted(string) (task, bool) { return task{}, false }
