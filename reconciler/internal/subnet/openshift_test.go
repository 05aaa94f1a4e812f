package subnet_test

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/quorate/quorate/schema"
)

const (
	group  = "network.openshift.io/v1"
	oldUID = "00000000-0000-4000-8000-000000000001"
)

// text and number encode protobuf fields without the code under test.
func text(field uint64, parts ...string) string {
	payload := strings.Join(parts, "")
	return string(binary.AppendUvarint(binary.AppendUvarint(nil, field<<3|2), uint64(len(payload)))) + payload
}

func number(field, value uint64) string {
	return string(binary.AppendUvarint(binary.AppendUvarint(nil, field<<3), value))
}

func stored(version, kind string, fields ...string) string {
	return "k8s\x00" + text(1, text(1, version), text(2, kind)) + text(2, fields...) + text(3) + text(4)
}

func protoRecord(version, node, address, cidr string) string {
	return stored(version, "HostSubnet", text(1, text(1, node)), text(2, node), text(3, address), text(4, cidr))
}

func jsonRecord(version, node, address, cidr string) string {
	return fmt.Sprintf(`{"kind":"HostSubnet","apiVersion":%q,"metadata":{"name":%q},"host":%[2]q,"hostIP":%q,"subnet":%q}`, version, node, address, cidr)
}

// richJSON has every kind of field that Quorate must keep. A used record also
// has those that belong to one incarnation of it.
func richJSON(address, cidr, uid string, used bool) string {
	nodeUID, times, version := "", `"creationTimestamp":"2030-01-02T03:04:05Z",`, ""
	if used {
		nodeUID, version = `,"pod.network.openshift.io/node-uid":"n-1"`, `"resourceVersion":"7",`
		times = `"creationTimestamp":"2020-01-01T00:00:00Z","deletionGracePeriodSeconds":0,"deletionTimestamp":"2021-01-01T00:00:00Z",`
	}
	return `{"apiVersion":"` + group + `","egressCIDRs":["203.0.113.0/28"],"egressIPs":["203.0.113.5"],` +
		`"future":{"z":[1.50,null],"big":9007199254740993},"host":"a","hostIP":"` + address + `","kind":"HostSubnet",` +
		`"metadata":{"annotations":{"pod.network.openshift.io/fixed-vnid-host":"0"` + nodeUID + `},` + times +
		`"finalizers":["example.com/keep"],"generation":3,"labels":{"rack":"é1"},"name":"a",` + version + `"uid":"` + uid + `"},` +
		`"subnet":"` + cidr + `"}` + "\n"
}

// richProto is richJSON's counterpart, with unknown fields of each wire type.
func richProto(address, cidr, uid string, used bool) string {
	nodeUID, times := "", text(8, number(1, 1893553445), number(2, 0))
	if used {
		nodeUID = text(12, text(1, "pod.network.openshift.io/node-uid"), text(2, "n-1"))
		times = text(8, number(1, 1577836800), number(2, 0)) + text(9, number(1, 1609459200)) + number(10, 0)
	}
	metadata := text(1, text(1, "a"), text(2), text(5, uid), text(6), number(7, 3), times,
		text(11, text(1, "rack"), text(2, "é1")),
		text(12, text(1, "pod.network.openshift.io/fixed-vnid-host"), text(2, "0")), nodeUID,
		text(14, "example.com/keep"), text(15), text(40, "future"))
	const fixed32, fixed64 = "\x6d1234", "\x7112345678"
	return stored(group, "HostSubnet", metadata, text(2, "a"), text(3, address), text(4, cidr),
		text(5, "203.0.113.5"), text(5, "203.0.113.6"), text(6, "203.0.113.0/28"), number(12, 1<<60), fixed32, fixed64) + text(9, "future")
}

var anyUID = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}`)

// freshUID returns a record's UID, which must not be oldUID.
func (r *rig) freshUID(key string) string {
	r.tb.Helper()
	uid := anyUID.FindString(r.get(key))
	if uid == "" || uid == oldUID {
		r.tb.Fatalf("%s has the UID %q, want a new one", key, uid)
	}
	return uid
}

func TestHostSubnetKeepsUnknownFieldsThroughEveryWrite(t *testing.T) {
	conn := startEtcd(t)
	for _, c := range []struct {
		name  string
		store schema.Store
		value func(address, cidr, uid string, used bool) string
	}{
		{"4", schema.StoreOpenShift4, richJSON},
		{"3 in JSON", schema.StoreOpenShift3, richJSON},
		{"3 in protobuf", schema.StoreOpenShift3, richProto},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, conn, c.store)
			key := r.records + "a"
			r.put(key, c.value("192.0.2.1", "10.0.1.0/24", oldUID, true))
			r.declare("a", "192.0.2.1")
			r.expect()

			r.Nodes[0].Address = "192.0.2.100"
			r.expect("update a")
			r.expectValue(key, c.value("192.0.2.100", "10.0.1.0/24", oldUID, true))

			r.del(key)
			r.expect("restore a")
			r.expectValue(key, c.value("192.0.2.100", "10.0.1.0/24", r.freshUID(key), false))

			r.put(key, c.value("192.0.2.100", "10.0.1.0/24", oldUID, true))
			r.Nodes[0].Subnets = prefixes("10.0.200.0/24")
			r.expect("renumber a")
			r.expectValue(key, c.value("192.0.2.100", "10.0.200.0/24", r.freshUID(key), false))
		})
	}
}

func TestNewHostSubnetIsEncodedLikeItsSiblings(t *testing.T) {
	inJSON := func(version string) string {
		return `{"apiVersion":"` + version + `","host":"a","hostIP":"192.0.2.1","kind":"HostSubnet",` +
			`"metadata":{"creationTimestamp":"2030-01-02T03:04:05Z","generation":1,"name":"a","uid":"` + oldUID + `"},"subnet":"10.0.0.0/24"}` + "\n"
	}
	inProto := func(version string) string {
		metadata := text(1, text(1, "a"), text(5, oldUID), text(6), text(8, number(1, 1893553445), number(2, 0)))
		return stored(version, "HostSubnet", metadata, text(2, "a"), text(3, "192.0.2.1"), text(4, "10.0.0.0/24"))
	}
	const jsonConfig = `{"apiVersion":"v1","network":"10.0.0.0/8","hostsubnetlength":8}`
	type encoder func(version, node, address, cidr string) string
	conn := startEtcd(t)
	for _, c := range []struct {
		name, config string
		store        schema.Store
		// siblings are all written with the legacy apiVersion.
		siblings []encoder
		want     string
	}{
		{"4", "", schema.StoreOpenShift4, nil, inJSON(group)},
		{"4 has one encoding", jsonConfig, schema.StoreOpenShift4, []encoder{jsonRecord}, inJSON(group)},
		{"3 empty", "", schema.StoreOpenShift3, nil, inProto(group)},
		{"3 by JSON configuration", jsonConfig, schema.StoreOpenShift3, nil, inJSON("v1")},
		{"3 by protobuf configuration", stored("v1", "ClusterNetwork", text(2, "10.0.0.0/8"), number(3, 8)), schema.StoreOpenShift3, nil, inProto("v1")},
		{"3 by records before configuration", jsonConfig, schema.StoreOpenShift3, []encoder{protoRecord}, inProto("v1")},
		{"3 by most records", "", schema.StoreOpenShift3, []encoder{protoRecord, jsonRecord, jsonRecord}, inJSON("v1")},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, conn, c.store)
			if c.config != "" {
				r.put(r.configKey, c.config)
			}
			r.declare("a", "192.0.2.1")
			for i, encode := range c.siblings {
				node, address := fmt.Sprint("s", i), fmt.Sprint("198.18.0.", i)
				r.declare(node, address)
				r.put(r.records+node, encode("v1", node, address, fmt.Sprintf("10.9.%d.0/24", i)))
			}
			r.expect("allocate a")
			r.expectValue(r.records+"a", strings.Replace(c.want, oldUID, r.freshUID(r.records+"a"), 1))
		})
	}
}

func TestProtobufRecordIsCarriedOverToOpenShift4(t *testing.T) {
	conn := startEtcd(t)
	old := newRig(t, conn, schema.StoreOpenShift3)
	value := richProto("192.0.2.1", "10.0.1.0/24", oldUID, true)
	old.put(old.records+"a", value)
	old.declare("a", "192.0.2.1")
	old.expect()

	r := newRig(t, conn, schema.StoreOpenShift4)
	r.Nodes, r.Memory = old.Nodes, old.Memory
	r.expect("restore a")
	r.expectValue(r.records+"a", `{"apiVersion":"`+group+`","egressCIDRs":["203.0.113.0/28"],"egressIPs":["203.0.113.5","203.0.113.6"],`+
		`"host":"a","hostIP":"192.0.2.1","kind":"HostSubnet","metadata":{"annotations":{"pod.network.openshift.io/fixed-vnid-host":"0"},`+
		`"creationTimestamp":"2030-01-02T03:04:05Z","finalizers":["example.com/keep"],"generation":1,"labels":{"rack":"é1"},`+
		`"name":"a","uid":"`+r.freshUID(r.records+"a")+`"},"subnet":"10.0.1.0/24"}`+"\n")
	old.expectValue(old.records+"a", value)
}
