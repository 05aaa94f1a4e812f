package observe

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	vitalsTimeout = 2 * time.Second
	// glanceFor is the longest time between the two readings of a Glance.
	glanceFor = 500 * time.Millisecond
)

// Answered returns one answer for each member of the cluster that said who it is, whether it serves or not.
func (o *Observation) Answered(cluster world.ClusterID) []world.ClientAnswer {
	seen := map[world.MemberID]bool{}
	return world.Filter(o.Clients, func(a world.ClientAnswer) bool {
		if a.Member == 0 || a.Cluster != cluster || seen[a.Member] {
			return false
		}
		seen[a.Member] = true
		return true
	})
}

// ReadVitals reads the metrics and the clock of each member. For a member that serves no metrics, it has only the size of the database.
func ReadVitals(ctx context.Context, client *etcd.Client, members []world.ClientAnswer) world.Reading {
	return askEach(members, func(a world.ClientAnswer) world.Vitals {
		var peerURL string
		for _, x := range a.Members {
			if x.ID == a.Member && len(x.PeerURLs) > 0 {
				peerURL = x.PeerURLs[0]
			}
		}
		vitals, ok := readVitals(ctx, client, a.URL, peerURL)
		if !ok {
			vitals.At = time.Now()
		}
		vitals.DBSize = cmp.Or(vitals.DBSize, a.DBSize)
		return vitals
	})
}

func askEach[V world.Vitals | world.Timing](members []world.ClientAnswer, ask func(world.ClientAnswer) V) map[world.MemberID]V {
	found := map[world.MemberID]V{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, a := range members {
		asking.Go(func() {
			value := ask(a)
			mu.Lock()
			defer mu.Unlock()
			found[a.Member] = value
		})
	}
	asking.Wait()
	return found
}

func readVitals(ctx context.Context, client *etcd.Client, clientURL, peerURL string) (vitals world.Vitals, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, vitalsTimeout)
	defer cancel()
	clock := make(chan *world.ClockOffset, 1)
	go func() { clock <- client.Clock(ctx, peerURL) }()
	vitals, err := client.Vitals(ctx, clientURL)
	if err != nil {
		vitals = world.Vitals{}
	}
	vitals.Clock = cmp.Or(<-clock, vitals.Clock)
	return vitals, err == nil
}

// Glance reads each declared member's metrics twice while an observation is being made, so that they add little to its time.
// Call the returned function with that observation's members. It returns the two readings, the earlier one first.
func (o Observer) Glance(ctx context.Context) func([]world.ClientAnswer) []world.Reading {
	ctx, cancel := context.WithCancel(ctx)
	observed := make(chan struct{})
	type look struct {
		node   schema.Node
		vitals []world.Vitals
		done   chan struct{}
	}
	var looks []*look
	for _, n := range o.Config.Nodes {
		if n.Role != schema.RoleEtcd || n.State == schema.StateAbsent || len(n.Etcd.ClientURLs) == 0 || len(n.Etcd.PeerURLs) == 0 {
			continue
		}
		l := &look{node: n, done: make(chan struct{})}
		looks = append(looks, l)
		go func() {
			defer close(l.done)
			for {
				vitals, ok := readVitals(ctx, o.Etcd, n.Etcd.ClientURLs[0], n.Etcd.PeerURLs[0])
				if !ok {
					return
				}
				if l.vitals = append(l.vitals, vitals); len(l.vitals) == 2 {
					return
				}
				select {
				case <-observed:
				case <-time.After(glanceFor):
				}
			}
		}()
	}
	return func(members []world.ClientAnswer) []world.Reading {
		defer cancel()
		close(observed)
		readings := []world.Reading{{}, {}}
		for _, l := range looks {
			for _, a := range members {
				if !slices.Contains(l.node.Etcd.ClientURLs, a.URL) {
					continue
				}
				<-l.done
				for i, vitals := range l.vitals {
					readings[i][a.Member] = vitals
				}
			}
		}
		return readings
	}
}
