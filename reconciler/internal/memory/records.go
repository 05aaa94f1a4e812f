package memory

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// The keys in etcd. The marker's formatVersion is that of them all.
const (
	prefix    = "/quorate/"
	prefixEnd = "/quorate0"
	// Prefix begins every key of Quorate's.
	Prefix = prefix
	// MarkerKey holds the cluster's identity.
	MarkerKey     = prefix + "cluster"
	generationKey = prefix + "generation"
	membersKey    = prefix + "members"
	operationKey  = prefix + "operation"
	recoveredKey  = prefix + "recovered"
	hostPrefix    = prefix + "hosts/"
	subnetPrefix  = prefix + "subnets/"
	freedPrefix   = prefix + "freed/"
	machinePrefix = prefix + "machines/"
	lockKey       = prefix + "lock"
	// NoKey is never stored, so deleting it is a raft entry that changes nothing.
	NoKey = prefix + "none"
)

// isRecord leaves out the generation, the lock, the watchers' keys, and whatever a later release keeps beside them.
func isRecord(key string) bool {
	return key == MarkerKey || key == membersKey || key == operationKey || key == recoveredKey ||
		strings.HasPrefix(key, hostPrefix) || strings.HasPrefix(key, subnetPrefix) || strings.HasPrefix(key, freedPrefix) || strings.HasPrefix(key, machinePrefix)
}

type storedMarker struct {
	versioned
	world.Identity
}

// Marker decodes the value of MarkerKey. It is nil for one that is damaged, which the next apply writes again.
func Marker(value []byte) *world.Identity {
	var stored storedMarker
	if json.Unmarshal(value, &stored) != nil || stored.UID == "" {
		return nil
	}
	return &stored.Identity
}

// Records is the mirrored part of a memory, by key.
type Records map[string][]byte

// Equal reports whether both hold the same.
func (r Records) Equal(other Records) bool { return maps.EqualFunc(r, other, bytes.Equal) }

type record interface {
	storedMarker | []world.Member | world.Operation | world.SiteRecord | world.HeldSubnet | world.FreedSubnet | int64 | world.Remediation
}

func put[T record](r Records, key string, value T) {
	// These types hold nothing that JSON cannot encode.
	r[key], _ = json.Marshal(value)
}

// RecordsOf encodes a memory.
func RecordsOf(memory world.Memory) Records {
	r := make(Records, len(memory.Subnets.Held)+len(memory.Sites))
	if memory.Cluster != nil {
		put(r, MarkerKey, storedMarker{versioned{formatVersion}, *memory.Cluster})
	}
	if len(memory.Roster) > 0 {
		put(r, membersKey, memory.Roster)
	}
	if memory.Operation != nil {
		put(r, operationKey, *memory.Operation)
	}
	if memory.Subnets.Recovered != 0 {
		put(r, recoveredKey, memory.Subnets.Recovered)
	}
	for key, site := range memory.Sites {
		put(r, hostPrefix+string(key), site)
	}
	for node, held := range memory.Subnets.Held {
		put(r, subnetPrefix+node, held)
	}
	for cidr, freed := range memory.Subnets.Freed {
		put(r, freedPrefix+cidr.String(), freed)
	}
	for node, remediation := range memory.Machines {
		put(r, machinePrefix+node, remediation)
	}
	return r
}

func (r Records) memory() (world.Memory, error) {
	memory := world.Memory{Cluster: Marker(r[MarkerKey])}
	for key, value := range r {
		if err := decode(&memory, key, value); err != nil {
			return world.Memory{}, fmt.Errorf("the key %q in etcd is damaged: %w. Run from the state folder that has this cluster's memory, or give the record up with `etcdctl del %s`",
				key, err, world.ShellWord(key))
		}
	}
	return memory, nil
}

func decode(memory *world.Memory, key string, value []byte) error {
	if site, ok := strings.CutPrefix(key, hostPrefix); ok {
		return decodeInto(&memory.Sites, world.SiteKey(site), value)
	}
	if node, ok := strings.CutPrefix(key, subnetPrefix); ok {
		return decodeInto(&memory.Subnets.Held, node, value)
	}
	if node, ok := strings.CutPrefix(key, machinePrefix); ok {
		return decodeInto(&memory.Machines, node, value)
	}
	if text, ok := strings.CutPrefix(key, freedPrefix); ok {
		cidr, err := netip.ParsePrefix(text)
		if err != nil {
			return err
		}
		return decodeInto(&memory.Subnets.Freed, cidr, value)
	}
	switch key {
	case membersKey:
		return json.Unmarshal(value, &memory.Roster)
	case recoveredKey:
		return json.Unmarshal(value, &memory.Subnets.Recovered)
	case operationKey:
		return json.Unmarshal(value, &memory.Operation)
	}
	return nil
}

func decodeInto[K comparable, V record](into *map[K]V, key K, value []byte) error {
	var v V
	if err := json.Unmarshal(value, &v); err != nil {
		return err
	}
	if *into == nil {
		*into = map[K]V{}
	}
	(*into)[key] = v
	return nil
}
