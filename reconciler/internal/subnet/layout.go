// Package subnet reads and writes the subnet records that OpenShift SDN and
// flannel keep in etcd. It makes no choices: steps say what to write.
package subnet

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// codec is one store's format. Every write keeps the fields that it does not know.
type codec interface {
	// decode fills in what the record's Value says. name is its key without the prefix.
	decode(name string, record *world.SubnetRecord)
	decodeConfig(value []byte) ([]world.StoredRange, error)
	// name is a new record's key without the prefix.
	name(node string, cidrs []netip.Prefix) string
	// blank is the value that a record with no past starts from.
	blank(store world.SubnetStore) []byte
	// create makes a new record that has the lasting fields of base.
	create(base []byte, node string, change *world.SubnetChange, now time.Time) ([]byte, error)
	// readdress changes a record's address and nothing else.
	readdress(value []byte, address netip.Addr) ([]byte, error)
}

// layout is where a store's keys are, and how they are encoded.
type layout struct {
	codec
	// prefix ends with a slash.
	prefix    string
	configKey string
}

func layoutOf(network schema.Network) (layout, error) {
	root := network.KeyPrefix
	switch network.Store {
	case schema.StoreOpenShift4:
		root += "/network.openshift.io"
		return layout{openShift{}, root + "/hostsubnets/", root + "/clusternetworks/default"}, nil
	case schema.StoreOpenShift3:
		root += "/registry"
		return layout{openShift{protobuf: true}, root + "/sdnsubnets/", root + "/sdnnetworks/default"}, nil
	case schema.StoreFlannel:
		return layout{flannel{}, root + "/subnets/", root + "/config"}, nil
	default:
		return layout{}, fmt.Errorf("unknown subnet store %q", network.Store)
	}
}

// end is the first key after the records.
func (l layout) end() []byte {
	end := []byte(l.prefix)
	end[len(end)-1]++
	return end
}
