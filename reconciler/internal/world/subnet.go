package world

import (
	"net/netip"
	"time"

	"github.com/quorate/quorate/schema"
)

// Subnet warnings that compare the store with memory.
const (
	SubnetChanged      Code = "subnet-changed"
	SubnetStoreChanged Code = "subnet-store-changed"
)

// Warnings of flannel's records that no flanneld uses, and of a flanneld that has missed a recovery.
const (
	// SubnetUnclaimed blocks no step, since only flanneld can mend it. It does make the cluster degraded, since the node is cut off.
	SubnetUnclaimed     Code = "subnet-unclaimed"
	NetworkUnconfigured Code = "network-unconfigured"
	FlanneldRestart     Code = "flanneld-restart"
)

// MoveFlannelToV3 is the remedy for a flannel that keeps its keys in etcd's v2 store.
const MoveFlannelToV3 = "To have Quorate manage flannel's subnets, upgrade to flanneld v0.18 or later, as docs/guides/flannel.md describes."

// Problems of the stores that are reached through the API server.
const (
	SubnetImmutable   Code = "subnet-immutable"
	SubnetTerminating Code = "subnet-terminating"
	NodeUnregistered  Code = "node-unregistered"
	NodeUndeclared    Code = "node-undeclared"
)

// SubnetsThroughAPI reports whether the files' subnet store is reached through the API server.
func SubnetsThroughAPI(cfg *schema.Config) bool {
	return cfg.Network != nil && cfg.Kubernetes != nil && cfg.Network.Store != schema.StoreFlannel
}

// StoreName names a subnet store in a message.
func StoreName(store schema.Store, keyPrefix string) string {
	if keyPrefix == "" {
		return "the " + string(store) + " store"
	}
	return "the " + string(store) + " store under " + keyPrefix
}

// SubnetStore is the subnet store as it was at one revision.
type SubnetStore struct {
	// API is true if it is reached through the API server.
	API bool `json:"api,omitempty"`
	// Unknown is why the store could not be read. If it is set, nothing below is.
	Unknown  string `json:"unknown,omitempty"`
	Revision int64  `json:"revision,omitempty"`
	// Config is nil when the store holds no network configuration.
	Config *StoredNetwork `json:"config,omitempty"`
	// Records are sorted by key.
	Records []SubnetRecord `json:"records,omitempty"`
	// Vacant are the Nodes without podCIDRs, in the kubernetes store. They are sorted by key too.
	Vacant []SubnetRecord `json:"vacant,omitempty"`
}

// StoredNetwork is the network configuration that the store's owner keeps in etcd.
type StoredNetwork struct {
	Key       string `json:"key"`
	Malformed string `json:"malformed,omitempty"`
	// Encrypted marks a malformed configuration that the API server encrypted at rest.
	Encrypted bool          `json:"encrypted,omitempty"`
	Ranges    []StoredRange `json:"ranges,omitempty"`
	// Services is OpenShift's service network, if the configuration has one.
	Services netip.Prefix `json:"services,omitzero"`
	// Value shows how the owner encodes its objects while there is no record to tell.
	// It is kept for openshift3 alone: flannel's can hold a pre-shared key.
	Value []byte `json:"value,omitempty"`
}

// StoredRange is one range of a StoredNetwork.
type StoredRange struct {
	CIDR       netip.Prefix `json:"cidr"`
	NodePrefix int          `json:"nodePrefix"`
	// Min and Max are the addresses of the first and last usable subnet, where the store limits them.
	Min netip.Addr `json:"min,omitzero"`
	Max netip.Addr `json:"max,omitzero"`
}

// SubnetRecord is one key of the store.
type SubnetRecord struct {
	Key         string `json:"key"`
	ModRevision int64  `json:"modRevision"`
	// CreateRevision tells a record that was edited from a new record with the same key. The API server does not give it, so there it is
	// ModRevision, and UID does that job.
	CreateRevision int64 `json:"createRevision,omitempty"`
	// UID, Finalizers and Terminating are known only through the API server, which alone heeds them.
	UID         string   `json:"uid,omitempty"`
	Finalizers  []string `json:"finalizers,omitempty"`
	Terminating bool     `json:"terminating,omitempty"`
	// Node is empty in stores that know a node only by its address.
	Node      string       `json:"node,omitempty"`
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// CIDRs has at most one subnet per address family, IPv4 first. It is filled
	// in as far as possible for a malformed record too, so that they stay reserved.
	CIDRs     []netip.Prefix `json:"cidrs,omitempty"`
	Malformed string         `json:"malformed,omitempty"`
	// Encrypted marks a malformed record that the API server encrypted at rest.
	Encrypted bool `json:"encrypted,omitempty"`
	// Unclaimed marks a flannel record that has neither of the things that a flanneld gives it: a lease and a backend.
	Unclaimed bool   `json:"unclaimed,omitempty"`
	Value     []byte `json:"value,omitempty"`
	// Lasting is Value without the fields that go stale, in stores that have such
	// fields. It is remembered in place of Value.
	Lasting []byte `json:"lasting,omitempty"`
}

// Resolution is what a node's host name resolved to.
type Resolution struct {
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Unknown   string       `json:"unknown,omitempty"`
}

// SubnetMemory is what must outlive a subnet's record.
type SubnetMemory struct {
	// Held maps a node's name to its last valid record.
	Held map[string]HeldSubnet `json:"held,omitempty"`
	// Freed lists the subnets that were given up, or are about to be, and have not been reused.
	Freed map[netip.Prefix]FreedSubnet `json:"freed,omitempty"`
	// Recovered is the last revision that was seen before a recovery. It is kept until the API server has shown which of the records up to that
	// revision the recovery has brought back.
	Recovered int64 `json:"recovered,omitempty"`
}

// HeldSubnet is a node's last valid record.
type HeldSubnet struct {
	Store          schema.Store   `json:"store"`
	KeyPrefix      string         `json:"keyPrefix"`
	Key            string         `json:"key"`
	CreateRevision int64          `json:"createRevision,omitempty"`
	UID            string         `json:"uid,omitempty"`
	Addresses      []netip.Addr   `json:"addresses"`
	CIDRs          []netip.Prefix `json:"cidrs"`
	Value          []byte         `json:"value"`
}

// FreedSubnet says who last had a subnet, and until when.
type FreedSubnet struct {
	Node string    `json:"node"`
	At   time.Time `json:"at"`
}

// SubnetChange is the exact write of one subnet step.
type SubnetChange struct {
	// Old is the record to change or delete, and nil when there is none.
	Old *SubnetRecord
	// Address and CIDRs are what the node's record says afterwards. Without CIDRs, it is deleted.
	Address netip.Addr
	CIDRs   []netip.Prefix
	// Template is the last value of a lost record, whose other fields return with it.
	Template []byte
}

// SubnetUse counts subnets for status.
type SubnetUse struct {
	// Wanted is how many nodes should have a record, and Present how many of them have a valid one.
	Wanted, Present int
	// Used and Capacity count the subnets of the scarcest address family. Capacity is capped at MaxInt64.
	Used, Capacity int64
}
