package kubetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	leaseNamespace = "kube-node-lease"
	leases         = "/apis/coordination.k8s.io/v1/namespaces/" + leaseNamespace + "/leases"
	beatEvery      = 400 * time.Millisecond
)

// Kubelet does what a kubelet does to its Node and Lease. Its methods may be called from any goroutine.
type Kubelet struct {
	server *Server
	tb     testing.TB
	name   string
	labels map[string]string
	sick   atomic.Bool

	mu sync.Mutex
	// life ends with the test, after which nothing starts.
	life context.Context
	// stop is nil unless it runs.
	stop func()
}

// Kubelet returns one that is not running yet, and that stops with the test. It registers its Node with those labels.
func (s *Server) Kubelet(tb testing.TB, name string, labels map[string]string) *Kubelet {
	k := &Kubelet{server: s, tb: tb, name: name, labels: labels, life: tb.Context()}
	tb.Cleanup(k.Stop)
	return k
}

// Start returns at once, and does nothing if it runs already. Like a real kubelet, it
// registers only now: a Node that is deleted later, or is still terminating, does not come back.
func (k *Kubelet) Start() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stop != nil || k.life.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(k.life)
	done := make(chan struct{})
	k.stop = func() { cancel(); <-done }
	go func() {
		defer close(done)
		k.run(ctx)
	}()
}

// Stop returns once it sends nothing more.
func (k *Kubelet) Stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stop != nil {
		k.stop()
		k.stop = nil
	}
}

// SetReady chooses whether it reports Ready as True, which it does at first, or as False.
func (k *Kubelet) SetReady(ready bool) { k.sick.Store(!ready) }

// AwaitReady returns the Node once it is Ready.
func (k *Kubelet) AwaitReady(tb testing.TB) (node *Object) {
	tb.Helper()
	k.server.await(tb, k.name+" to be Ready", func() bool {
		node = k.server.Get(tb, Nodes, k.name)
		return node.Ready().Status == "True"
	})
	return node
}

// progress is how far one run of a Kubelet has come.
type progress struct{ registered, reported bool }

func (k *Kubelet) run(ctx context.Context) {
	ticker := time.NewTicker(beatEvery)
	defer ticker.Stop()
	var p progress
	for {
		// A request is not cut short, since it could then take effect after Stop.
		beat, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		if err := k.beat(beat, &p); err != nil && !errors.Is(err, errNotFound) {
			k.tb.Logf("the kubelet of %s: %v", k.name, err)
		}
		cancel()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (k *Kubelet) beat(ctx context.Context, p *progress) error {
	if !p.registered {
		labels, _ := json.Marshal(k.labels)
		err := k.server.do(ctx, http.MethodPost, string(Nodes), fmt.Sprintf(`{"metadata": {"name": %q, "labels": %s}}`, k.name, labels), nil)
		if err != nil && !errors.Is(err, errConflict) {
			return err
		}
		p.registered = true
	}
	var node Object
	if err := k.server.do(ctx, http.MethodGet, string(Nodes)+"/"+k.name, "", &node); err != nil {
		return err
	}
	status, reason := "True", "KubeletReady"
	if k.sick.Load() {
		status, reason = "False", "KubeletNotReady"
	}
	// An unchanged status is not posted again: the Lease alone shows that the kubelet lives.
	if !p.reported || node.Ready().Status != status {
		if err := k.report(ctx, node.Ready(), status, reason); err != nil {
			return err
		}
		p.reported = true
	}
	return k.renew(ctx, node.Metadata.UID)
}

func (k *Kubelet) report(ctx context.Context, last Condition, status, reason string) error {
	// The API keeps whole seconds, and no real machine boots within one.
	heartbeat := time.Now()
	if next := last.LastHeartbeatTime.Add(time.Second); heartbeat.Before(next) {
		heartbeat = next
	}
	transition := heartbeat
	if last.Status == status {
		transition = last.LastTransitionTime
	}
	return k.server.do(ctx, http.MethodPatch, string(Nodes)+"/"+k.name+"/status", fmt.Sprintf(
		`{"status": {"conditions": [{"type": "Ready", "status": %q, "reason": %q, "lastHeartbeatTime": %q, "lastTransitionTime": %q}]}}`,
		status, reason, heartbeat.UTC().Format(time.RFC3339), transition.UTC().Format(time.RFC3339)), nil)
}

func (k *Kubelet) renew(ctx context.Context, uid string) error {
	lease := fmt.Sprintf(`{"metadata": {"name": %[1]q, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": %[1]q, "uid": %[2]q}]},
 "spec": {"holderIdentity": %[1]q, "leaseDurationSeconds": 40, "renewTime": %[3]q}}`,
		k.name, uid, time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"))
	err := k.server.do(ctx, http.MethodPatch, leases+"/"+k.name, lease, nil)
	if errors.Is(err, errNotFound) {
		err = k.server.do(ctx, http.MethodPost, leases, lease, nil)
	}
	return err
}
