package schema

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

const defaultDataDir = "/var/lib/etcd"

// etcdBlock is one `etcd` struct as it was written, or a node's laid over the shared one.
type etcdBlock struct {
	at *eval.Value
	// faulty is set if the block has a mistake, so that its URLs are not those that were meant.
	faulty bool
	// adrift is set if a mistake hides the access or the runner.
	adrift bool

	access, runner, join placed[string]
	dataDir, walDir      placed[hostPath]
	insecure             placed[bool]
	settings             map[string]placed[string]
	ports                portBlock
	run                  runnerBlock
	cleanup              cleanupBlock
	security             securityBlock

	// Only a node's own block has these.
	name              placed[string]
	urls              urlSet
	quarantineCluster uint64
}

// etcd returns nil for a block that was left out.
func (d *decoder) etcd(v *eval.Value, fields vocabulary) *etcdBlock {
	if v == nil {
		return nil
	}
	before := len(d.errors)
	if !d.object(v, fields) {
		return &etcdBlock{at: v, faulty: true, adrift: true}
	}
	choice := func(name string, values vocabulary) placed[string] {
		value, _ := d.choice(v.Field(name), values)
		return placed[string]{value, v.Field(name)}
	}
	block := &etcdBlock{
		at:       v,
		access:   choice("access", accessValues),
		runner:   choice("runner", runnerValues),
		join:     choice("join", joinValues),
		dataDir:  read(d, v.Field("dataDir"), d.parseEtcdDir),
		walDir:   read(d, v.Field("walDir"), d.parseEtcdDir),
		insecure: d.flag(v.Field("insecure")),
		settings: d.settings(v.Field("settings")),
		ports:    d.ports(v),
		run:      d.runnerFields(v),
		cleanup:  d.cleanup(v.Field("cleanup")),
		security: d.security(v),
	}
	if slices.Contains(fields.known, "name") {
		block.name = read(d, v.Field("name"), parseName)
		block.urls = d.urls(v)
		block.quarantineCluster, _ = parse(d, v.Field("quarantineCluster"), parseClusterID)
	}
	hidden := func(name string, p placed[string]) bool { return p.value == "" && (p.at != nil || misspelt(v, name)) }
	block.adrift = hidden("access", block.access) || hidden("runner", block.runner)
	// A fault that cannot move a listener leaves the checks of ports worth making.
	block.faulty = block.adrift || v.Broken() || slices.ContainsFunc(d.errors[before:], func(p Problem) bool {
		return p.Code == "unknown-field" || strings.HasSuffix(p.Field, "Port") || strings.Contains(p.Field, "URL")
	})
	return block
}

var clusterIDPattern = regexp.MustCompile(`^[0-9a-fA-F]{1,16}$`)

func parseClusterID(text string) (uint64, *flaw) {
	id, err := strconv.ParseUint(text, 16, 64)
	if err != nil || id == 0 || !clusterIDPattern.MatchString(text) {
		return 0, invalid("is not a cluster ID", "Copy the up to 16 hexadecimal digits that `quorate status` prints.")
	}
	return id, nil
}

// over lays a node's own block over the shared one.
func (b etcdBlock) over(shared *etcdBlock) etcdBlock {
	b.faulty, b.adrift = b.faulty || shared.faulty, b.adrift || shared.adrift
	b.access, b.runner, b.join = b.access.or(shared.access), b.runner.or(shared.runner), b.join.or(shared.join)
	b.dataDir, b.walDir, b.insecure = b.dataDir.or(shared.dataDir), b.walDir.or(shared.walDir), b.insecure.or(shared.insecure)
	b.ports, b.run = b.ports.over(shared.ports), b.run.over(shared.run)
	b.cleanup, b.security = b.cleanup.over(shared.cleanup), b.security.over(shared.security)

	settings := map[string]placed[string]{}
	maps.Copy(settings, shared.settings)
	maps.Copy(settings, b.settings)
	b.settings = settings
	return b
}

// profile is what a block resolves to on any node. Nodes without a block of their own share one.
type profile struct {
	etcdBlock
	// etcd lacks what depends on the node: its SSH, name and URLs.
	etcd Etcd
}

func (d *decoder) profile(b etcdBlock) *profile {
	etcd := Etcd{
		Access:            cmp.Or(Access(b.access.value), AccessSSH),
		Runner:            cmp.Or(Runner(b.runner.value), RunnerSystemd),
		Join:              JoinLearner,
		QuarantineCluster: b.quarantineCluster,
	}
	if b.adrift {
		// The load fails anyway, and this pair objects to the least.
		etcd.Access, etcd.Runner = AccessLocal, RunnerProcess
	}
	if etcd.Runner == RunnerExternal {
		etcd.Join = JoinExternal
	}
	etcd.Join = cmp.Or(Join(b.join.value), etcd.Join)
	etcd.DataDir, etcd.WALDir = d.on(etcd.Access, b.dataDir).value, d.on(etcd.Access, b.walDir).value
	if b.dataDir.at == nil && !isLocalProcess(&etcd) {
		etcd.DataDir = defaultDataDir
	}
	d.fillRunner(&etcd, b.run)
	etcd.Cleanup, etcd.TLS = d.cleanupOn(etcd.Access, b.cleanup), d.memberTLS(b.security, etcd.Access)
	if len(b.settings) > 0 {
		etcd.Settings = make(map[string]string, len(b.settings))
		for name, setting := range b.settings {
			etcd.Settings[name] = setting.value
		}
	}
	return &profile{b, etcd}
}
