package host

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// volumeFolders returns the data dir and the folder of the log.
func (p memberHost) volumeFolders() (data, log string) {
	return p.dir.Data, cmp.Or(p.dir.WAL, path.Join(p.dir.Data, "member", "wal"))
}

func (p memberHost) spaceCall() string {
	data, log := p.volumeFolders()
	return call("free_space", data, log)
}

// noteVitals adds what only warnings and progress lines need to the view. It comes after the disk and the process have been judged.
func (v *view) noteVitals() {
	if v.host.Process.Unknown == "" {
		v.host.Process.Restarts = v.restarts()
	}
	if v.host.Process.Running {
		v.host.Incoming = v.survey.incoming()
	}
	if v.host.Disk.State == world.DiskNotMounted {
		return
	}
	data, log := v.volumeFolders()
	if found := v.survey.spaceAt(data); found.Size > 0 {
		v.host.Space = append(v.host.Space, found)
	}
	if disk := v.host.Disk; disk.WALMount != "" && disk.WALMount != disk.Mount {
		if found := v.survey.spaceAt(log); found.Size > 0 {
			found.Log = true
			v.host.Space = append(v.host.Space, found)
		}
	}
}

func (v *view) restarts() (count int) {
	switch found := v.host.Process; {
	case v.elsewhere != "":
	case v.Runner == schema.RunnerSystemd:
		count, _ = strconv.Atoi(v.survey.unit(v.Unit).get("NRestarts"))
	case v.Runner == schema.RunnerStaticPod && v.kubeletRuns():
		// The kubelet numbers a container's logs by restart.
		count, _ = strconv.Atoi(strings.TrimSuffix(path.Base(found.Log), ".log"))
	case v.Runner == schema.RunnerProcess && found.LastWords != "":
		// Nothing restarts such a process but Quorate, so the earlier runs that also ended in a fault are counted.
		runs := strings.Split("\n"+v.survey.logTail(), "\n"+runner.RunMark)
		for _, run := range slices.Backward(runs[:len(runs)-1]) {
			if runner.LastWords(run) == "" {
				break
			}
			count++
		}
	}
	return count
}

func (s scriptFacts) spaceAt(folder string) world.Space {
	found := world.Space{Path: folder}
	var block int64
	if _, err := fmt.Sscan(s.text("free-space", folder), &found.Size, &found.Free, &block, &found.Inodes, &found.FreeInodes); err != nil {
		return world.Space{}
	}
	found.Size, found.Free = found.Size*block, found.Free*block
	return found
}

func (localFacts) spaceAt(folder string) world.Space {
	var stat unix.Statfs_t
	if unix.Statfs(folder, &stat) != nil {
		return world.Space{}
	}
	block := int64(stat.Bsize) //nolint:unconvert // The type of Bsize differs between systems.
	return world.Space{Path: folder, Size: int64(stat.Blocks) * block, Free: int64(stat.Bavail) * block, Inodes: int64(stat.Files), FreeInodes: int64(stat.Ffree)}
}

// abandonedAfter is how long etcd may have left a file of a transfer unwritten. An etcd that is killed during a transfer leaves that file behind.
const abandonedAfter = 30 * time.Second

func (s scriptFacts) incoming() (bytes int64) {
	for _, file := range s.subjects("incoming") {
		var written, size int64
		if _, err := fmt.Sscan(s.text("incoming", file), &written, &size); err == nil && time.Unix(s.number("now", ""), 0).Sub(time.Unix(written, 0)) < abandonedAfter {
			bytes = max(bytes, size)
		}
	}
	return bytes
}

func (f localFacts) incoming() (bytes int64) {
	entries, _ := os.ReadDir(path.Dir(f.memberHost.dir.DB()))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "tmp") {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) < abandonedAfter {
			bytes = max(bytes, info.Size())
		}
	}
	return bytes
}
