package subnet

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	groupVersion = "network.openshift.io/v1"
	// legacyVersion is what early 3.x releases stored.
	legacyVersion = "v1"
	// nodeUID is the annotation that ties a record to one Node object. OpenShift deletes a record
	// whose annotation is stale, and adds the annotation to a record that lacks it.
	nodeUID = "pod.network.openshift.io/node-uid"
)

var errEncrypted = errors.New("the value is encrypted at rest")

// openShift is the HostSubnet format. OpenShift 4 stores JSON. protobuf is true for OpenShift 3, where each value may be protobuf or JSON.
type openShift struct{ protobuf bool }

// hostSubnet is the fields of a HostSubnet that Quorate reads.
type hostSubnet struct {
	apiVersion, kind, name, host, hostIP, subnet string
}

// newHostSubnet has the fields in which a new HostSubnet differs from the one that it is made from.
type newHostSubnet struct {
	node, hostIP, subnet string
	// uid is always fresh: peers ignore a changed subnet under a UID that they know.
	uid     string
	created time.Time
}

// clusterNetwork is the fields of a ClusterNetwork that Quorate reads.
type clusterNetwork struct {
	APIVersion       string                `json:"apiVersion"`
	Network          string                `json:"network"`
	HostSubnetLength uint32                `json:"hostsubnetlength"`
	ServiceNetwork   string                `json:"serviceNetwork"`
	ClusterNetworks  []clusterNetworkEntry `json:"clusterNetworks"`
}

type clusterNetworkEntry struct {
	CIDR             string `json:"CIDR"`
	HostSubnetLength uint32 `json:"hostSubnetLength"`
}

func (openShift) name(node string, _ []netip.Prefix) string { return node }

// readable fails for a value that is encrypted, or has an encoding that this store's API server does not write.
func (o openShift) readable(value []byte) error {
	switch {
	case bytes.HasPrefix(value, []byte("k8s:enc:")):
		return errEncrypted
	case isProtobuf(value) && !o.protobuf:
		return errors.New("the value is protobuf, and this store holds JSON")
	default:
		return nil
	}
}

// subnetField finds the subnet in a value that is too damaged to parse, in either encoding.
var subnetField = regexp.MustCompile(`"(?:subnet"\s*:\s*"|[\x09-\x12])(\d+\.\d+\.\d+\.\d+/\d\d?)`)

func (o openShift) decode(name string, record *world.SubnetRecord) {
	record.Node = name
	h, err := readHostSubnet(record.Value)
	if err != nil {
		if match := subnetField.FindSubmatch(record.Value); match != nil {
			h.subnet = string(match[1])
		}
	}
	cidr, subnetErr := parseSubnet(h.subnet, true)
	if cidr.IsValid() {
		record.CIDRs = []netip.Prefix{cidr}
	}
	address, addressErr := parseAddress(h.hostIP, true)
	if addressErr == nil {
		record.Addresses = []netip.Addr{address}
	}
	err = cmp.Or(o.readable(record.Value), err, h.check(name), about("subnet", subnetErr), about("hostIP", addressErr))
	if err != nil {
		record.Malformed, record.Encrypted = err.Error(), errors.Is(err, errEncrypted)
	}
}

// about puts a subject before the error's message. It returns nil if there is no error.
func about(subject string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %w", subject, err)
}

func readHostSubnet(value []byte) (hostSubnet, error) {
	if isProtobuf(value) {
		return readProtoHostSubnet(value)
	}
	return readJSONHostSubnet(value)
}

func (h hostSubnet) check(name string) error {
	switch {
	case h.kind != "" && h.kind != "HostSubnet":
		return fmt.Errorf("its kind is %.60q", h.kind)
	case h.apiVersion != "" && h.apiVersion != groupVersion && h.apiVersion != legacyVersion:
		return fmt.Errorf("its apiVersion is %.60q", h.apiVersion)
	case h.name != "" && h.name != name:
		return fmt.Errorf("metadata.name %.60q differs from the key", h.name)
	case h.host == "" || h.host != name:
		return fmt.Errorf("host %.60q differs from the key", h.host)
	default:
		return nil
	}
}

func readClusterNetwork(value []byte) (config clusterNetwork, err error) {
	if isProtobuf(value) {
		return readProtoClusterNetwork(value)
	}
	err = decodeJSON(value, &config)
	return config, err
}

func (o openShift) decodeConfig(value []byte) (*world.StoredNetwork, error) {
	config, err := readClusterNetwork(value)
	if err := cmp.Or(o.readable(value), err); err != nil {
		return nil, err
	}
	entries := config.ClusterNetworks
	if len(entries) == 0 {
		entries = []clusterNetworkEntry{{CIDR: config.Network, HostSubnetLength: config.HostSubnetLength}}
	}
	ranges := make([]world.StoredRange, len(entries))
	for i, entry := range entries {
		cidr, err := parseSubnet(entry.CIDR, true)
		if !cidr.IsValid() {
			return nil, about("the network", err)
		}
		if ranges[i], err = storedRange(cidr, 32-int(entry.HostSubnetLength)); err != nil {
			return nil, err
		}
	}
	stored := &world.StoredNetwork{Ranges: ranges}
	// A configuration without a service network leaves the prefix invalid.
	stored.Services, _ = netip.ParsePrefix(config.ServiceNetwork)
	if o.protobuf {
		stored.Value = value
	}
	return stored, nil
}

// dialect is one of the ways in which 3.x releases store an object.
type dialect struct{ json, legacy bool }

// blank uses the encoding of most of the valid records. If there are none, it uses that of the network configuration.
func (o openShift) blank(store world.SubnetStore) []byte {
	if !o.protobuf {
		return blankJSON(groupVersion)
	}
	var best dialect
	if c := store.Config; c != nil {
		if config, err := readClusterNetwork(c.Value); err == nil {
			best = dialect{json: !isProtobuf(c.Value), legacy: config.APIVersion == legacyVersion}
		}
	}
	votes := map[dialect]int{}
	for _, record := range store.Records {
		h, err := readHostSubnet(record.Value)
		if err != nil || record.Malformed != "" {
			continue
		}
		d := dialect{json: !isProtobuf(record.Value), legacy: h.apiVersion == legacyVersion}
		if votes[d]++; votes[d] > votes[best] {
			best = d
		}
	}
	version := groupVersion
	if best.legacy {
		version = legacyVersion
	}
	if best.json {
		return blankJSON(version)
	}
	return blankProto(version)
}

// create keeps the encoding of base, since unknown fields cannot be translated.
// The exception is a 3.x record that is carried over to the 4.x store.
func (o openShift) create(base []byte, node string, change *world.SubnetChange, now time.Time) ([]byte, error) {
	if len(change.CIDRs) != 1 || !change.CIDRs[0].Addr().Is4() || !change.Address.Is4() {
		return nil, errors.New("a HostSubnet holds one IPv4 subnet and an IPv4 address")
	}
	n := newHostSubnet{node: node, hostIP: change.Address.String(), subnet: change.CIDRs[0].String(), uid: uuid.NewString(), created: now}
	if isProtobuf(base) && o.protobuf {
		return createProto(base, n)
	}
	if isProtobuf(base) {
		var err error
		if base, err = protoToJSON(base); err != nil {
			return nil, err
		}
	}
	return createJSON(base, n, o.protobuf)
}

func (openShift) readdress(value []byte, address netip.Addr) ([]byte, error) {
	switch {
	case !address.Is4():
		return nil, errors.New("a HostSubnet holds an IPv4 address")
	case isProtobuf(value):
		return readdressProto(value, address.String())
	default:
		return readdressJSON(value, address.String())
	}
}
