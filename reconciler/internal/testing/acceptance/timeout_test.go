package acceptance

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

func TestTheTimeoutEndsARunThatCannotWriteItsMemoryToEtcd(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	var refusing atomic.Bool
	l.proxy(func(method, _ string, forward func() error) error {
		if method == "LeaseGrant" && refusing.Load() {
			return status.Error(codes.Unavailable, "no lease today")
		}
		return forward()
	})
	l.bootstrap()
	l.deletePrefix("/quorate/generation")
	refusing.Store(true)
	_, events := l.change(3, "apply", "--timeout", "5s")
	if last := events[len(events)-1]; last.Code != "timed-out" || !strings.Contains(last.Message, "lock in etcd") {
		t.Fatalf("got %v", events)
	}
	refusing.Store(false)
	l.converge()
}

func TestTheTimeoutLeavesNoMemberStoppedThatCanBeRolledBack(t *testing.T) {
	t.Parallel()
	const timeout = 20 * time.Second
	l := trialLab(t, func(*lab) {})
	exits := l.root + "/bin/exiting-etcd"
	must(t, os.WriteFile(exits, []byte("#!/bin/sh\n[ \"$1\" = --version ] && exec "+world.ShellWord(etcdtest.Quorate(t))+" builtin-etcd --version\n"), 0o700))
	l.extra = fmt.Sprintf("etcd: binary: %q", exits)
	var events []report.Event
	outcome, err := l.reconciler().Apply(t.Context(), reconciler.RunOptions{Timeout: timeout, Progress: func(e report.Event) {
		// The time runs out between the failure of the restart and its rollback.
		if events = append(events, e); e.Action == "etcd.restart" && e.Result == report.Failed {
			time.Sleep(timeout)
		}
	}})
	must(l, err)
	l.problem(outcome.Remaining.Blocked, "step-failed", "cp1")
	if !slices.ContainsFunc(events, func(e report.Event) bool {
		return e.Action == "etcd.start" && e.Node == "cp1" && (e.Result == report.Done || strings.Contains(e.Message, "etcd was started"))
	}) {
		t.Fatalf("cp1 was not started again: %v", events)
	}
	l.extra = ""
	etcdtest.Eventually(t, "every member to serve", func() bool { return l.plan().Serving == 3 })
	l.converge()
}

func TestASlowLaneDelaysNoOtherInApply(t *testing.T) {
	t.Parallel()
	l := newLab(t, 1)
	joined, release := context.WithCancel(t.Context())
	defer release()
	l.proxy(func(method, request string, forward func() error) error {
		if method == "Txn" && strings.Contains(request, hostSubnets) && !strings.Contains(request, "/quorate/subnets/") {
			<-joined.Done()
		}
		return forward()
	})
	l.bootstrap()
	l.member("cp2")
	l.withSubnets("openshift4", 0)
	var done []string
	_, err := l.reconciler().Apply(t.Context(), reconciler.RunOptions{Progress: func(e report.Event) {
		if e.Result == report.Failed {
			t.Errorf("a step failed: %v", e)
		}
		if e.Result == report.Done {
			if done = append(done, label(e.Action, e.Node)); e.Action == "member.promote" {
				release()
			}
		}
	}})
	must(l, err)
	l.same("steps", done, append(joins("cp2"), each("subnet.allocate", "cp1", "cp2")...))
	l.settled()
}
