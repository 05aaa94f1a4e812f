package host

import (
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/schema"
)

// grace is how many seconds etcd gets to stop before it is killed.
type grace string

const (
	// etcdGrace outlasts the seven seconds for which a leader tries to hand over.
	etcdGrace grace = "10"
	noGrace   grace = "0"
)

func (s *session) Stop(ctx context.Context) error { return s.stop(ctx, etcdGrace) }
func (s *session) Kill(ctx context.Context) error { return s.stop(ctx, noGrace) }

func (s *session) stop(ctx context.Context, g grace) error {
	const verb = "stop etcd in"
	var (
		stopped []*task
		// Until this time, something may still start another etcd.
		watch time.Time
	)
	for first := true; ; first = false {
		var (
			found    *view
			commands script
		)
		err := s.change(ctx, verb, func(v *view) (_ script, err error) {
			found = v
			switch {
			case v.blocked != nil:
				return nil, v.blocked
			case v.etcd != nil && v.etcd.embedsEtcd():
				return nil, fmt.Errorf("etcd is part of %s; %s", v.etcd, stopItsUnit(v.etcd))
			case v.etcd != nil && len(stopped) == maxStopped:
				return nil, fmt.Errorf("something keeps starting etcd, now as %s; %s", v.etcd, stopItsUnit(v.etcd))
			case v.etcd == nil && !first:
				return nil, v.aboutToRestart(stopped)
			}
			if commands, err = s.supervisor().stop(v, g); v.etcd != nil {
				commands = append(commands, v.end(g))
			}
			return commands, err
		}, unitsOf(stopped)...)
		switch {
		case err != nil:
			return err
		case found.etcd != nil:
			stopped = append(stopped, found.etcd)
		case first && len(commands) == 0 && found.respawnTime() == 0:
			// There was nothing to stop, so there is no outcome to check.
			return nil
		case !first && time.Now().After(watch):
			return nil
		case !first:
			if !timing.Sleep(ctx, secondLook) {
				return s.failure(verb, ctx.Err())
			}
			continue
		}
		watch = time.Now().Add(found.respawnTime())
	}
}

// end is the command that ends the running etcd, if systemd or the kubelet has not done so.
func (v *view) end(g grace) string {
	target, wait := v.etcd.pid, "0"
	if v.etcd.Leader {
		target = "-" + target
	}
	if v.Runner == schema.RunnerStaticPod && v.kubeletRuns() && v.etcd.contained() {
		wait = "10"
	}
	return call("end", v.etcd.pid, v.etcd.Started, target, wait, string(g))
}

// respawnTime is how long Stop goes on watching for something to start etcd again.
func (v *view) respawnTime() time.Duration {
	switch {
	case v.Runner == schema.RunnerExternal && v.etcd != nil:
		return 3 * time.Second
	case v.Runner == schema.RunnerStaticPod && v.etcd == nil && v.kubeletRuns() && v.survey.has("file", v.Manifest) && v.elsewhere == "":
		// The kubelet may be creating the container just now.
		return 3 * time.Second
	}
	return 0
}

func unitsOf(stopped []*task) (calls script) {
	for _, t := range stopped {
		if name := t.unit(); name != "" {
			calls.call("unit", name)
		}
	}
	return calls
}

// aboutToRestart fails if systemd is only waiting to restart the unit of a process that Stop has ended.
func (v *view) aboutToRestart(stopped []*task) error {
	for _, t := range stopped {
		if u := v.survey.unit(t.unit()); u.waitingToRestart() {
			return fmt.Errorf("something keeps starting etcd; %s", stopItsUnit(t))
		}
	}
	return nil
}

func stopItsUnit(t *task) string {
	if name := t.unit(); name != "" && !t.contained() {
		return fmt.Sprintf("the process belongs to %s, so add that unit to cleanup.stopUnits", name)
	}
	return fmt.Sprintf("the process's cgroup is %s, so add the unit of whatever runs that cgroup to cleanup.stopUnits", runner.OneLine(t.survey.cgroup(t.pid)))
}
