package subnet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// requestTimeout bounds one write, for which the other lanes of an apply wait.
	requestTimeout = 10 * time.Second
	// readLasts is for how long writes may be based on one read. The API has no transaction that would notice another writer.
	readLasts = 2 * time.Second
)

// call is one write through the API server.
type call struct {
	send func(context.Context) error
	// completes is set on the last call of a step.
	completes bool
	// lingers is set on a deletion that finalizers put off, so that the subnet is not free after it.
	lingers bool
}

// WriteAPI carries out steps in order, one write at a time, and calls guard before each. It may return nil before the last step, and the
// rest is then planned again from a new read. After any error but ErrConflict, the last write may or may not have been made.
func WriteAPI(ctx context.Context, client *kube.Client, w Batch, guard func(context.Context) error) error {
	a, err := apiOf(w.Network)
	if err != nil {
		return err
	}
	prepare := a.hostSubnetCalls
	if a.kind == kube.KindNode {
		prepare = a.nodeCalls
	}
	calls, err := prepare(client, w)
	if err != nil {
		return err
	}
	began, steps := time.Now(), w.Steps
	for _, c := range calls {
		if err := c.make(ctx, guard); err != nil {
			return err
		}
		if c.lingers && !c.completes {
			return ErrConflict
		}
		if !c.completes {
			continue
		}
		if w.Done != nil {
			w.Done(steps[:1:1])
		}
		// A node that is being renumbered may have lost its old record already, and must not wait for the new one.
		if steps = steps[1:]; c.lingers || len(steps) > 0 && steps[0].Action != world.SubnetRenumber && time.Since(began) > readLasts {
			break
		}
	}
	return nil
}

func (c call) make(ctx context.Context, guard func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := guard(ctx); err != nil {
		return err
	}
	err := c.send(ctx)
	if errors.Is(err, kube.ErrChanged) {
		return ErrConflict
	}
	return err
}

func (a api) hostSubnetCalls(client *kube.Client, w Batch) ([]call, error) {
	mutations, err := a.mutations(w)
	if err != nil {
		return nil, err
	}
	calls := make([]call, len(mutations))
	for i, m := range mutations {
		calls[i].completes = m.completes
		if m.expected == 0 {
			calls[i].send = func(ctx context.Context) error { return client.CreateHostSubnet(ctx, m.value) }
			continue
		}
		old := find(w.Store.Records, m.key)
		if old == nil {
			return nil, fmt.Errorf("%q was not read", m.key)
		}
		object := kube.Object{Name: old.Node, UID: old.UID, ResourceVersion: strconv.FormatInt(m.expected, 10)}
		if m.value == nil {
			calls[i].send = func(ctx context.Context) error { return client.DeleteHostSubnet(ctx, object) }
			calls[i].lingers = len(old.Finalizers) > 0
			continue
		}
		updated, err := readHostSubnet(m.value)
		if err != nil {
			return nil, err
		}
		calls[i].send = func(ctx context.Context) error { return client.SetHostIP(ctx, object, updated.hostIP) }
	}
	return calls, nil
}

func (a api) nodeCalls(client *kube.Client, w Batch) ([]call, error) {
	calls := make([]call, len(w.Steps))
	for i, step := range w.Steps {
		node := find(w.Store.Vacant, a.prefix+step.Node)
		if node == nil || step.Subnet() == nil || len(step.Subnet().CIDRs) == 0 {
			return nil, fmt.Errorf("%s %s: only a Node without podCIDRs can be given podCIDRs", step.Action, step.Node)
		}
		var cidrs []string
		for _, cidr := range step.Subnet().CIDRs {
			cidrs = append(cidrs, cidr.String())
		}
		// Kubernetes takes the first podCIDR to be of the cluster's primary address family, which is also the first range in the files.
		if w.Network.Ranges[0].CIDR.Addr().Is6() {
			slices.Reverse(cidrs)
		}
		calls[i] = call{completes: true, send: func(ctx context.Context) error { return client.AssignPodCIDRs(ctx, node.Node, node.UID, cidrs) }}
	}
	return calls, nil
}
