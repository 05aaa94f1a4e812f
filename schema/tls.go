package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/schema/etcdurl"
)

func (d *decoder) certFiles(access Access, f field) CertFiles {
	return CertFiles{CAFile: d.hostPath(access, f.get("caFile")), CertFile: d.hostPath(access, f.get("certFile")), KeyFile: d.hostPath(access, f.get("keyFile"))}
}

// withoutCA reports whether the files say in so many words that a port has no CA file.
func withoutCA(certs field) bool { return certs.get("caFile").ok() && certs.get("caFile").text() == "" }

// credentialsUnknown reports whether `tls` or `auth` has a mistake, which may explain anything that they lack.
func (p *profile) credentialsUnknown() bool {
	return p.block.get("tls").holdsMistake() || p.block.get("auth").holdsMistake()
}

func (d *decoder) clientOf(block field) Client {
	var client Client
	own, issuer, auth := block.get("tls").get("client"), block.get("tls").get("issuer"), block.get("auth")
	if own.set() || issuer.set() {
		client.TLS = &CertFiles{CAFile: d.publicPath(own.get("caFile")), CertFile: d.path(own.get("certFile")), KeyFile: d.path(own.get("keyFile"))}
	}
	// With an issuer, Quorate writes its own certificate and key.
	if own.set() && !issuer.set() {
		client.TLS.CertFile, client.TLS.KeyFile = d.certificatePath(own), d.secretPath(own.get("keyFile"))
	}
	if issuer.set() {
		client.Issuer = &Issuer{CertFile: d.certificatePath(issuer), KeyFile: d.secretPath(issuer.get("keyFile")), ValidFor: issuer.get("validFor").duration()}
	}
	if trust := block.get("tls").get("trust"); trust.set() {
		client.HasTrust = true
		for _, path := range trust.items() {
			client.Trust = append(client.Trust, d.publicPath(path))
		}
	}
	if auth.set() {
		client.Auth = &Auth{User: auth.get("user").text(), PasswordFile: d.secretPath(auth.get("passwordFile"))}
	}
	return client
}

// client returns the credentials that Quorate shows to every member, and reports the members that name other ones.
func (d *decoder) client(nodes []*node) Client {
	var first *node
	var client Client
	for _, n := range nodes {
		if !n.isMember() || n.member.credentialsUnknown() {
			continue
		}
		own := d.clientOf(n.member.block)
		if first == nil {
			first, client = n, own
		}
		differs := func(path string) {
			mine, theirs := n.member.block, first.member.block
			for name := range strings.SplitSeq(path, ".") {
				mine, theirs = mine.get(name), theirs.get(name)
			}
			// The error goes to a node's own struct, and not to the top-level one.
			if !mine.set() || theirs.set() && mine.at.Path() == "etcd."+path {
				mine = theirs
			}
			d.fail(mine.at, "client-differs", fmt.Sprintf("%s and %s differ in %s, but Quorate uses one value for the whole cluster", first.Name, n.Name, path),
				fmt.Sprintf("Set %s once, under the top-level `etcd`.", path))
		}
		switch {
		case !samePointee(client.Issuer, own.Issuer):
			differs("tls.issuer")
		case !samePointee(client.TLS, own.TLS):
			differs("tls.client")
		case client.HasTrust != own.HasTrust || !slices.Equal(client.Trust, own.Trust):
			differs("tls.trust")
		}
		if !samePointee(client.Auth, own.Auth) {
			differs("auth")
		}
		if list := n.Etcd.Settings["client-cert-allowed-hostname"]; !slices.Contains(strings.Fields(client.AllowedHostnames), list) {
			client.AllowedHostnames = strings.TrimSpace(client.AllowedHostnames + " " + list)
		}
	}
	return client
}

func samePointee[T comparable](a, b *T) bool {
	return a == b || a != nil && b != nil && *a == *b
}

// checkCredentials checks that a member has the files that its URLs call for.
func (d *decoder) checkCredentials(n *node) {
	if n.member.credentialsUnknown() {
		return
	}
	tls, auth := n.member.block.get("tls"), n.member.block.get("auth")
	d.need(auth, "Add the user, as in `user: \"root\"`.", "user")
	d.need(auth, "Put the password in a file on the management host, and name that file here.", "passwordFile")
	if own := tls.get("client"); withoutCA(own) {
		d.fail(own.get("caFile").at, "invalid-value", "is empty, and Quorate always checks the members' certificates", "Name the file of the authority that signed the members' certificates.")
	}
	if issuer := tls.get("issuer"); issuer.set() {
		d.need(issuer, "Name the authority's certificate and key on the management host. To create a new authority, run `quorate authority .` in the configuration's folder.", "certFile", "keyFile")
		d.checkIssuedPaths(tls, n.Etcd)
		return
	}
	if trust := tls.get("trust"); trust.set() {
		d.fail(trust.at, "missing-tls", "needs tls.issuer, since without an issuer Quorate writes no CA file", "Set tls.issuer, or put those authorities in the members' caFile yourself.")
	}
	check := func(name string, urls ...[]placed[endpoint]) {
		if certs := tls.get(name); certs.set() {
			needed := certs.rule.Names
			if name == "client" && n.Etcd.TLS.ServerWithoutCA && !certs.get("certFile").set() && !certs.get("keyFile").set() {
				needed = []string{"caFile"}
			}
			remedy := "Add the file's path, or set tls.issuer to have Quorate issue the certificates."
			if name == "server" && !certs.get("caFile").set() {
				remedy += " If the members ask clients for no certificate, write `caFile: \"\"`."
			}
			d.need(certs, remedy, needed...)
			return
		}
		all := slices.Concat(urls...)
		if i := slices.IndexFunc(all, func(url placed[endpoint]) bool { return url.value.secure }); i >= 0 {
			d.fail(cmp.Or(tls.at, all[i].at), "missing-tls", "https URLs need tls."+name+", which is not set",
				"Add `tls: "+name+": {caFile: ..., certFile: ..., keyFile: ...}` under `etcd`, or set tls.issuer to have Quorate issue the certificates.")
		}
	}
	urls := n.member.urls
	if !MakesPeerCertificate(n.Etcd.Settings) {
		check("peer", urls.peer, urls.listenPeer)
	}
	check("server", urls.client, urls.listenClient, urls.metrics)
	check("client", urls.client)
}

// MakesPeerCertificate reports whether an etcd with those settings signs a peer certificate for itself.
func MakesPeerCertificate(settings map[string]string) bool {
	on, _ := strconv.ParseBool(settings["peer-auto-tls"])
	return on
}

// checkIssuedPaths keeps an issued certificate or key from overwriting another one, or the issuer's.
func (d *decoder) checkIssuedPaths(tls field, etcd *Etcd) {
	server, peer := etcd.TLS.Server, etcd.TLS.Peer
	shared := func(a, b string) bool { return a != "" && a == b }
	if shared(server.CertFile, peer.CertFile) != shared(server.KeyFile, peer.KeyFile) {
		d.fail(tls.get("peer").at, "duplicate-file", "tls.server and tls.peer share only one of certFile and keyFile, and each issued certificate has a key of its own",
			"Give tls.server and tls.peer either the same certFile and the same keyFile, or no file in common.")
	}
	paths := func(name string) []string {
		return []string{d.path(tls.get(name).get("certFile")), d.path(tls.get(name).get("keyFile"))}
	}
	for _, name := range []string{"client", "server", "peer"} {
		local := name == "client" || etcd.Access == AccessLocal
		if local && slices.ContainsFunc(paths(name), func(path string) bool { return path != "" && slices.Contains(paths("issuer"), path) }) {
			d.fail(tls.get(name).at, "duplicate-file", "certFile or keyFile is the issuer's own, which an issued certificate would overwrite", "Name another path, or leave the field out to use the default.")
		}
	}
}

// need reports the fields that a struct lacks once the node's own is laid over the top-level one.
// schema.cue cannot require them, since either of the two may hold each.
func (d *decoder) need(parent field, remedy string, names ...string) {
	for _, name := range names {
		if parent.set() && !parent.get(name).set() {
			d.fail(parent.at, "missing-field", name+" is required", remedy)
		}
	}
}

// checkPlainText reports client and peer URLs that other machines can reach without TLS. The metrics URL is exempt, since it serves no data.
func (d *decoder) checkPlainText(n *node) {
	exposed := func(lists ...[]placed[endpoint]) (placed[endpoint], bool) {
		for _, url := range slices.Concat(lists...) {
			if !url.value.secure && url.value.unix == "" && !etcdurl.IsLoopback(url.value.host) {
				return url, true
			}
		}
		return placed[endpoint]{}, false
	}
	urls, insecure, auth := n.member.urls, n.member.block.get("insecure"), n.member.block.get("auth")
	allowed := insecure.boolean() || insecure.mistaken()
	if url, found := exposed(urls.client, urls.peer, urls.listenClient, urls.listenPeer); found && !allowed {
		d.fail(url.at, "insecure", url.value.host+" is not a loopback address, and without TLS anyone who reaches that address can read and change all data",
			"Use https, with `etcd: tls`, or a loopback address. Or accept the risk with `etcd: insecure: true`.")
	}
	if _, found := exposed(urls.client); found && auth.set() {
		d.warn(auth.at, "plain-password", "the password crosses the network in plain text, since a client URL is http and not loopback",
			"Set `etcd: tls`, and use https client URLs.")
	}
}
