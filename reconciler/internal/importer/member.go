package importer

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/etcdurl"
)

// described matches the flags that are not imported: they have no effect on a member with
// data, or the member list and the data dir already give their value.
var described = regexp.MustCompile(`^(name|data-dir|wal-dir|initial-advertise-peer-urls|advertise-client-urls|initial-cluster.*|discovery.*|proxy.*)$`)

// drafter makes the fields of one member's `etcd` struct, including those that have their default value.
type drafter struct {
	*Result
	fields
	member *Member
	runner schema.Runner
	// flags are those that no field has expressed yet.
	flags map[string]string
	// known is false if the member's flags could not be read. Not even etcd's defaults can be assumed then.
	known bool
}

func (r *Result) etcdFields(s *Survey, m *Member, opts Options) fields {
	d := &drafter{Result: r, member: m, runner: schema.RunnerExternal}
	if m.Found != nil {
		d.flags = maps.Clone(m.Found.Setup.Flags)
		if s.manager() == "" {
			d.runner = m.Found.HostSpec.Runner
			d.explainRunner(m.Found.ManagedBy)
		}
		if d.known = len(d.flags) > 0; !d.known {
			d.cannot("the member's flags could not be read, so the member may have any listen URLs, certificates and settings", "Restart the member with flags or ETCD_ variables.")
		}
	}
	if opts.SSH == nil && !s.HostsUnread {
		d.text("etcd/access", string(schema.AccessLocal))
	}
	d.text("etcd/runner", string(d.runner))
	d.text("etcd/name", m.Name)
	if m.Found != nil {
		d.hostSpec(m.Found.HostSpec, m.Found.Setup, s.isKubeadms(m))
	}
	listenPeer, listenClient, metrics := d.urls()
	d.set("etcd/insecure", "true")
	if tls := opts.Client.TLS; tls != nil {
		d.certFiles("client", *tls)
	}
	if issuer := opts.Client.Issuer; issuer != nil {
		d.text("etcd/tls/issuer/certFile", issuer.CertFile)
		d.text("etcd/tls/issuer/keyFile", issuer.KeyFile)
	}
	d.certificates("server", "", secure(slices.Concat(m.ClientURLs, listenClient, metrics)))
	d.certificates("peer", "peer-", secure(slices.Concat(m.PeerURLs, listenPeer)))
	d.fields = append(d.fields, authFields(opts.Client.Auth)...)
	d.settings()
	for _, f := range d.fields {
		if !utf8.ValidString(f.value) {
			d.fail(codeInexpressible, m.Name, strings.ReplaceAll(f.path, "/", ".")+" would not be UTF-8 text", "Restart the member with another value.")
		}
	}
	return d.fields
}

func (d *drafter) explainRunner(runBy string) {
	if runBy != "" {
		d.warn(world.ExternallyRun, d.member.Name, "the member's etcd is run by "+runBy+`, so the runner is "external", and Quorate will not start or configure the member`,
			"In etcd.cleanup, name the units that restart this etcd, and the files that this etcd leaves behind.")
	}
}

// take returns a flag's value, and counts the flag as expressed.
func (d *drafter) take(flag string) string {
	value := d.flags[flag]
	delete(d.flags, flag)
	return value
}

// cannot reports something that the configuration cannot express. That stops the import, unless Quorate never configures this member.
func (d *drafter) cannot(what, remedy string) {
	if d.runner == schema.RunnerExternal {
		d.warn(codeInexpressible, d.member.Name, what+", which the files leave out", `That setting stays in force, since the runner is "external". Keep that runner.`)
	} else {
		d.fail(codeInexpressible, d.member.Name, what+", which the files cannot express", remedy)
	}
}

func (d *drafter) hostSpec(hostSpec world.HostSpec, setup world.Setup, kubeadms bool) {
	switch d.runner {
	case schema.RunnerProcess:
		d.text("etcd/binary", setup.Binary)
	case schema.RunnerSystemd:
		d.text("etcd/binary", setup.Binary)
		d.text("etcd/unit", hostSpec.Unit)
		d.text("etcd/envFile", hostSpec.EnvFile)
	case schema.RunnerStaticPod:
		// kubeadm upgrades the image itself, and a copy in the files would undo that.
		if kubeadms {
			d.text("etcd/join", string(schema.JoinExternal))
		} else {
			d.text("etcd/image", setup.Image)
		}
		d.text("etcd/manifest", hostSpec.Manifest)
		if p := setup.Probe; p != nil && p.MemberOnly {
			d.set("etcd/probe/timeoutSeconds", strconv.Itoa(p.TimeoutSeconds))
			d.set("etcd/probe/failureThreshold", strconv.Itoa(p.FailureThreshold))
		}
	case schema.RunnerExternal:
	}
	d.text("etcd/dataDir", hostSpec.DataDir)
	d.text("etcd/walDir", hostSpec.WALDir)
}

// urls writes both the ports and the URLs. dropDefaults later removes whichever is not needed.
func (d *drafter) urls() (listenPeer, listenClient, metrics []string) {
	tcp := func(flag string, urls []string) []string {
		if i := slices.IndexFunc(urls, etcdurl.IsSocket); i >= 0 {
			d.cannot(fmt.Sprintf("--%s has the unix socket %s", flag, urls[i]), "Restart the member with only http and https URLs in that flag.")
		}
		return slices.DeleteFunc(slices.Clone(urls), etcdurl.IsSocket)
	}
	listed := func(flag, etcdDefault string) []string {
		if !d.known {
			return nil
		}
		return etcdurl.List(cmp.Or(d.take(flag), etcdDefault))
	}
	peer, client := tcp("initial-advertise-peer-urls", d.member.PeerURLs), d.member.ClientURLs
	// The member list has lost the URLs that make sense only on the member's own host.
	if advertised := listed("advertise-client-urls", "http://localhost:2379"); slices.Equal(etcdurl.Reachable(advertised, d.member.host()), client) {
		client = advertised
	}
	listenPeer, listenClient = tcp("listen-peer-urls", listed("listen-peer-urls", "http://localhost:2380")), listed("listen-client-urls", "http://localhost:2379")
	metrics = tcp("listen-metrics-urls", listed("listen-metrics-urls", ""))

	d.set("etcd/clientPort", portOf(client...))
	d.set("etcd/peerPort", portOf(peer...))
	if len(metrics) > 1 {
		d.list("etcd/metricsURLs", metrics)
	} else {
		d.set("etcd/metricsURL", quote(strings.Join(metrics, "")))
	}
	d.list("etcd/peerURLs", peer)
	d.list("etcd/clientURLs", client)
	d.list("etcd/listenPeerURLs", listenPeer)
	d.list("etcd/listenClientURLs", listenClient)
	return listenPeer, listenClient, metrics
}

func (d *drafter) certFiles(block string, files schema.CertFiles) {
	d.text("etcd/tls/"+block+"/caFile", files.CAFile)
	d.text("etcd/tls/"+block+"/certFile", files.CertFile)
	d.text("etcd/tls/"+block+"/keyFile", files.KeyFile)
}

// certificates describes one port's TLS. prefix begins the names of its flags.
func (d *drafter) certificates(block, prefix string, needed bool) {
	files := schema.CertFiles{CAFile: d.take(prefix + "trusted-ca-file"), CertFile: d.take(prefix + "cert-file"), KeyFile: d.take(prefix + "key-file")}
	auto, checked := isTrue(d.take(prefix+"auto-tls")), isTrue(d.take(prefix+"client-cert-auth"))
	switch has := files.CertFile != "" && files.KeyFile != ""; {
	case !has && !needed:
		return
	case !d.known:
		// The schema requires the certificate files, even for a member that Quorate does not run.
		files = schema.CertFiles{CAFile: "/unknown/ca.crt", CertFile: "/unknown/" + block + ".crt", KeyFile: "/unknown/" + block + ".key"}
	case !has && auto && prefix != "":
		d.flags[prefix+"auto-tls"] = "true"
		return
	case !has:
		d.cannot("the member signs its own certificate for clients (--auto-tls), so nobody could trust the certificate of a new member", "Restart the member with --cert-file and --key-file.")
		files = schema.CertFiles{CertFile: "/unknown/" + block + ".crt", KeyFile: "/unknown/" + block + ".key"}
	// Quorate turns this check on exactly if there is a CA file, unless a setting says otherwise.
	case checked != (files.CAFile != ""):
		d.flags[prefix+"client-cert-auth"] = strconv.FormatBool(checked)
	}
	if files.CAFile == "" {
		d.set("etcd/tls/"+block+"/caFile", `""`)
	}
	d.certFiles(block, files)
}

func isTrue(value string) bool {
	on, _ := strconv.ParseBool(value)
	return on
}

func (d *drafter) settings() {
	for _, flag := range slices.Sorted(maps.Keys(d.flags)) {
		switch value := d.flags[flag]; {
		case described.MatchString(flag):
		case d.member.Found.Binary.Lacks(flag):
			d.warn(codeIgnored, d.member.Name, fmt.Sprintf("the member's configuration has %s, which etcd %s ignores, so the files leave that setting out", flag, d.member.Found.Binary.Version),
				"Nothing needs doing. If the setting was meant to have an effect, find its name for this version in `etcd --help`.")
		case d.allows(flag, value):
			d.set("etcd/settings/"+flag, literal(value))
		case value == "" || flag == "force-new-cluster" && !isTrue(value):
		case flag == "force-new-cluster":
			d.cannot("the member runs with --force-new-cluster", "Remove that flag and restart the member now. With that flag, every start evicts all other members.")
		default:
			d.cannot("the member runs with --"+flag, "Restart the member without that flag.")
		}
	}
}

// allows asks the schema whether a member with this runner can have the setting.
func (d *drafter) allows(flag, value string) bool {
	_, err := sampleDocument(field{"etcd/runner", quote(string(d.runner))}, field{"etcd/settings/" + flag, literal(value)}).load()
	return err == nil
}
