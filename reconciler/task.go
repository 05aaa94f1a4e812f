package reconciler

import (
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/engine"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// remindEvery is the time between two lines of progress.
const remindEvery = 2 * time.Second

// task reports on work that runs outside the engine, with the events that a step would have. It is safe for concurrent use.
type task struct {
	step     world.Step
	began    time.Time
	progress func(report.Record)

	mu   sync.Mutex
	told time.Time
	over bool
}

func newTask(action world.Action, reason string, progress func(report.Record)) *task {
	now := time.Now()
	return &task{step: world.Step{Action: action, Reason: reason}, began: now, told: now, progress: progress}
}

func beginTask(action world.Action, reason string, progress func(report.Record)) *task {
	t := newTask(action, reason, progress)
	t.tell(report.Started, reason)
	return t
}

// reminder reports on a reading that is worth a line only if it takes long.
func reminder(action world.Action, progress func(report.Record)) func(string) {
	return newTask(action, "", progress).advance
}

func (t *task) tell(result report.Result, message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.over || result == report.Waiting && time.Since(t.told) < remindEvery {
		return
	}
	t.told, t.over = time.Now(), result == report.Done || result == report.Failed
	t.progress(engine.RecordOf(t.step, t.began, t.told, result, message))
}

func (t *task) advance(text string) { t.tell(report.Waiting, text) }

func (t *task) end(err error, finding string) {
	if err != nil {
		t.tell(report.Failed, err.Error())
	} else {
		t.tell(report.Done, finding)
	}
}

// eventsTo adapts a caller's Progress, which may be nil.
func eventsTo(progress func(report.Event)) func(report.Record) {
	return func(record report.Record) {
		if progress != nil {
			progress(record.Event)
		}
	}
}

// recording is eventsTo that also writes to the audit log.
func (j *journal) recording(progress func(report.Event)) func(report.Record) {
	return func(record report.Record) {
		if record.Result != report.Waiting {
			j.add(record, nil)
		}
		eventsTo(progress)(record)
	}
}
