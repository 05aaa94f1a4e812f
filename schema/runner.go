package schema

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

const (
	defaultBinary   = "etcd"
	defaultUnit     = "etcd.service"
	defaultEnvFile  = "/etc/etcd/etcd.env"
	defaultManifest = "/etc/kubernetes/manifests/etcd.yaml"

	defaultProbeTimeout  = 6
	defaultProbeFailures = 8
	maxProbeNumber       = 3600
	maxUnitName          = 255
)

var (
	unitPattern  = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9:_.-]*(@[A-Za-z0-9:_.-]+)?\.(service|socket|timer|path|target)$`)
	imagePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/-]*(@[a-z0-9]+:[0-9a-f]+)?$`)
)

// runnerOnly lists the fields that only some runners have.
var runnerOnly = []struct {
	field   string
	runners []Runner
}{
	{"binary", []Runner{RunnerSystemd, RunnerProcess}},
	{"unit", []Runner{RunnerSystemd}},
	{"envFile", []Runner{RunnerSystemd}},
	{"image", []Runner{RunnerStaticPod}},
	{"manifest", []Runner{RunnerStaticPod}},
	{"probe", []Runner{RunnerStaticPod}},
}

// runnerBlock is the fields of runnerOnly in one `etcd` struct, as they were written.
type runnerBlock struct {
	binary, envFile, manifest        placed[hostPath]
	unit, image                      placed[string]
	probe                            *eval.Value
	timeoutSeconds, failureThreshold placed[int]
}

func (d *decoder) runnerFields(etcd *eval.Value) runnerBlock {
	probe := etcd.Field("probe")
	d.object(probe, probeFields)
	return runnerBlock{
		binary:           read(d, etcd.Field("binary"), d.parseBinary),
		unit:             read(d, etcd.Field("unit"), parseService),
		envFile:          read(d, etcd.Field("envFile"), d.parseHostFile),
		image:            read(d, etcd.Field("image"), parseImage),
		manifest:         read(d, etcd.Field("manifest"), d.parseHostFile),
		probe:            probe,
		timeoutSeconds:   d.number(probe.Field("timeoutSeconds"), maxProbeNumber),
		failureThreshold: d.number(probe.Field("failureThreshold"), maxProbeNumber),
	}
}

func (b runnerBlock) over(shared runnerBlock) runnerBlock {
	return runnerBlock{
		binary: b.binary.or(shared.binary), unit: b.unit.or(shared.unit), envFile: b.envFile.or(shared.envFile),
		image: b.image.or(shared.image), manifest: b.manifest.or(shared.manifest), probe: cmp.Or(b.probe, shared.probe),
		timeoutSeconds: b.timeoutSeconds.or(shared.timeoutSeconds), failureThreshold: b.failureThreshold.or(shared.failureThreshold),
	}
}

// fillRunner sets the fields that etcd's runner has, and leaves the others out.
func (d *decoder) fillRunner(etcd *Etcd, b runnerBlock) {
	path := func(p placed[hostPath], fallback string) string { return cmp.Or(d.on(etcd.Access, p).value, fallback) }
	switch etcd.Runner {
	case RunnerProcess, RunnerSystemd:
		if etcd.Runner == RunnerSystemd {
			etcd.Unit, etcd.EnvFile = cmp.Or(b.unit.value, defaultUnit), path(b.envFile, defaultEnvFile)
		}
		if isLocalProcess(etcd) {
			etcd.Binary = path(b.binary, BuiltinBinary)
		} else if etcd.Binary = path(b.binary, defaultBinary); etcd.Binary == BuiltinBinary {
			d.fail(b.binary.at, "invalid-value", `"builtin" runs only with access "local" and runner "process"`,
				"Name an etcd that is installed on the host, or leave binary out for the one in its PATH.")
		}
	case RunnerStaticPod:
		etcd.Manifest, etcd.Image = path(b.manifest, defaultManifest), b.image.value
		if b.probe != nil {
			etcd.Probe = &Probe{
				TimeoutSeconds:   cmp.Or(b.timeoutSeconds.value, defaultProbeTimeout),
				FailureThreshold: cmp.Or(b.failureThreshold.value, defaultProbeFailures),
			}
		}
	case RunnerExternal:
	}
}

func isLocalProcess(etcd *Etcd) bool {
	return etcd.Access == AccessLocal && etcd.Runner == RunnerProcess
}

// checkRunnerFields reports the fields that would have no effect. A retired member
// counts as a user of its runner, whose fields say what there is to clean up.
func (d *decoder) checkRunnerFields(shared *eval.Value, hosts []*node) {
	for _, only := range runnerOnly {
		names := vocabulary{}
		for _, runner := range only.runners {
			names.known = append(names.known, string(runner))
		}
		belongs := "belongs to the runner " + names.alternatives()
		used := d.partial || len(hosts) == 0
		for _, n := range hosts {
			fits := n.member.adrift || slices.Contains(only.runners, n.Etcd.Runner)
			used = used || fits
			if own := n.at.Field("etcd").Field(only.field); own != nil && !fits {
				d.fail(own, "wrong-runner", fmt.Sprintf("%s, but this node's is %q", belongs, n.Etcd.Runner), "Remove it, or set `runner`.")
			}
		}
		if field := shared.Field(only.field); field != nil && !used {
			d.fail(field, "wrong-runner", belongs+", which no member uses", "Remove it, or set `runner`.")
		}
	}
}

func (d *decoder) checkProbe(n *node) {
	if n.Etcd.Probe != nil && n.Etcd.MetricsURL == "" {
		d.fail(n.member.ports.metricsURL.at, "invalid-value", "leaves no listener for metrics, which is what etcd.probe asks", "Give a URL, or remove metricsURL or probe.")
	}
}

func parseUnit(text string) (string, *flaw) {
	if len(text) <= maxUnitName && unitPattern.MatchString(text) {
		return text, nil
	}
	remedy := `Write a service, socket, timer, path or target in full, such as "etcd.service" or "etcd@a.service".`
	if !strings.Contains(text, ".") && len(text) < maxName && unitPattern.MatchString(text+".service") {
		remedy = fmt.Sprintf("Did you mean %q?", text+".service")
	}
	return "", invalid("is not the name of a systemd unit", remedy)
}

func parseService(text string) (string, *flaw) {
	unit, bad := parseUnit(text)
	if bad == nil && !strings.HasSuffix(unit, ".service") {
		return "", invalid("is not a service", `Name the service that runs etcd, such as "etcd.service".`)
	}
	return unit, bad
}

func parseImage(text string) (string, *flaw) {
	if !imagePattern.MatchString(text) || strings.Contains(text, "//") {
		return "", invalid("is not the name of a container image", `Write one such as "registry.example.com/etcd:3.6.5", without a scheme.`)
	}
	return text, nil
}
