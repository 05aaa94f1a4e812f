package reconciler

import (
	"context"
	"os"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/audit"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// batchFor is how long the records of subnet steps wait for more, since thousands can come at once.
const batchFor = 100 * time.Millisecond

// journal writes a run's events to the audit log. It is safe for concurrent use.
type journal struct {
	log         *audit.Log
	command, by string

	mu    sync.Mutex
	batch *time.Timer
	// fault is why the last flush failed. That holds no step up: a full disk must not keep a cluster down.
	fault error
}

func (r *Reconciler) journal(command string) *journal {
	return &journal{log: audit.Open(r.stateDir), command: command, by: whoRuns()}
}

// commit returns the one whose files these are, by their work tree or by this state folder's watcher, or nil.
func (r *Reconciler) commit(ctx context.Context) *source.Commit {
	if commit := source.Describe(ctx, r.config.Files); commit != nil {
		return commit
	}
	if roll, err := memory.Folder(r.stateDir).LoadRoll(); err == nil && roll.Files == memory.DigestOf(r.config.Files) {
		return &source.Commit{ID: roll.Self.Commit, Author: roll.Author}
	}
	return nil
}

// whoRuns is user@host, and names the person behind sudo.
func whoRuns() string {
	name := strconv.Itoa(os.Getuid())
	if me, err := user.Current(); err == nil {
		name = me.Username
	}
	if person := os.Getenv("SUDO_USER"); person != "" && os.Getuid() == 0 {
		name = person
	}
	host, _ := os.Hostname()
	return name + "@" + host
}

// add returns the record as it was logged. But for a subnet's, it is on disk by then, and so before its step begins.
func (j *journal) add(record report.Record, commit *source.Commit) report.Record {
	record.FormatVersion, record.Command, record.By = report.FormatVersion, j.command, j.by
	if record.Time.IsZero() {
		record.Time = time.Now().UTC()
	}
	if commit != nil {
		record.Commit, record.Author = commit.ID, commit.Author
	}
	j.log.Add(record)
	if !strings.HasPrefix(record.Action, "subnet.") {
		j.flush()
		return record
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.batch == nil {
		j.batch = time.AfterFunc(batchFor, j.flush)
	}
	return record
}

func (j *journal) flush() {
	j.mu.Lock()
	if j.batch != nil {
		j.batch.Stop()
		j.batch = nil
	}
	j.mu.Unlock()
	err := j.log.Flush()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.fault = err
}

// warnings writes what is left, and says if it could not.
func (j *journal) warnings() []report.Problem {
	j.flush()
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.fault == nil {
		return nil
	}
	return []report.Problem{{
		Code: string(world.AuditFailed), Message: "the audit log lacks the latest records: " + j.fault.Error(),
		Remedy: "Make room in the state folder, or mend the file's permissions.",
	}}
}
