package kube

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

func embed(number protowire.Number, parts ...string) string {
	encoded := protowire.AppendTag(nil, number, protowire.BytesType)
	var payload []byte
	for _, part := range parts {
		payload = append(payload, part...)
	}
	return string(protowire.AppendBytes(encoded, payload))
}

// A list that is accepted names its Nodes, and never loses one by being cut short.
func FuzzNodeList(f *testing.F) {
	const second = "\x08\x01"
	ready := embed(4, embed(1, readyCondition), embed(2, "True"), embed(3, second), embed(4, second), embed(5, "KubeletReady"))
	item := func(name string) string {
		return embed(2,
			embed(1, embed(1, name), embed(5, "uid"), embed(6, "7"), embed(9, second), embed(14, "example.com/drain")),
			embed(2, embed(1, "10.0.1.0/24"), embed(5, embed(1, "a-taint")), embed(7, "10.0.1.0/24")),
			embed(3, ready))
	}
	for _, items := range []string{"", item("a"), item("a") + item("b"), item(""), "\x10\x01"} {
		body := "k8s\x00" + embed(1, embed(1, "v1"), embed(2, "NodeList")) + embed(2, embed(1, embed(2, "7")), items)
		f.Add([]byte(body), uint16(len(body)-1))
		f.Add([]byte(body), uint16(len(body)-len(item("b"))))
	}
	f.Fuzz(func(t *testing.T, body []byte, cut uint16) {
		// names is nil for what list refuses.
		names := func(body []byte) []string {
			var p page[node]
			if protoNodes(body, &p) != nil || p.Metadata.ResourceVersion == "" {
				return nil
			}
			all := []string{}
			for _, n := range p.Items {
				all = append(all, n.summary().Name)
			}
			return all
		}
		protoStatus(body)
		whole := names(body)
		if slices.Contains(whole, "") {
			t.Fatalf("it lists %q", whole)
		}
		if part := names(body[:min(int(cut), len(body))]); whole != nil && part != nil && !slices.Equal(part, whole) {
			t.Fatalf("it lists %q, and its start %q", whole, part)
		}
	})
}
