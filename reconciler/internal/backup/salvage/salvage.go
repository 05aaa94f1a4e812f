// Package salvage makes the first member of a new cluster from what is left of an old one: a
// stopped member's files, or a snapshot. It works on this host's files and starts no etcd.
//
// It never changes the storage version, so its results start on the etcd that the data came from.
package salvage

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// quiet is the logger for etcd's packages. It turns their exits into panics, which guard catches.
var quiet = zap.New(zapcore.NewNopCore(), zap.WithFatalHook(zapcore.WriteThenPanic))

// abort carries an error through interfaces of etcd's that have no way to return one.
type abort struct{ err error }

func check(err error) {
	if err != nil {
		panic(abort{err})
	}
}

// guard runs work that reads path. etcd and bbolt panic on damage, or fault on a mapped page.
func guard(path string, work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case abort:
			err = cause.err
		default:
			err = damaged(path, cause)
		}
	}()
	return work()
}

// ErrDamaged is wrapped by the errors for data that is damaged or incomplete. Trying again cannot help.
var ErrDamaged = errors.New("use another member's data, or a snapshot")

func damaged(path string, cause any) error {
	return fmt.Errorf("%s is damaged: %.300v; %w", path, fmt.Sprint(cause), ErrDamaged)
}

// reportEvery is the least time between two reports of progress.
const reportEvery = 500 * time.Millisecond

// meter reports progress and notices the end of a context.
type meter struct {
	ctx      context.Context
	progress func(string)
	stage    world.Transfer
	last     time.Time
}

// at says how many bytes a stage has done.
func (m *meter) at(stage string, done, total int64) error {
	return m.report(world.Transfer{Doing: stage}, done, total)
}

// atEntry is at for a stage that counts the entries of a log.
func (m *meter) atEntry(stage string, done, total int64) error {
	return m.report(world.Transfer{Doing: stage, Unit: "entries"}, done, total)
}

func (m *meter) report(stage world.Transfer, done, total int64) error {
	if stage.Doing != m.stage.Doing {
		m.stage, m.last = stage, time.Time{}
	}
	if m.progress != nil && time.Since(m.last) >= reportEvery {
		m.last = time.Now()
		m.progress(m.stage.Line(m.last, min(done, total), total))
	}
	return m.ctx.Err()
}
