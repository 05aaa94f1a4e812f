package observe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/power"
	"github.com/quorate/quorate/reconciler/internal/power/reach"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// machineTimeout bounds a listing of the Nodes, and a reading of a BMC.
	machineTimeout = 30 * time.Second
	// A command may observe only once, so it waits longer for a first answer than a watcher, which observes again soon.
	commandPatience = 10 * time.Second
	watchPatience   = 2 * time.Second
	maxConnections  = 256
	// maxReadings spares the BMCs in a wide outage, in which no remediation starts anyway.
	maxReadings = 32
)

type listedNodes struct {
	nodes []world.KubeNode
	err   error
}

// patience is how long an observation waits for the first answer of an API server, a BMC or a port.
func (o Observer) patience() time.Duration {
	if o.Recent != nil {
		return watchPatience
	}
	return commandPatience
}

// readHealth reads each machine's health from its Node, or else from a port. It returns nil if the files have no remediation.
func (o Observer) readHealth(ctx context.Context) *world.Machines {
	if o.Config.Remediation == nil {
		return nil
	}
	machines := &world.Machines{}
	// There may be a password file for each of thousands of nodes, on a mount that hangs.
	machines.Unfit, _ = o.Background.unfit.read(ctx, o.Background.life, fmt.Sprintf("%p", o.Config), time.Now().Add(-o.Config.Policy.Interval), o.patience(),
		func(context.Context) map[string]string { return power.Unfit(o.Config.Nodes) })
	if o.Config.Kubernetes != nil {
		machines.Nodes, machines.NodesUnknown = o.listNodes(ctx)
	} else {
		machines.Ports = o.tryPorts(ctx)
	}
	return machines
}

func (o Observer) listNodes(ctx context.Context) (nodes map[string]world.KubeNode, unknown string) {
	client := o.Kube()
	o.Background.nodes.patience = o.patience()
	listed := o.Background.nodes.run(ctx, o.Background.life, fmt.Sprint(*o.Config.Kubernetes), func(ctx context.Context) (l listedNodes) {
		ctx, cancel := context.WithTimeout(ctx, machineTimeout)
		defer cancel()
		l.nodes, l.err = client.Nodes(ctx)
		return l
	}, func(time.Duration) listedNodes {
		return listedNodes{err: errNoNodes}
	})
	if listed.err != nil {
		return nil, listed.err.Error()
	}
	declared := make(map[string]bool, len(o.Config.Nodes))
	for i := range o.Config.Nodes {
		declared[o.Config.Nodes[i].Name] = true
	}
	nodes = map[string]world.KubeNode{}
	for _, n := range listed.nodes {
		if declared[n.Name] {
			nodes[n.Name] = n
		}
	}
	return nodes, ""
}

var errNoNodes = errors.New("the API server has not answered in time")

func (o Observer) tryPorts(ctx context.Context) map[string]world.PortAnswer {
	cfg := o.Config
	every := min(cfg.Remediation.UnhealthyFor/10, world.Pace(cfg.Remediation.PhaseTimeout))
	// New files may have other addresses. The first sweep is awaited for longer than a silent port takes.
	answers, _ := o.Background.ports.read(ctx, o.Background.life, fmt.Sprintf("%p", cfg), time.Now().Add(-every), max(o.patience(), hostPatience), func(ctx context.Context) map[string]world.PortAnswer {
		var mu sync.Mutex
		var trying errgroup.Group
		trying.SetLimit(maxConnections)
		answers := map[string]world.PortAnswer{}
		for i := range cfg.Nodes {
			if n := &cfg.Nodes[i]; n.State == schema.StatePresent {
				trying.Go(func() error {
					answer := reach.Port(ctx, net.JoinHostPort(n.Address, strconv.Itoa(cfg.Remediation.ProbePort)))
					mu.Lock()
					defer mu.Unlock()
					answers[n.Name] = answer
					return nil
				})
			}
		}
		_ = trying.Wait()
		return answers
	})
	return answers
}

// readPower asks the BMCs of the machines that have a remediation, or may get one.
func (o Observer) readPower(ctx context.Context, machines *world.Machines, remembered map[string]world.Remediation) {
	if machines == nil {
		return
	}
	var mu sync.Mutex
	var reading sync.WaitGroup
	machines.Power = map[string]world.PowerReading{}
	suspects := 0
	for i := range o.Config.Nodes {
		n := &o.Config.Nodes[i]
		if n.BMC == nil || n.State == schema.StateMaintenance {
			continue
		}
		record := remembered[n.Name]
		if !record.OwesPower && (record.Phase == "" || record.Phase == world.PhaseEnded) {
			node, registered := machines.Nodes[n.Name]
			if suspect := registered && node.Ready != world.ConditionTrue || machines.Ports[n.Name].Silent != ""; !suspect || suspects == maxReadings {
				continue
			}
			suspects++
		}
		reading.Go(func() {
			result := o.readBMC(ctx, *n.BMC, record)
			mu.Lock()
			defer mu.Unlock()
			machines.Power[n.Name] = result
		})
	}
	reading.Wait()
	o.Background.observedOnce = true
	o.Background.nodes.tidy()
	o.Background.ports.tidy()
	o.Background.power.tidy()
	o.Background.unfit.tidy()
}

// readBMC takes a new reading for each phase, since a reading from before the phase began says nothing about it.
func (o Observer) readBMC(ctx context.Context, bmc schema.BMC, record world.Remediation) world.PowerReading {
	patience := o.patience()
	if record.Phase.UnderWay() && o.Background.observedOnce {
		patience = shortWait
	}
	fresh := time.Now().Add(-world.Pace(o.Config.Remediation.PhaseTimeout))
	if record.Since.After(fresh) && record.Since.Before(time.Now()) {
		fresh = record.Since
	}
	// OwesPower is part of the key because it changes when the power is switched, which makes earlier readings wrong.
	result, ok := o.Background.power.read(ctx, o.Background.life, fmt.Sprint(bmc, record.OwesPower), fresh, patience, func(ctx context.Context) world.PowerReading {
		ctx, cancel := context.WithTimeout(ctx, machineTimeout)
		defer cancel()
		result := world.PowerReading{At: time.Now().UTC()}
		state, err := o.Background.bmcs.Read(ctx, bmc)
		if result.Power = state; err != nil {
			result.Power, result.Unknown = "", err.Error()
		}
		return result
	})
	if !ok {
		result.Unknown = "the BMC has not answered"
	}
	return result
}

// findOwnMachines names the nodes whose power must never be cut, since nobody would be left to restore it.
func (o Observer) findOwnMachines(obs *world.Observed) {
	if obs.Machines == nil {
		return
	}
	self := reach.FindSelf()
	for i := range o.Config.Nodes {
		if n := &o.Config.Nodes[i]; self.Is(n.Name, n.Address, obs.Resolved[n.Address].Addresses) {
			obs.Machines.Own = append(obs.Machines.Own, n.Name)
		}
	}
}
