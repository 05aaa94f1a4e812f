package subnet

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/kube"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// api is a subnet store as the API server shows it. A HostSubnet gets the key that it has in etcd, so that
// the memory of it stays valid when `kubernetes` is added to the files or removed.
type api struct {
	layout
	kind kube.Kind
}

func apiOf(network schema.Network) (api, error) {
	if network.Store == schema.StoreKubernetes {
		return api{layout: layout{prefix: "node/"}, kind: kube.KindNode}, nil
	}
	l, err := layoutOf(network)
	// The API server answers in JSON, whichever encoding its release stores.
	return api{layout: layout{codec: openShift{}, prefix: l.prefix, configKey: "clusternetwork/default"}, kind: kube.KindHostSubnet}, err
}

// ReadAPI returns the store as the API server has it now. known are the records of
// an earlier read, which are reused if they have not changed.
func ReadAPI(ctx context.Context, client *kube.Client, network schema.Network, known []world.SubnetRecord) (world.SubnetStore, error) {
	a, err := apiOf(network)
	if err != nil {
		return world.SubnetStore{}, err
	}
	objects, version, err := client.List(ctx, a.kind)
	if err != nil {
		return world.SubnetStore{}, err
	}
	store := world.SubnetStore{API: true}
	if store.Revision, err = revisionOf(version); err != nil {
		return world.SubnetStore{}, err
	}
	slices.SortFunc(objects, func(a, b kube.Object) int { return strings.Compare(a.Name, b.Name) })
	for _, o := range objects {
		record, err := a.recordOf(o, known)
		switch {
		case err != nil:
			return world.SubnetStore{}, err
		case vacant(record):
			store.Vacant = append(store.Vacant, record)
		default:
			store.Records = append(store.Records, record)
		}
	}
	if a.kind == kube.KindHostSubnet {
		config, err := client.ClusterNetwork(ctx)
		if err != nil {
			return world.SubnetStore{}, err
		}
		if config != nil {
			store.Config = a.config(config)
		}
	}
	return store, nil
}

// revisionOf parses a resource version as etcd's revision, which it is in every release of Kubernetes.
func revisionOf(version string) (int64, error) {
	revision, err := strconv.ParseInt(version, 10, 64)
	if err != nil || revision <= 0 {
		return 0, fmt.Errorf("the API server gives the resource version %.60q, which is not an etcd revision", version)
	}
	return revision, nil
}

// vacant is true for a Node without podCIDRs.
func vacant(record world.SubnetRecord) bool { return len(record.CIDRs) == 0 && record.Malformed == "" }

func (a api) recordOf(o kube.Object, known []world.SubnetRecord) (world.SubnetRecord, error) {
	revision, err := revisionOf(o.ResourceVersion)
	if err != nil {
		return world.SubnetRecord{}, err
	}
	key := a.prefix + o.Name
	if old := find(known, key); old != nil && old.UID == o.UID && old.ModRevision == revision {
		return *old, nil
	}
	record := world.SubnetRecord{Key: key, Node: o.Name}
	if a.kind == kube.KindNode {
		decodePodCIDRs(o.PodCIDRs, &record)
	} else {
		record = a.record(key, asStored(o.JSON))
	}
	record.UID, record.ModRevision, record.CreateRevision = o.UID, revision, revision
	record.Finalizers, record.Terminating = o.Finalizers, o.Terminating
	return record, nil
}

func find(records []world.SubnetRecord, key string) *world.SubnetRecord {
	if i, found := slices.BinarySearchFunc(records, key, byKey); found {
		return &records[i]
	}
	return nil
}

// decodePodCIDRs ignores host bits, as Kubernetes does.
func decodePodCIDRs(texts []string, record *world.SubnetRecord) {
	for _, text := range texts {
		cidr, err := parseSubnet(text, !strings.Contains(text, ":"))
		if cidr.IsValid() {
			record.CIDRs = append(record.CIDRs, cidr)
		} else {
			record.Malformed = about("podCIDR", err).Error()
		}
	}
	slices.SortFunc(record.CIDRs, netip.Prefix.Compare)
}

// asStored removes the fields that the API server adds when it reads a value. A value
// that is not an object is left as it is, for decode to report.
func asStored(value []byte) []byte {
	object, err := parseObject(value)
	if err != nil {
		return value
	}
	metadata, err := object.child("metadata")
	if err != nil {
		return value
	}
	delete(metadata, "resourceVersion")
	delete(metadata, "selfLink")
	object.setChild("metadata", metadata)
	stored, err := storedJSON(object)
	if err != nil {
		return value
	}
	return stored
}
