package schema

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/quorate/quorate/schema/internal/eval"
)

const (
	// minPhase keeps a slip such as "10ms" for "10m" from cutting the power of a machine that is booting.
	minPhase    = time.Second
	maxAttempts = 10
)

func (d *decoder) kubernetes(v *eval.Value) *Kubernetes {
	if !d.object(v, kubernetesFields) {
		return nil
	}
	var k Kubernetes
	k.Kubeconfig, _ = parse(d, d.require(v, "kubeconfig", `"/etc/quorate/kubeconfig"`), d.parsePath)
	k.Context, _ = parse(d, v.Field("context"), parseLine)
	return &k
}

func parseLine(text string) (string, *flaw) {
	if text == "" || strings.ContainsFunc(text, unicode.IsControl) {
		return "", invalid("is empty, or holds a control character", "Write one line of text, or leave the field out.")
	}
	return text, nil
}

func (d *decoder) remediation(root *eval.Value, nodes []*node) *Remediation {
	v := root.Field("remediation")
	if !d.object(v, remediationFields) {
		return nil
	}
	r := &Remediation{
		MaxUnhealthy: Budget{Value: 1}, UnhealthyFor: 5 * time.Minute, PhaseTimeout: 10 * time.Minute,
		MaxAttempts: 2, Cooldown: 10 * time.Minute, Release: ReleaseTaint, ProbePort: 22,
	}
	switch limit := v.Field("maxUnhealthy"); {
	case limit != nil && limit.Kind == eval.String:
		r.MaxUnhealthy, _ = parse(d, limit, parsePercentage)
	case d.is(limit, eval.Int, `a number of machines, or a percentage such as "40%"`):
		r.MaxUnhealthy.Value, _ = d.integer(limit, 0, math.MaxInt32)
	}
	d.duration(v.Field("unhealthyFor"), &r.UnhealthyFor, parsePhase)
	d.duration(v.Field("phaseTimeout"), &r.PhaseTimeout, parsePhase)
	d.duration(v.Field("cooldown"), &r.Cooldown, parseDelay)
	if n, ok := d.integer(v.Field("maxAttempts"), 1, maxAttempts); ok {
		r.MaxAttempts = n
	}
	if release, ok := d.choice(v.Field("release"), releaseValues); ok {
		r.Release = Release(release)
	}
	if port, ok := d.integer(v.Field("probePort"), 1, math.MaxUint16); ok {
		r.ProbePort = port
	}
	if len(d.errors) == 0 {
		d.warnOfIdleRemediation(root, r, nodes)
	}
	return r
}

// warnOfIdleRemediation points out settings that read as if they did something.
func (d *decoder) warnOfIdleRemediation(root *eval.Value, r *Remediation, nodes []*node) {
	v := root.Field("remediation")
	if !slices.ContainsFunc(nodes, func(n *node) bool { return n.BMC != nil }) {
		d.warn(v, "remediation-idle", "no node has a bmc, so unhealthy machines are reported and none is power-cycled", "Give each machine its `bmc`.")
	}
	if limit := r.MaxUnhealthy; limit.Percent && limit.Value > 0 && limit.Value*len(nodes) < 100 {
		d.warn(v.Field("maxUnhealthy"), "remediation-idle", fmt.Sprintf("%d%% of %d machines is rounded down to 0, so none is ever power-cycled", limit.Value, len(nodes)),
			"Raise it, or write a number of machines, such as 1.")
	}
}

var percentagePattern = regexp.MustCompile(`^(100|[1-9]?[0-9])%$`)

func parsePercentage(text string) (Budget, *flaw) {
	if !percentagePattern.MatchString(text) {
		return Budget{}, invalid("is not a whole percentage", `Write one from "0%" to "100%", or a number of machines without quotes.`)
	}
	n, _ := strconv.Atoi(strings.TrimSuffix(text, "%"))
	return Budget{Value: n, Percent: true}, nil
}

func parsePhase(text string) (time.Duration, *flaw) {
	duration, bad := parseDuration(text)
	if bad == nil && duration < minPhase {
		return 0, invalid("is too short: a machine would lose its power for a hiccup", `Write at least "1s". Real machines need minutes, such as "10m".`)
	}
	return duration, bad
}
