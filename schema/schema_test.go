package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"cuelang.org/go/cue"
	"cuelang.org/go/cue/cuecontext"
)

func compileSchema(t *testing.T) cue.Value {
	t.Helper()
	schema := cuecontext.New().CompileString(Source())
	must(t, schema.Err())
	return schema
}

// descend follows fields, optional and required ones included.
func descend(t *testing.T, v cue.Value, labels ...string) cue.Value {
	t.Helper()
	for _, label := range labels {
		next, ok := fieldsOf(t, v, cue.Definitions(true))[label]
		if !ok {
			t.Fatalf("schema.cue has no %s on the way to %v", label, labels)
		}
		v = next
	}
	return v
}

func fieldsOf(t *testing.T, v cue.Value, options ...cue.Option) map[string]cue.Value {
	t.Helper()
	iterator, err := v.Fields(append(options, cue.Optional(true))...)
	must(t, err)
	fields := map[string]cue.Value{}
	for iterator.Next() {
		fields[strings.TrimRight(iterator.Selector().String(), "?!")] = iterator.Value()
	}
	return fields
}

func TestSchemaAndDecoderHaveTheSameFields(t *testing.T) {
	schema := compileSchema(t)
	for path, fields := range map[string]vocabulary{
		"#Config":                 rootFields,
		"#Config.cluster":         clusterFields,
		"#Config.etcd":            sharedEtcdFields,
		"#Config.network":         networkFields,
		"#Config.policy":          policyFields,
		"#Config.policy.maxPrune": maxPruneFields,
		"#Quorate.#Range":         rangeFields,
		"#Quorate.#Node":          nodeFields,
		"#Quorate.#Node.etcd":     nodeEtcdFields,
	} {
		t.Run(path, func(t *testing.T) {
			declared := fieldsOf(t, descend(t, schema, strings.Split(path, ".")...))
			expectEqual(t, slices.Sorted(maps.Keys(declared)), slices.Sorted(slices.Values(fields.known)))
		})
	}
}

func TestSchemaAndDecoderHaveTheSameChoices(t *testing.T) {
	schema := compileSchema(t)
	for path, values := range map[string]vocabulary{
		"#Config.etcd.access":   accessValues,
		"#Config.etcd.runner":   runnerValues,
		"#Config.network.store": storeValues,
		"#Quorate.#Node.role":   roleValues,
		"#Quorate.#Node.state":  stateValues,
	} {
		t.Run(path, func(t *testing.T) {
			declared := descend(t, schema, strings.Split(path, ".")...)
			expectEqual(t, fmt.Sprint(declared), strings.ReplaceAll(values.alternatives(), " or ", " | "))
		})
	}
}

func TestSchemaAndDecoderJudgeValuesAlike(t *testing.T) {
	schema := compileSchema(t)
	judge := func(text string, good bool) {
		vetErr := schema.Unify(cuecontext.New().CompileString(text)).Validate(cue.Concrete(true))
		_, loadErr := tree{"c.cue": text}.load()
		if (vetErr == nil) != good || (loadErr == nil) != good {
			t.Errorf("want good=%t for %s\nschema.cue: %v\nLoad: %v", good, text, vetErr, loadErr)
		}
	}
	judge(fullText(t), true)
	for _, c := range []struct {
		field     string
		good, bad []string
	}{
		{"%s: {}", []string{"policy"}, []string{"polcy", "ssh"}},
		{"nodes: w: {address: \"w\", %s}", []string{`role: "worker"`}, []string{`rol: "worker"`, `role: "master"`}},
		{`nodes: "%s": address: "w"`, []string{"W_1.a-b"}, []string{"-w", "a/b", "w.quorate", strings.Repeat("w", 201)}},
		{`nodes: w: address: "%s"`, []string{"W.Example.COM.", "fd00::1", "[fd00::1]"}, []string{"", "10.0.0.300", "w:22", "a b"}},
		{"etcd: peerPort: %s", []string{"1", "65535"}, []string{"0", "65536", "1.5", `"1"`}},
		{`etcd: dataDir: "%s"`, []string{"a b", "/data/etcd"}, []string{"", "~/a", "$A", "a "}},
		{`etcd: settings: "%s": 1`, []string{"max-wals"}, []string{"--max-wals", "name", "wal-dir", "listen-peer-urls", "initial-cluster", "cert-file", "config-file"}},
		{"etcd: settings: a: %s", []string{"1.5", "true", `""`}, []string{"null", "[]", `"a\nb"`}},
		{`nodes: cp1: etcd: peerURLs: [%s]`, []string{`"HTTP://[::1]:1/"`}, []string{"", `"https://[::1]:1"`, `"http://localhost"`, `"http://[::1]:1/a"`}},
		{`nodes: cp1: etcd: quarantineCluster: "%s"`, []string{"aB1"}, []string{"00", "0x1", "10000000000000000"}},
		{`policy: joinTimeout: "%s"`, []string{"1h30m", "0.5s"}, []string{"0s", "-1m", "5"}},
		{"policy: maxPrune: members: %s", []string{"0"}, []string{"-1"}},
	} {
		for _, value := range slices.Concat(c.good, c.bad) {
			judge(oneMember+fmt.Sprintf(c.field, value), slices.Contains(c.good, value))
		}
	}
}
