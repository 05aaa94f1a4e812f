package host

import (
	"context"
	"errors"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// deleted returns the etcd that has deleted files open, and those files, or nil for both. If a
// wrapper has started etcd, v.etcd is the wrapper and the result is its child.
func (v *view) deleted() (*task, *world.OpenFiles) {
	for _, t := range v.survey.tasks() {
		if !t.IsEtcd() && !t.embedsEtcd() && !t.Recorded {
			continue
		}
		if found := v.on(v.survey).Deleted(t.PID, t.Files); found != nil {
			return t, found
		}
	}
	return nil, nil
}

func (s *session) PutBack(ctx context.Context, name string) error {
	if err := s.memberHost.dir.CheckName(name); err != nil {
		return err
	}
	return s.change(ctx, "put the deleted files back into", func(v *view) (script, error) {
		t, _ := v.deleted()
		if t == nil {
			// If etcd has ended, what is left of its data must be judged again before any start.
			return nil, errors.New("no etcd has the deleted files open any longer; run the command again")
		}
		return script{call("put_back", t.pid, t.Started, v.logFolder(), name, v.on(v.survey).LogQuarantine(v.logFolder()))}, nil
	})
}
