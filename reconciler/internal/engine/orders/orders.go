// Package orders leaves a person's orders, such as a pause, where every watcher finds them, and reads the watchers'
// answers. It takes no lock, so an order never waits for a step.
package orders

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/execute"
	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const sendTimeout = 10 * time.Second

// Sender sends orders to the cluster as one observation and its plan show it.
type Sender struct {
	Observer    observe.Observer
	Observation *observe.Observation
	Result      draft.Result
}

// Receipt says which places have taken an order.
type Receipt struct {
	// Folder and Etcd are why the state folder or etcd lacks the order, or nil.
	Folder, Etcd error
	// Nodes are those whose hosts have the order, and Missed says why the other hosts lack it.
	Nodes  []string
	Missed []world.Problem
}

// Send writes the orders to the state folder, to etcd and to the members' hosts. It fails only if no place takes them.
func (s Sender) Send(ctx context.Context, control world.Control) (Receipt, error) {
	r := Receipt{Folder: memory.Folder(s.Observer.StateDir).MergeControl(ctx, control)}
	if r.Folder != nil && !errors.As(r.Folder, new(*memory.WriteError)) {
		return r, r.Folder
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	var writing sync.WaitGroup
	writing.Go(func() { r.Etcd = s.Post(ctx, control) })
	results := make([]error, len(s.Result.NodeHosts))
	for i, home := range s.Result.NodeHosts {
		writing.Go(func() {
			results[i] = execute.Executor{Hosts: s.Observer.Hosts}.Hold(ctx, home.HostSpec, s.Observation.Hosts[home.HostSpec.Key()], control)
		})
	}
	writing.Wait()
	for i, home := range s.Result.NodeHosts {
		if results[i] == nil {
			r.Nodes = append(r.Nodes, home.Node)
			continue
		}
		r.Missed = append(r.Missed, world.Problem{
			Code: world.HoldNotLeft, Node: home.Node, Message: "the order for the watchers could not be left on the node's host: " + results[i].Error(),
			Remedy: "If the order reached etcd or another host, you need to do nothing. Otherwise, run the same command on each management host.",
		})
	}
	if r.Etcd != nil && len(r.Nodes) == 0 {
		return r, r.Folder
	}
	return r, nil
}

// Post writes the orders to etcd alone.
func (s Sender) Post(ctx context.Context, control world.Control) error {
	switch {
	case s.Observation.Mirror == nil:
		return errors.New("no member serves")
	case s.Result.InDoubt:
		return errors.New("the cluster that answers may not be the cluster that Quorate remembers")
	case !s.Result.Writable:
		return errors.New("etcd refuses writes")
	}
	if err := s.Observer.Etcd.With(s.Observation.Endpoints()[0], func(e etcd.Endpoint) error { return memory.MergeControl(ctx, e.KV, control) }); err != nil {
		return errors.New(etcd.Explain(err))
	}
	return nil
}

// PauseHere records a pause or a resume in the state folder alone, and returns it as recorded. It needs neither credentials nor a network.
func PauseHere(ctx context.Context, folder memory.Folder, cluster string, hold world.Hold) (world.Hold, error) {
	control, err := folder.LoadControl(cluster)
	if err != nil {
		return hold, err
	}
	hold.At = world.Later(control.Pause.At, hold.At)
	control.Pause = hold
	return hold, folder.MergeControl(ctx, control)
}

// Pause sends a pause or a resume, dated later than any other that was observed, and returns it as recorded.
func (s Sender) Pause(ctx context.Context, hold world.Hold) (world.Hold, Receipt, error) {
	control := s.Observation.Control
	if known := control.Pause; known.On != hold.On || !known.At.Equal(hold.At) {
		hold.At = world.Later(known.At, hold.At)
	}
	control.Pause = hold
	receipt, err := s.Send(ctx, control)
	return hold, receipt, err
}

// Accept makes the commit the anchor, from which every later commit must descend. unposted is why etcd does not know that yet.
func (s Sender) Accept(ctx context.Context, commit string) (unposted, err error) {
	return s.sendAnchor(ctx, world.Anchor{Commit: commit, At: world.Later(s.Observation.Control.Applied.At, time.Now())})
}

// AppliedByHand notes that a person has applied the files with that digest, so that they can be applied again.
// folder is set if the person chose to undo the anchor's commit. That choice then covers later edits in the folder too.
func (s Sender) AppliedByHand(ctx context.Context, digest, folder string) error {
	anchor := s.Observation.Control.Applied
	// The time moves by the least amount, so that a watcher's next anchor always counts as later.
	anchor.ByHand, anchor.At, anchor.Folder = digest, world.Later(anchor.At, time.Time{}), cmp.Or(folder, anchor.Folder)
	_, err := s.sendAnchor(ctx, anchor)
	return err
}

// sendAnchor leaves the hosts out, because the active watcher copies the anchor there.
func (s Sender) sendAnchor(ctx context.Context, anchor world.Anchor) (unposted, err error) {
	control := s.Observation.Control
	control.Applied, s.Result.NodeHosts = anchor, nil
	receipt, err := s.Send(ctx, control)
	return receipt.Etcd, err
}

// FolderHere names a folder of this management host in the form that world.Anchor has.
func FolderHere(dir string) string {
	name, _ := os.Hostname()
	return name + ":" + dir
}
