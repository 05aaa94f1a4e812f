package loop

import (
	"context"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/observe"
	"github.com/quorate/quorate/reconciler/internal/subnet"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// writeSubnets starts on the batch.
func (r *run) writeSubnets(ctx context.Context, obs *observe.Observation, steps []world.Step) *flight {
	x, network := r.executor(), *r.Observer.Config.Network
	result := make(chan error, 1)
	var written []world.Step
	var unsure bool
	f := takeOff(ctx, steps, func(uncut context.Context) {
		bounded, cancel := context.WithTimeout(uncut, stepTimeout)
		defer cancel()
		var err error
		unsure, err = x.WriteSubnets(bounded, obs.Endpoints()[0], subnet.Batch{
			Network: network, Store: *obs.Subnets, Steps: steps, Now: obs.At,
			Done: func(done []world.Step) { written = append(written, done...) },
		})
		result <- err
	})
	f.settle = func() (bool, error) {
		err := r.tracker.await(&attempt{step: steps[0], wait: wait{since: f.began}}, result)
		r.tracker.wrote(written, slices.Clone(steps[len(written):]), unsure, err)
		return len(written) > 0, nil
	}
	return f
}
