package schema

import (
	"fmt"
	"slices"
	"strings"
)

// runnerOnly lists the fields that only some runners have.
var runnerOnly = []struct {
	field   string
	runners []Runner
}{
	{"binary", []Runner{RunnerSystemd, RunnerProcess}},
	{"release", []Runner{RunnerSystemd, RunnerProcess}},
	{"unit", []Runner{RunnerSystemd}},
	{"envFile", []Runner{RunnerSystemd}},
	{"image", []Runner{RunnerStaticPod}},
	{"manifest", []Runner{RunnerStaticPod}},
	{"probe", []Runner{RunnerStaticPod}},
}

// fillRunner sets the fields that the member's runner has, and leaves the others out.
func (d *decoder) fillRunner(etcd *Etcd, block field) {
	switch etcd.Runner {
	case RunnerSystemd:
		d.fillProgram(etcd, block)
		etcd.Unit, etcd.EnvFile = block.get("unit").text(), d.hostPath(etcd.Access, block.get("envFile"))
	case RunnerProcess:
		d.fillProgram(etcd, block)
	case RunnerStaticPod:
		etcd.Manifest, etcd.Image = d.hostPath(etcd.Access, block.get("manifest")), block.get("image").text()
		if probe := block.get("probe"); probe.ok() {
			etcd.Probe = &Probe{TimeoutSeconds: probe.get("timeoutSeconds").integer(), FailureThreshold: probe.get("failureThreshold").integer()}
		}
	case RunnerExternal:
	}
}

// binary leaves a bare name to be looked up in the host's PATH.
func (d *decoder) binary(etcd *Etcd, f field) string {
	switch {
	case strings.Contains(f.text(), "/"):
		return d.hostPath(etcd.Access, f)
	case !f.set() && isLocalProcess(etcd):
		return BuiltinBinary
	case f.text() == BuiltinBinary && !isLocalProcess(etcd):
		d.refuse(f.at, invalid(`runs only with access "local" and runner "process"`,
			"Name an etcd that is installed on the host, or leave binary out to use the etcd in the host's PATH."))
	}
	return f.text()
}

func isLocalProcess(etcd *Etcd) bool {
	return etcd.Access == AccessLocal && etcd.Runner == RunnerProcess
}

// checkRunnerFields reports the fields that would have no effect. A retired member
// counts as a user of its runner, whose fields say what there is to clean up.
func (d *decoder) checkRunnerFields(shared field, hosts []*node) {
	for _, only := range runnerOnly {
		belongs := "belongs to the runner " + alternatives(only.runners)
		used := d.partial || len(hosts) == 0
		for _, n := range hosts {
			fits := n.member.runnerUnknown || slices.Contains(only.runners, n.Etcd.Runner)
			used = used || fits
			if own := n.get("etcd").get(only.field); own.ok() && !fits {
				d.fail(own.at, "wrong-runner", fmt.Sprintf("%s, but this node's runner is %q", belongs, n.Etcd.Runner), "Remove the field, or set `runner`.")
			}
		}
		if f := shared.get(only.field); f.ok() && !used {
			d.fail(f.at, "wrong-runner", belongs+", which no member uses", "Remove the field, or set `runner`.")
		}
	}
}

func (d *decoder) checkProbe(n *node) {
	if n.Etcd.Probe != nil && n.Etcd.MetricsURL == "" {
		d.fail(n.placeOf("metricsURL"), "invalid-value", "leaves no listener for metrics, and etcd.probe needs that listener", "Give a URL, or remove metricsURL or probe.")
	}
}
