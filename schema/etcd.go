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

const (
	defaultClientPort  = 2379
	defaultPeerPort    = 2380
	defaultMetricsPort = 2381
	maxPort            = 65535
)

// placed is a value and where it was set. At is nil if the files leave it out.
type placed[T any] struct {
	value T
	at    *eval.Value
}

func (p placed[T]) or(fallback placed[T]) placed[T] {
	if p.at != nil {
		return p
	}
	return fallback
}

// etcdBlock is one `etcd` struct as it was written.
type etcdBlock struct {
	at *eval.Value
	// faulty is set if the block has a mistake, so that what it resolves to is not what was meant.
	faulty bool

	access, runner, binary, dataDir, walDir placed[string]
	clientPort, peerPort, metricsPort       placed[int]
	insecure                                placed[bool]
	settings                                map[string]string

	name                                                   placed[string]
	peerURLs, clientURLs, listenPeerURLs, listenClientURLs []placed[endpoint]
	quarantineCluster                                      uint64
}

func (d *decoder) etcd(v *eval.Value, fields vocabulary) etcdBlock {
	before := len(d.errors)
	if v == nil || !d.object(v, fields) {
		return etcdBlock{at: v, faulty: v != nil}
	}
	text := func(name string, parser func(string) (string, *flaw)) placed[string] {
		value, _ := parse(d, v.Field(name), parser)
		return placed[string]{value, v.Field(name)}
	}
	choice := func(name string, values vocabulary) placed[string] {
		value, _ := d.choice(v.Field(name), values)
		return placed[string]{value, v.Field(name)}
	}
	port := func(name string) placed[int] {
		value, _ := d.integer(v.Field(name), 1, maxPort)
		return placed[int]{value, v.Field(name)}
	}
	block := etcdBlock{
		at:          v,
		access:      choice("access", accessValues),
		runner:      choice("runner", runnerValues),
		binary:      text("binary", d.parseBinary),
		dataDir:     text("dataDir", d.parseEtcdDir),
		walDir:      text("walDir", d.parseEtcdDir),
		clientPort:  port("clientPort"),
		peerPort:    port("peerPort"),
		metricsPort: port("metricsPort"),
		insecure:    placed[bool]{d.boolean(v.Field("insecure")), v.Field("insecure")},
		settings:    d.settings(v.Field("settings")),
	}
	if slices.Contains(fields.known, "name") {
		block.name = text("name", parseName)
		block.peerURLs = d.urls(v.Field("peerURLs"), parseAdvertisedURL)
		block.clientURLs = d.urls(v.Field("clientURLs"), parseAdvertisedURL)
		block.listenPeerURLs = d.urls(v.Field("listenPeerURLs"), parseListenURL)
		block.listenClientURLs = d.urls(v.Field("listenClientURLs"), parseListenURL)
		block.quarantineCluster, _ = parse(d, v.Field("quarantineCluster"), parseClusterID)
	}
	// A fault that cannot move a listener leaves the checks of ports worth making.
	block.faulty = v.Broken() || slices.ContainsFunc(d.errors[before:], func(p Problem) bool {
		return p.Code == "unknown-field" || strings.HasSuffix(p.Field, "Port") || strings.Contains(p.Field, "URLs")
	})
	return block
}

func (d *decoder) urls(v *eval.Value, parser func(string) (endpoint, *flaw)) []placed[endpoint] {
	items, ok := d.list(v)
	if ok && len(items) == 0 {
		d.fail(v, "invalid-value", "must hold at least one URL", "Add one, or leave the field out for the default.")
	}
	var urls []placed[endpoint]
	for _, item := range items {
		if url, ok := parse(d, item, parser); ok {
			urls = append(urls, placed[endpoint]{url, item})
		}
	}
	return urls
}

var clusterIDPattern = regexp.MustCompile(`^[0-9a-fA-F]{1,16}$`)

func parseClusterID(text string) (uint64, *flaw) {
	id, err := strconv.ParseUint(text, 16, 64)
	if err != nil || id == 0 || !clusterIDPattern.MatchString(text) {
		return 0, invalid("is not a cluster ID", "Copy the up to 16 hexadecimal digits that `quorate status` prints.")
	}
	return id, nil
}

// over lays a node's own block over the shared one, and fills in the defaults.
func (b etcdBlock) over(shared etcdBlock, n *node) etcdBlock {
	b.faulty = b.faulty || shared.faulty
	b.access, b.runner, b.binary = b.access.or(shared.access), b.runner.or(shared.runner), b.binary.or(shared.binary)
	b.dataDir, b.walDir, b.insecure = b.dataDir.or(shared.dataDir), b.walDir.or(shared.walDir), b.insecure.or(shared.insecure)
	b.clientPort, b.peerPort = b.clientPort.or(shared.clientPort), b.peerPort.or(shared.peerPort)
	b.metricsPort = b.metricsPort.or(shared.metricsPort)
	b.name = b.name.or(placed[string]{n.Name, n.at})

	settings := map[string]string{}
	maps.Copy(settings, shared.settings)
	maps.Copy(settings, b.settings)
	b.settings = settings

	address := cmp.Or(n.at.Field("address"), n.at)
	custom := b.clientPort.at != nil || b.peerPort.at != nil ||
		len(b.peerURLs)+len(b.clientURLs)+len(b.listenPeerURLs)+len(b.listenClientURLs) > 0
	// Members that share a loopback address would all want the one default port.
	if b.metricsPort.at == nil && (!custom || !isLoopback(n.Address)) {
		b.metricsPort = placed[int]{defaultMetricsPort, address}
	}
	onAddress := func(port placed[int], fallback int) []placed[endpoint] {
		port = port.or(placed[int]{fallback, address})
		return []placed[endpoint]{{endpoint{n.Address, port.value}, port.at}}
	}
	if b.peerURLs == nil {
		b.peerURLs = onAddress(b.peerPort, defaultPeerPort)
	}
	if b.clientURLs == nil {
		b.clientURLs = onAddress(b.clientPort, defaultClientPort)
	}
	if b.listenPeerURLs == nil {
		b.listenPeerURLs = b.peerURLs
	}
	if b.listenClientURLs == nil {
		b.listenClientURLs = b.clientURLs
	}
	return b
}

// metricsURLs holds the metrics listener of a resolved block, if it has one.
func (b etcdBlock) metricsURLs(address string) []placed[endpoint] {
	if b.metricsPort.at == nil {
		return nil
	}
	return []placed[endpoint]{{endpoint{address, b.metricsPort.value}, b.metricsPort.at}}
}

// public converts a resolved block. Access and runner can be unset only for a
// plain worker; if that ever was a member, it was a local process.
func (b etcdBlock) public(address string) *Etcd {
	etcd := &Etcd{
		Access:            cmp.Or(Access(b.access.value), AccessLocal),
		Runner:            cmp.Or(Runner(b.runner.value), RunnerProcess),
		Binary:            cmp.Or(b.binary.value, BuiltinBinary),
		Name:              b.name.value,
		DataDir:           b.dataDir.value,
		WALDir:            b.walDir.value,
		PeerURLs:          canonical(b.peerURLs),
		ClientURLs:        canonical(b.clientURLs),
		ListenPeerURLs:    canonical(b.listenPeerURLs),
		ListenClientURLs:  canonical(b.listenClientURLs),
		QuarantineCluster: b.quarantineCluster,
	}
	if len(b.settings) > 0 {
		etcd.Settings = b.settings
	}
	for _, url := range b.metricsURLs(address) {
		etcd.MetricsURL = url.value.String()
	}
	return etcd
}

func canonical(urls []placed[endpoint]) []string {
	texts := make([]string, len(urls))
	for i, url := range urls {
		texts[i] = url.value.String()
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}
