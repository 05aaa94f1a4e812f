package loop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/memory"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const spreadTimeout = 10 * time.Second

// Spread is where an order to the watchers was left, besides the state folder.
type Spread struct {
	// Etcd is why it is not there, or nil.
	Etcd error
	// Nodes are those whose hosts have it, and Missed says why the others do not.
	Nodes  []string
	Missed []world.Problem
}

// spread writes the order to every place in which a watcher looks. Only the state folder must take it.
func spread(ctx context.Context, o observe.Observer, obs *observe.Observation, res planner.Result, control world.Control) (Spread, error) {
	if err := memory.Folder(o.StateDir).MergeControl(ctx, control); err != nil {
		return Spread{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, spreadTimeout)
	defer cancel()
	var s Spread
	var writing sync.WaitGroup
	writing.Go(func() { s.Etcd = postControl(ctx, o.Etcd, obs, res, control) })
	// A commit matters only to a watcher that can read etcd.
	holds := world.Control{Cluster: control.Cluster, Pause: control.Pause, Stop: control.Stop}
	results := make([]error, len(res.Homes))
	for i, home := range res.Homes {
		writing.Go(func() {
			results[i] = execute.Executor{Sites: o.Sites}.Hold(ctx, home.Site, obs.Hosts[home.Site.Key()], holds)
		})
	}
	writing.Wait()
	for i, home := range res.Homes {
		if results[i] == nil {
			s.Nodes = append(s.Nodes, home.Node)
			continue
		}
		s.Missed = append(s.Missed, world.Problem{
			Code: world.HoldNotLeft, Node: home.Node, Message: "its host was not told: " + results[i].Error(),
			Remedy: "Nothing, if etcd or another host was. Otherwise run the command on each management host too.",
		})
	}
	return s, nil
}

func postControl(ctx context.Context, client *etcd.Client, obs *observe.Observation, res planner.Result, control world.Control) error {
	switch {
	case obs.Mirror == nil:
		return errors.New("no member serves")
	case res.InDoubt:
		return errors.New("it may not be the cluster that is remembered")
	case !res.Writable:
		return errors.New("it refuses writes")
	}
	if err := client.With(obs.Endpoints()[0], func(e etcd.Endpoint) error { return memory.MergeControl(ctx, e.KV, control) }); err != nil {
		return errors.New(etcd.Explain(err))
	}
	return nil
}

// switchesHold reports whether the run must hold the watchers before it goes on, or may let them go.
func (r *run) switchesHold(obs *observe.Observation, res planner.Result) bool {
	hold := obs.Control.Stop
	switch {
	case r.Recovers:
		return !r.Converges && len(res.Steps) > 0
	case r.Converges:
		return hold.On && !slices.ContainsFunc(res.Blocked, func(p world.Problem) bool { return p.Code == world.RecoveryUnfinished })
	case r.Accepting != 0:
		// A recovery's hold keeps even apply from starting members. One that is given up leaves an ordinary hold.
		return hold.On && hold.Command == world.RecoverCommand && len(res.Steps) > 0
	}
	// Members that are down already must stay so too.
	return r.Holds && res.View.Cluster != 0 && (len(res.Steps) > 0 || len(res.Blocked) == 0)
}

func (r *run) switchHold(ctx context.Context, obs *observe.Observation, res planner.Result) error {
	r.switched = true
	control := obs.Control
	control.Stop = world.Hold{On: !r.Converges, At: world.Later(control.Stop.At, time.Now()), Command: r.Command, By: r.By}
	left, err := spread(ctx, r.Observer, obs, res, control)
	if err != nil {
		return fmt.Errorf("the watchers' hold cannot be recorded, so nothing was changed: %w", err)
	}
	if r.Holds {
		r.keeper.warnings = append(r.keeper.warnings, left.Missed...)
	}
	return nil
}
