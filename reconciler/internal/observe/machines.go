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
	"github.com/quorate/quorate/reconciler/internal/reach"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// machineTimeout bounds a listing of the Nodes, and a reading of a BMC.
	machineTimeout = 30 * time.Second
	// A command waits for the first answers for commandPatience. A watcher looks again instead.
	commandPatience = 10 * time.Second
	watchPatience   = 2 * time.Second
	maxConnections  = 256
	// maxReadings spares the BMCs in a wide outage, in which no remediation starts anyway.
	maxReadings = 32
)

// Meters keep a slow API server, BMC or port from holding up more than one observation. They serve one at a time.
type Meters struct {
	life  context.Context
	nodes errands[listedNodes]
	ports gauges[map[string]world.PortAnswer]
	power gauges[world.PowerReading]
	unfit gauges[map[string]string]

	subnets apiSubnets
	// metered is true after the first observation, which for some commands is the only one.
	metered bool
}

// logoutPatience outlasts what a reading of a BMC takes to log out once it is cut short.
const logoutPatience = time.Second

// Wait is for after the end of their life. A BMC has few sessions, and one that a command leaves open lasts long.
func (m *Meters) Wait() {
	ended := make(chan struct{})
	go func() {
		m.power.working.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(logoutPatience):
	}
}

type listedNodes struct {
	nodes []world.KubeNode
	err   error
}

// NewMeters returns ones whose work ends with life.
func NewMeters(life context.Context) *Meters {
	m := &Meters{life: life}
	m.nodes.failed = func(l listedNodes) bool { return l.err != nil }
	m.subnets.reads.failed = func(s world.SubnetStore) bool { return s.Unknown != "" }
	return m
}

func (o Observer) patience() time.Duration {
	if o.Recent != nil {
		return watchPatience
	}
	return commandPatience
}

// judgeMachines returns nil if the files have no remediation.
func (o Observer) judgeMachines(ctx context.Context) *world.Machines {
	if o.Config.Remediation == nil {
		return nil
	}
	machines := &world.Machines{}
	// There may be a password file for each of thousands of nodes, on a mount that hangs.
	machines.Unfit, _ = o.Meters.unfit.read(ctx, o.Meters.life, fmt.Sprintf("%p", o.Config), time.Now().Add(-o.Config.Policy.Interval), o.patience(),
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
	o.Meters.nodes.patience = o.patience()
	listed := o.Meters.nodes.run(ctx, o.Meters.life, fmt.Sprint(*o.Config.Kubernetes), func(ctx context.Context) (l listedNodes) {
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
	answers, _ := o.Meters.ports.read(ctx, o.Meters.life, fmt.Sprintf("%p", cfg), time.Now().Add(-every), max(o.patience(), hostPatience), func(ctx context.Context) map[string]world.PortAnswer {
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
	o.Meters.metered = true
	o.Meters.nodes.tidy()
	o.Meters.ports.tidy()
	o.Meters.power.tidy()
	o.Meters.unfit.tidy()
}

// readBMC takes a new reading for each phase, since one from before says nothing of it.
func (o Observer) readBMC(ctx context.Context, bmc schema.BMC, record world.Remediation) world.PowerReading {
	patience := o.patience()
	if record.Phase.UnderWay() && o.Meters.metered {
		patience = glance
	}
	fresh := time.Now().Add(-world.Pace(o.Config.Remediation.PhaseTimeout))
	if record.Since.After(fresh) && record.Since.Before(time.Now()) {
		fresh = record.Since
	}
	// OwesPower changes with the power, so a reading from before that is not shown.
	result, ok := o.Meters.power.read(ctx, o.Meters.life, fmt.Sprint(bmc, record.OwesPower), fresh, patience, func(ctx context.Context) world.PowerReading {
		ctx, cancel := context.WithTimeout(ctx, machineTimeout)
		defer cancel()
		result := world.PowerReading{At: time.Now().UTC()}
		state, err := power.Read(ctx, bmc)
		if result.Power = state; err != nil {
			result.Power, result.Unknown = "", err.Error()
		}
		return result
	})
	if !ok {
		result.Unknown = "its BMC has not answered"
	}
	return result
}

// findOwn names the nodes whose power must never be cut, since nobody would be left to restore it.
func (o Observer) findOwn(obs *world.Observed) {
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
