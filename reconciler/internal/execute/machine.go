package execute

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/quorate/quorate/reconciler/internal/power"
	"github.com/quorate/quorate/reconciler/internal/power/reach"
	"github.com/quorate/quorate/reconciler/internal/timing"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// confirmFor is how long a BMC is given to show a state that it has agreed to, before it is asked for it again.
	confirmFor   = 15 * time.Second
	minPowerPoll = 100 * time.Millisecond
	maxPowerPoll = 2 * time.Second
)

// remediate carries out a step of the remediation lane.
func (x Executor) remediate(ctx context.Context, step world.Step) error {
	change := step.Machine()
	ctx, cancel := context.WithTimeout(ctx, change.Patience)
	defer cancel()
	switch step.Action { //nolint:exhaustive // The others of this lane only end a phase that was observed to be over.
	case world.MachineRecord:
		return x.recordMachine(ctx, step)
	case world.MachinePowerOff:
		return x.powerOff(ctx, step)
	case world.MachinePowerOn:
		return x.switchPower(ctx, change.BMC, world.PowerOn)
	case world.NodeTaint, world.NodeDelete:
		return x.release(ctx, step)
	case world.NodeRestore:
		x.Advance("for the API server")
		return x.Kube.AddTraits(ctx, step.Node, change.UID, *change.From.Traits)
	case world.MachineClear:
		if change.UID != "" {
			x.Advance("for the API server")
			return x.Kube.SetOutOfService(ctx, step.Node, change.UID, false)
		}
	}
	return nil
}

func (x Executor) recordMachine(ctx context.Context, step world.Step) error {
	if step.Machine().UID == "" {
		return nil
	}
	x.Advance("for the API server")
	node, err := x.Kube.Node(ctx, step.Node)
	if err != nil {
		return err
	}
	if node == nil || node.UID != step.Machine().UID {
		return notYet("the machine's Node has been deleted since the step was planned")
	}
	x.Learn(*node)
	return nil
}

func (x Executor) powerOff(ctx context.Context, step world.Step) error {
	x.Advance("for its BMC")
	state, err := new(power.Client).Read(ctx, step.Machine().BMC)
	if err != nil || state == world.PowerOff {
		return err
	}
	// These come after the BMC, which may have taken long to answer.
	if err := x.stillUnhealthy(ctx, step); err != nil {
		return err
	}
	if _, err := x.proveWithoutTarget(ctx, step); err != nil {
		return err
	}
	return x.switchPower(ctx, step.Machine().BMC, world.PowerOff)
}

func (x Executor) stillUnhealthy(ctx context.Context, step world.Step) error {
	if step.Machine().Port != 0 {
		port := net.JoinHostPort(step.Machine().Address, strconv.Itoa(step.Machine().Port))
		switch answer := reach.Port(ctx, port); {
		case answer.Accepted():
			return notYet(port + " accepts connections again")
		case answer.Unknown != "":
			return notYet("the machine's health is unknown: " + answer.Unknown)
		}
		return nil
	}
	node, err := x.Kube.Node(ctx, step.Node)
	if err == nil && node != nil && node.Ready == world.ConditionTrue && !node.Terminating {
		return notYet("the machine's Node is Ready again")
	}
	return err
}

// switchPower succeeds only once the BMC shows the state: one may agree to a request long before it acts, or never act.
func (x Executor) switchPower(ctx context.Context, bmc schema.BMC, to world.Power) error {
	x.Advance("for the BMC to switch the machine " + string(to))
	var client power.Client
	if err := client.Switch(ctx, bmc, to); err != nil {
		return err
	}
	began := time.Now()
	var seen error
	for poll := minPowerPoll; ; poll = min(2*poll, maxPowerPoll) {
		state, err := client.Read(ctx, bmc)
		if err != nil && seen != nil && ctx.Err() != nil {
			return seen
		}
		if err != nil || state == to {
			return err
		}
		seen = notYet(fmt.Sprintf("the BMC agreed to switch the machine %s, and still says that the power is %s", to, state))
		if time.Since(began) > confirmFor {
			return seen
		}
		if !timing.Sleep(ctx, poll) {
			return seen
		}
	}
}

// release lets Kubernetes start the machine's pods and attach its volumes elsewhere. That would corrupt the volumes if the machine still ran.
func (x Executor) release(ctx context.Context, step world.Step) error {
	uid := step.Machine().UID
	if uid == "" {
		return nil
	}
	x.Advance("for its BMC")
	state, err := new(power.Client).Read(ctx, step.Machine().BMC)
	if err != nil {
		return err
	}
	if state != world.PowerOff {
		return fmt.Errorf("the BMC says that the power is %s, so the machine's workloads may still run", state)
	}
	x.Advance("for the API server")
	if step.Action == world.NodeTaint {
		return x.Kube.SetOutOfService(ctx, step.Node, uid, true)
	}
	if err := x.Kube.DeleteNode(ctx, step.Node, uid); err != nil {
		return err
	}
	node, err := x.Kube.Node(ctx, step.Node)
	if err == nil && node != nil && node.UID == uid {
		return notYet(node.Termination())
	}
	return err
}
