package setup

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema/etcdflag"
)

// blocks maps the keys of each nested block to their flags. etcd ignores those flags at the top level of a file.
var blocks = map[string]map[string]string{
	"client-transport-security": {
		"ca-file": "ca-file", "cert-file": "cert-file", "key-file": "key-file", "trusted-ca-file": "trusted-ca-file",
		"client-cert-file": "client-cert-file", "client-key-file": "client-key-file",
		"client-cert-auth": "client-cert-auth", "auto-tls": "auto-tls", "allowed-hostname": "client-cert-allowed-hostname",
	},
	"peer-transport-security": {
		"ca-file": "peer-ca-file", "cert-file": "peer-cert-file", "key-file": "peer-key-file", "trusted-ca-file": "peer-trusted-ca-file",
		"client-cert-file": "peer-client-cert-file", "client-key-file": "peer-client-key-file",
		"client-cert-auth": "peer-client-cert-auth", "auto-tls": "peer-auto-tls",
		"allowed-cn": "peer-cert-allowed-cn", "allowed-hostname": "peer-cert-allowed-hostname",
		"skip-client-san-verification": "peer-skip-client-san-verification",
	},
	"socket-options": {"reuse-port": "socket-reuse-port", "reuse-address": "socket-reuse-address"},
}

// unread are the other flags that a file cannot set, or that are kept out of the result.
var unread = []string{"config-file", "discovery-password"}

// One flag's key is spelt otherwise.
const catchUpFlag, catchUpKey = "experimental-snapshot-catchup-entries", "experimental-snapshot-catch-up-entries"

// ConfigFile returns the flags that equal etcd's YAML configuration file. Keys that every etcd ignores
// and keys without a value are left out. Of a key that is written twice, the last counts, as it does for etcd.
func ConfigFile(content []byte) (map[string]string, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		return nil, fmt.Errorf("the file is not YAML: %w; correct the file", err)
	}
	top := &yaml.Node{Kind: yaml.MappingNode}
	if len(document.Content) > 0 && document.Content[0].ShortTag() != "!!null" {
		top = document.Content[0]
	}
	if top.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: the file is not a mapping of etcd's settings; correct the file", top.Line)
	}
	nodes := map[string]*yaml.Node{}
	for i := 0; i < len(top.Content); i += 2 {
		flag := strings.Replace(top.Content[i].Value, catchUpKey, catchUpFlag, 1)
		if block, _ := keyOf(flag); block == "" && world.FitsConfigFile(flag, "") && !slices.Contains(unread, flag) {
			nodes[flag] = top.Content[i+1]
		}
	}
	for name, flagOf := range blocks {
		_, block := entry(top, name)
		if block != nil && block.Kind == yaml.AliasNode {
			block = block.Alias
		}
		if block != nil && block.Kind != yaml.MappingNode && block.ShortTag() != "!!null" {
			return nil, fmt.Errorf("line %d: %s is not a mapping; correct that line", block.Line, name)
		}
		for key, flag := range flagOf {
			if _, node := entry(block, key); node != nil {
				nodes[flag] = node
			}
		}
	}
	flags := map[string]string{}
	for _, flag := range slices.Sorted(maps.Keys(nodes)) {
		node := nodes[flag]
		value, err := flagValue(etcdflag.FormOf(flag), node)
		if err != nil {
			return nil, fmt.Errorf("line %d: etcd cannot read the value of %s; correct that value: %w", node.Line, flag, err)
		}
		if value != "" {
			flags[flag] = value
		}
	}
	return flags, nil
}

func flagValue(form etcdflag.Form, node *yaml.Node) (string, error) {
	switch {
	case node.Kind == yaml.AliasNode:
		return flagValue(form, node.Alias)
	case node.ShortTag() == "!!null":
		return "", nil
	case node.Kind == yaml.SequenceNode:
		var list []string
		err := node.Decode(&list)
		return strings.Join(list, ","), err
	case form == etcdflag.Switch:
		var on bool
		err := node.Decode(&on)
		return strconv.FormatBool(on), err
	case node.ShortTag() == "!!int" && form == etcdflag.Duration:
		// A configuration file gives a duration in nanoseconds.
		var nanoseconds int64
		err := node.Decode(&nanoseconds)
		return time.Duration(nanoseconds).String(), err
	}
	var value string
	err := node.Decode(&value)
	return value, err
}
