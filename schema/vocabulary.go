package schema

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// vocabulary is the fields of a struct, or the values of a field.
// A test keeps each in agreement with schema.cue.
type vocabulary struct {
	known []string
}

var (
	rootFields       = vocabulary{known: []string{"cluster", "ssh", "etcd", "network", "nodes", "policy", "backup", "defrag", "kubernetes", "remediation"}}
	clusterFields    = vocabulary{known: []string{"name", "stateDir", "ignore"}}
	sharedSSHFields  = vocabulary{known: []string{"user", "port", "identityFile", "knownHostsFile", "proxyJump", "sudo"}}
	nodeSSHFields    = vocabulary{known: slices.Concat([]string{"host"}, sharedSSHFields.known)}
	sharedEtcdFields = vocabulary{known: []string{
		"access", "runner", "join", "binary", "unit", "envFile", "image", "manifest", "probe", "dataDir", "walDir",
		"clientPort", "peerPort", "metricsPort", "metricsURL", "cleanup", "settings", "insecure", "tls", "auth",
	}}
	nodeEtcdFields = vocabulary{known: slices.Concat(sharedEtcdFields.known,
		[]string{"name", "peerURLs", "clientURLs", "listenPeerURLs", "listenClientURLs", "quarantineCluster"})}
	probeFields       = vocabulary{known: []string{"timeoutSeconds", "failureThreshold"}}
	cleanupFields     = vocabulary{known: []string{"stopUnits", "paths", "envKeys"}}
	tlsFields         = vocabulary{known: []string{"client", "server", "peer", "issuer"}}
	certFields        = vocabulary{known: []string{"caFile", "certFile", "keyFile"}}
	issuerFields      = vocabulary{known: []string{"certFile", "keyFile", "validFor"}}
	authFields        = vocabulary{known: []string{"user", "passwordFile"}}
	networkFields     = vocabulary{known: []string{"store", "ranges", "keyPrefix"}}
	rangeFields       = vocabulary{known: []string{"cidr", "nodePrefix"}}
	nodeFields        = vocabulary{known: []string{"address", "role", "state", "subnets", "ssh", "etcd", "bmc"}}
	policyFields      = vocabulary{known: []string{"prune", "maxPrune", "joinTimeout", "interval", "pruneAfter", "repairAfter"}}
	maxPruneFields    = vocabulary{known: []string{"members", "subnets"}}
	backupFields      = vocabulary{known: []string{"dir", "every", "keep"}}
	defragFields      = vocabulary{known: []string{"minWastePercent", "minSize"}}
	kubernetesFields  = vocabulary{known: []string{"kubeconfig", "context"}}
	bmcFields         = vocabulary{known: []string{"address", "command", "user", "passwordFile", "caFile", "insecure", "cipherSuite"}}
	remediationFields = vocabulary{known: []string{"maxUnhealthy", "unhealthyFor", "phaseTimeout", "maxAttempts", "cooldown", "release", "probePort"}}

	accessValues  = vocabulary{known: []string{string(AccessSSH), string(AccessLocal)}}
	runnerValues  = vocabulary{known: []string{string(RunnerSystemd), string(RunnerStaticPod), string(RunnerExternal), string(RunnerProcess)}}
	joinValues    = vocabulary{known: []string{string(JoinLearner), string(JoinExternal)}}
	roleValues    = vocabulary{known: []string{string(RoleEtcd), string(RoleWorker)}}
	stateValues   = vocabulary{known: []string{string(StatePresent), string(StateAbsent), string(StateMaintenance)}}
	storeValues   = vocabulary{known: []string{string(StoreOpenShift4), string(StoreOpenShift3), string(StoreFlannel), string(StoreKubernetes)}}
	releaseValues = vocabulary{known: []string{string(ReleaseTaint), string(ReleaseDeleteNode)}}
)

// homes says where fields belong, for those that turn up somewhere else.
var homes = []struct {
	fields vocabulary
	place  string
}{
	{rootFields, "at the top level"},
	{nodeFields, "in a node, under `nodes`"},
	{sharedEtcdFields, "under `etcd`, at the top level or in a node"},
	{networkFields, "under `network`"},
	{rangeFields, "in an element of `network.ranges`"},
	{policyFields, "under `policy`"},
	{vocabulary{known: []string{"every", "keep"}}, "under `backup`"},
	{defragFields, "under `defrag`"},
	{vocabulary{known: []string{"stateDir", "ignore"}}, "under `cluster`"},
	{vocabulary{known: []string{"name"}}, "under a node's own `etcd`, or under `cluster`"},
	{nodeEtcdFields, "under a node's own `etcd`"},
	{vocabulary{known: []string{"host"}}, "under a node's own `ssh`"},
	{vocabulary{known: []string{"user"}}, "under `ssh`, or under `etcd.auth`"},
	{vocabulary{known: []string{"identityFile", "knownHostsFile", "proxyJump", "sudo"}}, "under `ssh`, at the top level or in a node"},
	{probeFields, "under `etcd.probe`"},
	{cleanupFields, "under `etcd.cleanup`"},
	{tlsFields, "under `etcd.tls`"},
	{certFields, "under `client`, `server` or `peer` in `etcd.tls`"},
	{issuerFields, "under `etcd.tls.issuer`"},
	{vocabulary{known: []string{"passwordFile"}}, "under `etcd.auth`, or under a node's `bmc`"},
	{kubernetesFields, "under `kubernetes`"},
	{remediationFields, "under `remediation`"},
	{bmcFields, "under a node's `bmc`"},
}

// advise gives the remedy for a field that is not in the vocabulary.
func (v vocabulary) advise(name string) string {
	if strings.EqualFold(name, "password") {
		return passwordRemedy
	}
	for _, home := range homes {
		if slices.Contains(home.fields.known, name) {
			return "It belongs " + home.place + "."
		}
	}
	if near := nearest(name, v.known); near != "" {
		return fmt.Sprintf("Did you mean %q?", near)
	}
	return "Remove it. If it is a helper of your own, begin its name with _ to hide it."
}

func (v vocabulary) alternatives() string {
	quoted := make([]string, len(v.known))
	for i, value := range v.known {
		quoted[i] = strconv.Quote(value)
	}
	return strings.Join(quoted, " or ")
}

// nearest returns the candidate that word is most likely a typo for, if any.
func nearest(word string, candidates []string) string {
	plain := func(s string) string {
		return strings.Map(func(r rune) rune {
			if r == '-' || r == '_' || r == ' ' {
				return -1
			}
			return r
		}, strings.ToLower(s))
	}
	word = plain(word)
	best, least := "", min(max(len(word)/3, 1), 3)+1
	for _, candidate := range candidates {
		other := plain(candidate)
		if len(word) > len(other)+least {
			continue
		}
		distance := editDistance(word, other)
		// An abbreviation such as "addr" is far by edits, but plain to see.
		if len(word) >= 4 && strings.HasPrefix(other, word) {
			distance = min(distance, 1)
		}
		if distance < least {
			best, least = candidate, distance
		}
	}
	return best
}

// editDistance counts insertions, deletions, replacements and swaps of neighbours.
func editDistance(a, b string) int {
	before, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range last {
		last[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = min(last[j], row[j-1], last[j-1]) + 1
			if a[i-1] == b[j-1] {
				row[j] = min(row[j], last[j-1])
			}
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], before[j-2]+1)
			}
		}
		before, last, row = last, row, before
	}
	return last[len(b)]
}
