package reconciler

import (
	"context"
	"os"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/source"
	"github.com/quorate/quorate/reconciler/internal/state/audit"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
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
	// fault is why the last flush failed. No step waits for the audit log, because a full disk must not keep a cluster down.
	fault error
}

func (r *Reconciler) journal(command string) *journal {
	return &journal{log: audit.Open(r.stateDir), command: command, by: whoRuns()}
}

// commit returns the commit that the files come from, or nil. It asks their work tree, and then this state folder's watcher.
func (r *Reconciler) commit(ctx context.Context) *source.Commit {
	if commit := source.Describe(ctx, r.config.Files); commit != nil {
		return commit
	}
	if watchers, err := memory.Folder(r.stateDir).LoadWatchers(); err == nil && watchers.Files == memory.DigestOf(r.config.Files) {
		return &source.Commit{ID: watchers.Self.Commit, Author: watchers.Author}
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

// add returns the record as it was logged. The record is on disk when add returns, and so before
// its step begins. Only the records of subnet steps are written later, in a batch.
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

// warnings writes the records that are still waiting, and returns a warning if that fails.
func (j *journal) warnings() []report.Problem {
	j.flush()
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.fault == nil {
		return nil
	}
	return []report.Problem{{
		Code: string(world.AuditFailed), Message: "the audit log lacks the latest records: " + j.fault.Error(),
		Remedy: "Make room in the state folder, or correct the audit log's permissions.",
	}}
}
