package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/quorate/quorate/schema/internal/eval"
)

const (
	defaultValidFor = 2160 * time.Hour
	minValidFor     = time.Minute
)

// certBlock is the paths of one certificate, as they were written.
type certBlock struct {
	at                        *eval.Value
	caFile, certFile, keyFile placed[hostPath]
}

func (d *decoder) certs(v *eval.Value, fields vocabulary) certBlock {
	d.object(v, fields)
	return certBlock{
		at:       v,
		caFile:   read(d, v.Field("caFile"), d.parseHostPath),
		certFile: read(d, v.Field("certFile"), d.parseHostPath),
		keyFile:  read(d, v.Field("keyFile"), d.parseHostPath),
	}
}

func (b certBlock) over(shared certBlock) certBlock {
	return certBlock{cmp.Or(b.at, shared.at), b.caFile.or(shared.caFile), b.certFile.or(shared.certFile), b.keyFile.or(shared.keyFile)}
}

func (d *decoder) certFiles(b certBlock, access Access) CertFiles {
	return CertFiles{CAFile: d.on(access, b.caFile).value, CertFile: d.on(access, b.certFile).value, KeyFile: d.on(access, b.keyFile).value}
}

// securityBlock is the `tls` and `auth` of one `etcd` struct, as they were written.
type securityBlock struct {
	tls, auth *eval.Value
	// faulty is set if either has a mistake, so that what is missing is no news.
	faulty bool

	client, server, peer, issuer certBlock
	validFor                     placed[time.Duration]
	user, passwordFile           placed[string]
}

func (d *decoder) security(etcd *eval.Value) securityBlock {
	before := len(d.errors)
	tls, auth := etcd.Field("tls"), etcd.Field("auth")
	d.object(tls, tlsFields)
	d.object(auth, authFields)
	block := securityBlock{
		tls: tls, auth: auth,
		client:       d.certs(tls.Field("client"), certFields),
		server:       d.certs(tls.Field("server"), certFields),
		peer:         d.certs(tls.Field("peer"), certFields),
		issuer:       d.certs(tls.Field("issuer"), issuerFields),
		validFor:     read(d, tls.Field("issuer").Field("validFor"), parseValidFor),
		user:         read(d, auth.Field("user"), parseUser),
		passwordFile: read(d, auth.Field("passwordFile"), d.parsePath),
	}
	block.faulty = len(d.errors) > before || tls != nil && tls.Broken() || auth != nil && auth.Broken()
	return block
}

func (b securityBlock) over(shared securityBlock) securityBlock {
	return securityBlock{
		tls: cmp.Or(b.tls, shared.tls), auth: cmp.Or(b.auth, shared.auth), faulty: b.faulty || shared.faulty,
		client: b.client.over(shared.client), server: b.server.over(shared.server), peer: b.peer.over(shared.peer),
		issuer: b.issuer.over(shared.issuer), validFor: b.validFor.or(shared.validFor),
		user: b.user.or(shared.user), passwordFile: b.passwordFile.or(shared.passwordFile),
	}
}

func parseValidFor(text string) (time.Duration, *flaw) {
	duration, bad := parseDuration(text)
	if bad == nil && duration < minValidFor {
		return 0, invalid("is too short to renew a certificate in", `Write at least "1m". The default is "2160h", which is 90 days.`)
	}
	return duration, bad
}

func parseUser(text string) (string, *flaw) {
	if text == "" || strings.Contains(text, ":") || strings.ContainsFunc(text, unicode.IsControl) {
		return "", invalid("is empty, or holds a colon or a control character", "Write only the user's name. The password goes in the file that passwordFile names.")
	}
	return text, nil
}

// memberTLS is nil when the files have no tls.
func (d *decoder) memberTLS(b securityBlock, access Access) *MemberTLS {
	if b.tls == nil {
		return nil
	}
	return &MemberTLS{Server: d.certFiles(b.server, access), Peer: d.certFiles(b.peer, access)}
}

func (d *decoder) clientOf(b securityBlock) Client {
	var client Client
	if b.client.at != nil || b.issuer.at != nil {
		client.TLS = new(d.certFiles(b.client, AccessLocal))
	}
	if b.issuer.at != nil {
		files := d.certFiles(b.issuer, AccessLocal)
		client.Issuer = &Issuer{CertFile: files.CertFile, KeyFile: files.KeyFile, ValidFor: cmp.Or(b.validFor.value, defaultValidFor)}
	}
	if b.auth != nil {
		client.Auth = &Auth{User: b.user.value, PasswordFile: b.passwordFile.value}
	}
	return client
}

// client returns the one way in which Quorate is let in, and reports the members that ask for another.
func (d *decoder) client(nodes []*node) Client {
	var first *node
	var client Client
	for _, n := range nodes {
		if !n.isMember() || n.member.security.faulty {
			continue
		}
		own := d.clientOf(n.member.security)
		if first == nil {
			first, client = n, own
		}
		a, b := first.member.security, n.member.security
		differs := func(field string, mine, theirs *eval.Value) {
			// The place to mend is the block that only one of the two has.
			if mine == nil || theirs != nil && mine.Path() == "etcd."+field {
				mine = theirs
			}
			d.fail(mine, "client-differs", fmt.Sprintf("%s and %s differ in %s, but Quorate has one for the whole cluster", first.Name, n.Name, field),
				fmt.Sprintf("Set %s once, under the top-level `etcd`.", field))
		}
		switch {
		case !samePointee(client.Issuer, own.Issuer):
			differs("tls.issuer", b.issuer.at, a.issuer.at)
		case !samePointee(client.TLS, own.TLS):
			differs("tls.client", b.client.at, a.client.at)
		}
		if !samePointee(client.Auth, own.Auth) {
			differs("auth", b.auth, a.auth)
		}
	}
	return client
}

func samePointee[T comparable](a, b *T) bool {
	return a == b || a != nil && b != nil && *a == *b
}

// checkCredentials checks that a member has the files that its URLs call for.
func (d *decoder) checkCredentials(n *node) {
	b := n.member.security
	if b.faulty {
		return
	}
	if b.auth != nil {
		d.need(b.auth, "user", b.user.at, "Add it, as in `user: \"root\"`.")
		d.need(b.auth, "passwordFile", b.passwordFile.at, "Put the password in a file on the management host, and name that file here.")
	}
	if b.issuer.at != nil {
		const remedy = "Name the authority's certificate and key on the management host. `quorate init` creates them for a new cluster."
		d.need(b.issuer.at, "certFile", b.issuer.certFile.at, remedy)
		d.need(b.issuer.at, "keyFile", b.issuer.keyFile.at, remedy)
		d.checkIssuedPaths(b, n.Etcd.Access)
		return
	}
	const remedy = "Add its path, or set tls.issuer to have Quorate issue the certificates."
	check := func(name string, certs certBlock, urls ...[]placed[endpoint]) {
		if certs.at != nil {
			d.need(certs.at, "caFile", certs.caFile.at, remedy)
			d.need(certs.at, "certFile", certs.certFile.at, remedy)
			d.need(certs.at, "keyFile", certs.keyFile.at, remedy)
			return
		}
		all := slices.Concat(urls...)
		if i := slices.IndexFunc(all, func(url placed[endpoint]) bool { return url.value.secure }); i >= 0 {
			d.fail(cmp.Or(b.tls, all[i].at), "missing-tls", "https URLs need tls."+name+", which is not set",
				"Add `tls: "+name+": {caFile: ..., certFile: ..., keyFile: ...}` under `etcd`, or set tls.issuer to have Quorate issue the certificates.")
		}
	}
	urls := n.member.urls
	check("peer", b.peer, urls.peer, urls.listenPeer)
	check("server", b.server, urls.client, urls.listenClient, urls.metrics)
	check("client", b.client, urls.client)
}

// checkIssuedPaths keeps one issued file from overwriting what another, or the issuer, depends on.
func (d *decoder) checkIssuedPaths(b securityBlock, access Access) {
	server, peer := d.certFiles(b.server, access), d.certFiles(b.peer, access)
	shared := func(a, b string) bool { return a != "" && a == b }
	if shared(server.CertFile, peer.CertFile) != shared(server.KeyFile, peer.KeyFile) {
		d.fail(b.peer.at, "duplicate-file", "tls.server and tls.peer share only one of certFile and keyFile, and each issued certificate has a key of its own",
			"Give both the same two paths, or different ones.")
	}
	issuer := d.certFiles(b.issuer, AccessLocal)
	local := []certBlock{b.client}
	if access == AccessLocal {
		local = append(local, b.server, b.peer)
	}
	for _, block := range local {
		files := d.certFiles(block, AccessLocal)
		if slices.ContainsFunc([]string{files.CertFile, files.KeyFile}, func(path string) bool { return shared(path, issuer.CertFile) || shared(path, issuer.KeyFile) }) {
			d.fail(block.at, "duplicate-file", "certFile or keyFile is the issuer's own, which an issued certificate would overwrite", "Name another path, or leave it out for the default.")
		}
	}
}

// need is require for a field that either of two overlaid structs may hold.
func (d *decoder) need(parent *eval.Value, name string, field *eval.Value, remedy string) {
	if field == nil {
		d.fail(parent, "missing-field", name+" is required", remedy)
	}
}

// checkPlainText reports what a member would let others read. Metrics hold no data.
func (d *decoder) checkPlainText(n *node) {
	exposed := func(lists ...[]placed[endpoint]) (placed[endpoint], bool) {
		for _, url := range slices.Concat(lists...) {
			if !url.value.secure && !isLoopback(url.value.host) {
				return url, true
			}
		}
		return placed[endpoint]{}, false
	}
	urls, insecure := n.member.urls, n.member.insecure
	allowed := insecure.value || insecure.at != nil && insecure.at.Kind != eval.Bool
	if url, found := exposed(urls.client, urls.peer, urls.listenClient, urls.listenPeer); found && !allowed {
		d.fail(url.at, "insecure", url.value.host+" is not a loopback address, and without TLS anyone who reaches it can read and change all data",
			"Use https, with `etcd: tls`, or a loopback address. Or accept the risk with `etcd: insecure: true`.")
	}
	if _, found := exposed(urls.client); found && n.member.security.auth != nil {
		d.warn(n.member.security.auth, "plain-password", "the password crosses the network in plain text, since a client URL is http and not loopback",
			"Set `etcd: tls`, and use https client URLs.")
	}
}
