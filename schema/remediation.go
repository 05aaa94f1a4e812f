package schema

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func (d *decoder) kubernetes(f field) *Kubernetes {
	if !f.ok() {
		return nil
	}
	return &Kubernetes{Kubeconfig: d.path(f.get("kubeconfig")), Context: f.get("context").text()}
}

// remediation also warns of settings under which no machine would ever be power-cycled.
func (d *decoder) remediation(f field, nodes []*node) *Remediation {
	if !f.ok() {
		return nil
	}
	digits, percent := strings.CutSuffix(f.get("maxUnhealthy").text(), "%")
	limit, _ := strconv.Atoi(digits)
	if percent && limit > 0 && limit*len(nodes) < 100 {
		d.warn(f.get("maxUnhealthy").at, "remediation-idle", fmt.Sprintf("%d%% of %d machines is rounded down to 0, so no machine is ever power-cycled", limit, len(nodes)),
			"Raise the percentage, or write a number of machines, such as 1.")
	}
	if !slices.ContainsFunc(nodes, func(n *node) bool { return n.BMC != nil }) {
		d.warn(f.at, "remediation-idle", "no node has a bmc, so unhealthy machines are reported and no machine is power-cycled", "Give each machine its `bmc`.")
	}
	return &Remediation{
		MaxUnhealthy: Budget{Value: limit, Percent: percent},
		UnhealthyFor: f.get("unhealthyFor").duration(),
		PhaseTimeout: f.get("phaseTimeout").duration(),
		MaxAttempts:  f.get("maxAttempts").integer(),
		Cooldown:     f.get("cooldown").duration(),
		Release:      Release(f.get("release").text()),
		ProbePort:    f.get("probePort").integer(),
	}
}
