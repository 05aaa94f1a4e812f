package kubetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

const requestTimeout = 30 * time.Second

// Resource is the path of a kind's objects.
type Resource string

// The kinds that Quorate works on.
const (
	Nodes           Resource = "/api/v1/nodes"
	HostSubnets     Resource = "/apis/network.openshift.io/v1/hostsubnets"
	ClusterNetworks Resource = "/apis/network.openshift.io/v1/clusternetworks"
)

// Object is a Node or a HostSubnet. It shares no code with Quorate's own reading of them.
type Object struct {
	Metadata struct {
		Name, UID, ResourceVersion string
		DeletionTimestamp          time.Time
		Labels, Annotations        map[string]string
		Finalizers                 []string
	}
	Spec struct {
		PodCIDRs      []string
		Unschedulable bool
		Taints        []Taint
	}
	Status struct{ Conditions []Condition }

	Host, HostIP, Subnet   string
	EgressIPs, EgressCIDRs []string
}

// Taint is one of a Node's.
type Taint struct{ Key, Value, Effect, TimeAdded string }

// Condition is one of a Node's.
type Condition struct {
	Type, Status, Reason                  string
	LastHeartbeatTime, LastTransitionTime time.Time
}

// Ready returns a Node's Ready condition, which is zero if there is none or no Node.
func (o *Object) Ready() Condition {
	if o != nil {
		for _, c := range o.Status.Conditions {
			if c.Type == "Ready" {
				return c
			}
		}
	}
	return Condition{}
}

// HasTaint is false if there is no Node.
func (o *Object) HasTaint(key string) bool {
	return o != nil && slices.ContainsFunc(o.Spec.Taints, func(t Taint) bool { return t.Key == key })
}

// Get returns nil if the object is absent.
func (s *Server) Get(tb testing.TB, r Resource, name string) *Object {
	tb.Helper()
	var o Object
	err := s.do(context.Background(), http.MethodGet, string(r)+"/"+name, "", &o)
	if errors.Is(err, errNotFound) {
		return nil
	}
	etcdtest.Must(tb, err)
	return &o
}

// List returns all objects of a kind.
func (s *Server) List(tb testing.TB, r Resource) []Object {
	tb.Helper()
	var list struct{ Items []Object }
	// Only a list with a limit is served while the server fills its cache anew, as it does after a recovery of etcd.
	etcdtest.Must(tb, s.do(context.Background(), http.MethodGet, string(r)+"?limit=100000", "", &list))
	return list.Items
}

// Create takes an object as JSON or YAML.
func (s *Server) Create(tb testing.TB, r Resource, object string) {
	tb.Helper()
	etcdtest.Must(tb, s.do(context.Background(), http.MethodPost, string(r), object, nil))
}

// TryCreate is Create for a test that expects some requests to fail.
func (s *Server) TryCreate(tb testing.TB, r Resource, object string) error {
	return s.do(tb.Context(), http.MethodPost, string(r), object, nil)
}

// Patch applies a JSON merge patch, to a Node's status if the name ends in "/status".
func (s *Server) Patch(tb testing.TB, r Resource, name, patch string) {
	tb.Helper()
	etcdtest.Must(tb, s.do(context.Background(), http.MethodPatch, string(r)+"/"+name, patch, nil))
}

// Delete fails the test if the object is absent.
func (s *Server) Delete(tb testing.TB, r Resource, name string) {
	tb.Helper()
	etcdtest.Must(tb, s.do(context.Background(), http.MethodDelete, string(r)+"/"+name, "", nil))
}

var (
	errNotFound = errors.New("not found")
	errConflict = errors.New("conflict")
)

func (s *Server) do(ctx context.Context, method, path, body string, result any) error {
	request, err := http.NewRequestWithContext(ctx, method, s.URL+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := s.admin.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
	case response.StatusCode == http.StatusNotFound:
		err = errNotFound
	case response.StatusCode == http.StatusConflict:
		err = errConflict
	case response.StatusCode >= http.StatusMultipleChoices:
		err = errors.New(response.Status)
	case result != nil:
		err = json.Unmarshal(answer, result)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w: %s", method, path, err, answer)
	}
	return nil
}
