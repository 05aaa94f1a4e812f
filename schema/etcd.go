package schema

import (
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

// checkEtcd checks one `etcd` struct as it is written, so that a mistake is found even if every node overrides it.
func (d *decoder) checkEtcd(block field) {
	if !block.ok() {
		return
	}
	d.warnOfTypos(block.get("settings"))
	d.checkDisposable(block, false)
	d.checkRelease(block)
	for _, name := range []string{"binary", "envFile", "manifest"} {
		parse(d, block.get(name), parseFile)
	}
	parse(d, block.get("metricsURL"), parseMetricsURL)
	given := slices.DeleteFunc(slices.Clone(metricsFields), func(name string) bool { return !block.get(name).ok() })
	if len(given) > 1 {
		d.reject(block.get(given[1]).at, "invalid-value", "cannot be set together with "+given[0], "Keep only one of the two fields.")
	}
}

// profile is what an `etcd` struct means for any node. All nodes without an `etcd` of their own share one profile.
type profile struct {
	// block is the node's own `etcd`, laid over the top-level one.
	block field
	// etcd lacks what depends on the node: its SSH, name and URLs.
	etcd      Etcd
	listeners listeners
	// runnerUnknown is set if a mistake hides the access or the runner, and urlsUnknown if a mistake may have changed a URL.
	runnerUnknown, urlsUnknown bool
}

func (d *decoder) profile(block field) *profile {
	access, runner, join := block.get("access"), block.get("runner"), block.get("join")
	p := &profile{block: block, listeners: d.listeners(block), runnerUnknown: access.mistaken() || runner.mistaken()}
	p.urlsUnknown = p.runnerUnknown || mayHideURL(block, block.at) || mayHideURL(block, block.inherited)

	etcd := Etcd{Access: Access(access.text()), Runner: Runner(runner.text()), Join: Join(join.text()), Settings: settingsOf(block.get("settings"))}
	if p.runnerUnknown {
		// The load fails anyway, and this pair sets off the fewest further errors.
		etcd.Access, etcd.Runner = AccessLocal, RunnerProcess
	}
	if etcd.Runner == RunnerExternal && !join.set() {
		etcd.Join = JoinExternal
	}
	etcd.QuarantineCluster, _ = strconv.ParseUint(block.get("quarantineCluster").text(), 16, 64)
	if etcd.Access == AccessLocal {
		d.checkDisposable(block, true)
	}
	etcd.WALDir = d.hostPath(etcd.Access, block.get("walDir"))
	if dataDir := block.get("dataDir"); dataDir.set() || !isLocalProcess(&etcd) {
		etcd.DataDir = d.hostPath(etcd.Access, dataDir)
	}
	d.fillRunner(&etcd, block)
	etcd.Cleanup = d.cleanup(etcd.Access, block.get("cleanup"))
	if tls := block.get("tls"); tls.set() {
		server, peer := tls.get("server"), tls.get("peer")
		etcd.TLS = &MemberTLS{Server: d.certFiles(etcd.Access, server), Peer: d.certFiles(etcd.Access, peer), ServerWithoutCA: withoutCA(server), PeerWithoutCA: withoutCA(peer)}
	}
	p.etcd = etcd
	return p
}

// mayHideURL reports whether an `etcd` struct is mistaken as a whole, or has an unknown field or a mistake in a port or a URL.
func mayHideURL(block field, written *eval.Value) bool {
	return written != nil && (written.Kind == eval.Invalid || slices.ContainsFunc(written.Children, func(v *eval.Value) bool {
		return v.Broken() && (block.rule.Fields[v.Name] == nil || strings.HasSuffix(v.Name, "Port") || strings.Contains(v.Name, "URL"))
	}))
}

// cleanup returns nil when there is nothing to clean up.
func (d *decoder) cleanup(access Access, f field) *Cleanup {
	cleanup := Cleanup{StopUnits: f.get("stopUnits").texts()}
	for _, path := range f.get("paths").items() {
		cleanup.Paths = append(cleanup.Paths, d.hostPath(access, path))
	}
	for _, keys := range f.get("envKeys").items() {
		name := labelOf(keys.at)
		if !f.get("envKeys").rule.Label.Accepts(name) {
			continue
		}
		file := d.hostPath(access, field{at: name})
		for _, key := range keys.texts() {
			if cleanup.EnvKeys == nil {
				cleanup.EnvKeys = map[string][]string{}
			}
			// Two spellings may name one file.
			cleanup.EnvKeys[file] = append(cleanup.EnvKeys[file], key)
		}
	}
	if len(cleanup.StopUnits)+len(cleanup.Paths)+len(cleanup.EnvKeys) == 0 {
		return nil
	}
	return &cleanup
}
