package memory

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// The keys in etcd. The formatVersion in MarkerKey applies to all of them.
const (
	// Prefix begins every key of Quorate's.
	Prefix    = "/quorate/"
	prefixEnd = "/quorate0"
	// MarkerKey holds the cluster's identity.
	MarkerKey     = Prefix + "cluster"
	generationKey = Prefix + "generation"
	membersKey    = Prefix + "members"
	operationKey  = Prefix + "operation"
	recoveredKey  = Prefix + "recovered"
	fencedKey     = Prefix + "fenced"
	clientsKey    = Prefix + "clients"
	maintainKey   = Prefix + "maintain"
	hostPrefix    = Prefix + "hosts/"
	subnetPrefix  = Prefix + "subnets/"
	freedPrefix   = Prefix + "freed/"
	machinePrefix = Prefix + "machines/"
	lockKey       = Prefix + "lock"
	// NoKey is never stored, so deleting it is a raft entry that changes nothing.
	NoKey = Prefix + "none"
)

// isRecord reports whether the key is part of the memory. The generation, the lock,
// the watchers' keys and any key of a later release are not.
func isRecord(key string) bool {
	return key == MarkerKey || key == membersKey || key == operationKey || key == recoveredKey || key == fencedKey || key == clientsKey || key == maintainKey ||
		strings.HasPrefix(key, hostPrefix) || strings.HasPrefix(key, subnetPrefix) || strings.HasPrefix(key, freedPrefix) || strings.HasPrefix(key, machinePrefix)
}

type storedMarker struct {
	versioned.Header
	world.Identity
}

// Marker decodes the value of MarkerKey. It returns nil for a damaged value, which the next apply writes again.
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
	storedMarker | []world.Member | world.Operation | world.DataDirRecord | world.HeldSubnet | world.FreedSubnet | int64 | world.Remediation | []world.FencedMember | world.ClientMemory | world.Maintenance
}

func put[T record](r Records, key string, value T) {
	// These types hold nothing that JSON cannot encode.
	r[key], _ = json.Marshal(value)
}

// RecordsOf encodes a memory.
func RecordsOf(memory world.Memory) Records {
	r := make(Records, len(memory.Subnets.Held)+len(memory.DataDirs))
	if memory.Cluster != nil {
		put(r, MarkerKey, storedMarker{versioned.Version(formatVersion), *memory.Cluster})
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
	if len(memory.Fenced) > 0 {
		put(r, fencedKey, memory.Fenced)
	}
	if !memory.Clients.IsZero() {
		put(r, clientsKey, memory.Clients)
	}
	if memory.Maintenance != nil {
		put(r, maintainKey, *memory.Maintenance)
	}
	for key, dataDir := range memory.DataDirs {
		put(r, hostPrefix+string(key), dataDir)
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

// DamagedError means that one of Quorate's keys in etcd cannot be understood.
type DamagedError struct {
	Key string
	// Etcdctl makes the command of the remedy. A caller that knows the endpoints sets it.
	Etcdctl world.Etcdctl
	cause   error
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("the key %q in etcd is damaged: %s. Run Quorate with the state folder that has this cluster's memory, or discard what the key held with %s", e.Key, e.cause, e.Etcdctl.Command("del", e.Key))
}

func (e *DamagedError) Unwrap() error { return e.cause }

func (r Records) memory() (world.Memory, error) {
	memory := world.Memory{Cluster: Marker(r[MarkerKey])}
	for key, value := range r {
		if err := decode(&memory, key, value); err != nil {
			return world.Memory{}, &DamagedError{Key: key, cause: err}
		}
	}
	return memory, nil
}

func decode(memory *world.Memory, key string, value []byte) error {
	if dataDir, ok := strings.CutPrefix(key, hostPrefix); ok {
		return decodeInto(&memory.DataDirs, world.DataDirKey(dataDir), value)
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
	case fencedKey:
		return json.Unmarshal(value, &memory.Fenced)
	case clientsKey:
		return json.Unmarshal(value, &memory.Clients)
	case maintainKey:
		return json.Unmarshal(value, &memory.Maintenance)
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
