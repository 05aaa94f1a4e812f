package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// folderTrouble lets a watcher go on with a state folder that is full or read-only. The disk of a management
// host must not keep a cluster down, and etcd's copy of the memory is enough. A nil folderTrouble tolerates nothing.
type folderTrouble struct {
	// now is why a write failed in this round, and last is why one failed in the round before.
	now, last error
}

// tolerate notes a failure to write to the state folder, and returns any other error.
func (t *folderTrouble) tolerate(err error) error {
	failed, ok := errors.AsType[*memory.WriteError](err)
	if t == nil || !ok {
		return err
	}
	t.now = failed.Cause()
	return nil
}

// cause is nil once a whole round has written all that it had to.
func (t *folderTrouble) cause() error {
	if t.now != nil {
		return t.now
	}
	return t.last
}

// endRound reports whether the trouble has just ended, or has just begun.
func (t *folderTrouble) endRound() (changed bool) {
	changed = (t.last == nil) != (t.now == nil)
	t.last, t.now = t.now, nil
	return changed
}

// unwritable says that the state folder cannot be written, and what the watcher does about it. It is nil if the folder is in order.
func (w *watcher) unwritable() *world.Problem {
	cause := w.writer.trouble.cause()
	if cause == nil {
		return nil
	}
	effect := "This watcher does not act now, and takes over only if no watcher with a working state folder is left"
	if w.shownRole() == report.RoleActive {
		effect = "This watcher goes on healing, and keeps its memory in etcd. If etcd refuses writes too, the watcher only starts members and switches machines back on"
	}
	return &world.Problem{
		Code: world.StateUnwritable, Message: fmt.Sprintf("the state folder %s cannot be written: %v. %s", w.folder, cause, effect),
		Remedy: "Free some space on the state folder's disk, or fix the folder's permissions or its mount. The watcher then writes the folder again by itself.",
	}
}

// recordable drops the steps that need a record, if neither the state folder nor etcd has taken the memory.
func (w *watcher) recordable(due []world.Step, etcdWritable bool) []world.Step {
	if w.writer.trouble.now == nil || etcdWritable && w.mirrorFault == nil {
		return due
	}
	return slices.DeleteFunc(due, func(s world.Step) bool {
		return (s.Action != world.EtcdStart || s.Join) && s.Action != world.MachinePowerOn
	})
}

// shownRole is the role that others are told. A watcher whose rounds fail keeps trying, but must not be shown as active.
func (w *watcher) shownRole() report.Role {
	if w.failure != nil && w.status.Role == report.RoleActive {
		return report.RoleStandby
	}
	return w.status.Role
}
