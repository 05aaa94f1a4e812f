package loop

import (
	"context"
	"errors"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/report"
)

// occupy makes this the folder's watcher. If someone has deleted the folder, it writes that again from what it knows.
func (w *watcher) occupy(ctx context.Context) error {
	if w.watching.Stands() {
		return nil
	}
	lock, err := w.folder.Watch(ctx)
	if err != nil {
		return err
	}
	w.vacate()
	w.leave(ctx)
	w.watching, w.self = lock, memory.Presence{Holder: lock.Holder, Role: string(report.RoleStandby)}
	if w.keeper.saved, w.keeper.filesKept = false, false; w.folder.Stamp() == (host.Stamp{}) {
		w.loaded = host.Stamp{}
	}
	return w.saveRoll()
}

func (w *watcher) vacate() {
	if w.watching != nil {
		_ = w.watching.Release()
	}
}

// borrow locks the state folder, unless a person wants it.
func (w *watcher) borrow(ctx context.Context) (err error) {
	if w.watch.DryRun {
		return nil
	}
	if err := w.occupy(ctx); err != nil {
		return err
	}
	had := w.person != nil
	if w.person = nil; w.borrowed == nil {
		w.borrowed, err = w.folder.Borrow(ctx)
	} else if person, wanted := w.folder.Wanted(); wanted {
		w.person = &person
	}
	if busy, ok := errors.AsType[*memory.BusyError](err); ok {
		w.person, err = &busy.Holder, nil
	}
	if w.borrowed != nil {
		w.keeper.holder = w.borrowed.Holder
	}
	if had && w.person == nil {
		w.startAfresh()
	}
	return err
}

func (w *watcher) giveBack() {
	if w.borrowed != nil && len(w.flights) == 0 {
		// Whatever was written under the lock is in the keeper already.
		if w.keeper.saved {
			w.loaded = w.folder.Stamp()
			w.keeper.saved = w.loaded != host.Stamp{}
		}
		_ = w.borrowed.Release()
		w.borrowed = nil
	}
}

// reload reads the memory if another run has written it.
func (w *watcher) reload() error {
	stamp := w.folder.Stamp()
	if stamp == w.loaded || w.borrowed != nil && len(w.flights) > 0 {
		return nil
	}
	k := w.keeper
	k.saved, k.filesKept = false, false
	local, err := w.folder.Load()
	if err == nil {
		k.local, k.records, w.loaded = local, nil, stamp
	}
	return err
}

func (w *watcher) folderChanged() bool {
	if w.watch.DryRun {
		return false
	}
	_, wanted := w.folder.Wanted()
	// A command too brief to be seen has still left its mark on the memory.
	return w.folder.ControlStamp() != w.control || wanted != (w.person != nil) ||
		!wanted && w.borrowed == nil && w.failure == nil && w.folder.Stamp() != w.loaded
}
