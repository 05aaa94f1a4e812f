package host

import (
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func TestRestartsAreCountedForEachRunner(t *testing.T) {
	const (
		crashed = runner.RunMark + "\npanic: no space left on device\n"
		stopped = runner.RunMark + "\nreceived signal; shutting down\n"
		podLog  = "/var/log/pods/kube-system_etcd-cp1_1f/etcd/4.log"
	)
	for name, c := range map[string]struct {
		runner schema.Runner
		parts  answer
		want   int
	}{
		"a first crash":             {schema.RunnerProcess, answer{{"log", ""}: []byte(crashed)}, 0},
		"crashes since a sound run": {schema.RunnerProcess, answer{{"log", ""}: []byte(crashed + stopped + strings.Repeat(crashed, 3))}, 2},
		"a unit":                    {schema.RunnerSystemd, answer{{"unit", "etcd.service"}: []byte("NRestarts=7\n")}, 7},
		"a pod":                     {schema.RunnerStaticPod, answer{{"kubelets", ""}: []byte("812")}, 4},
		"a pod without a kubelet":   {schema.RunnerStaticPod, answer{}, 0},
	} {
		v := view{
			memberHost: memberHost{HostSpec: world.HostSpec{Runner: c.runner, Unit: "etcd.service"}}, survey: surveyOf(c.parts),
			host: world.Host{Process: world.Process{LastWords: "panic", Log: podLog}},
		}
		if got := v.restarts(); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
