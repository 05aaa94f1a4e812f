package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/schema/etcdurl"
	"github.com/quorate/quorate/schema/internal/spelling"
)

// DeclaredClient is a program that uses the cluster, and for which Quorate keeps a file with the members' endpoints.
type DeclaredClient struct {
	Name string
	// Node is empty for a client that the files put on the management host.
	Node string
	// SSH is nil if the client's folder is on the management host.
	SSH *SSH
	// Dir is the absolute path of the client's folder.
	Dir string
	// Reload is a shell script, or empty if the client has none.
	Reload        string
	ReloadTimeout time.Duration
	// Certificate is nil unless Quorate issues the client a certificate.
	Certificate *ClientCertificate
}

// ClientCertificate is the certificate that a declared client asks for.
type ClientCertificate struct {
	// CommonName may be empty.
	CommonName string
	// Owner is a user or user:group on the client's host. If it is empty, the key belongs to the user who writes it.
	Owner string
}

// clients returns the declared clients by name. A client on an absent node has left with that node, and is not returned.
func (d *decoder) clients(root field, nodes []*node) []DeclaredClient {
	type folder struct {
		machine
		dir string
	}
	var clients []DeclaredClient
	owners := map[folder]field{}
	for _, f := range root.get("clients").items() {
		c, present := d.declaredClient(f, root, nodes)
		if !present || f.holdsMistake() {
			continue
		}
		at := folder{machineOf(c.SSH), c.Dir}
		if other, taken := owners[at]; taken {
			d.fail(f.get("dir").at, "duplicate-file", fmt.Sprintf("the clients %s (%s) and %s are on one host and have the same dir, %s", other.at.Name, other.at.Pos, c.Name, c.Dir),
				"Give each client a folder of its own, or declare one client whose reload serves both programs.")
		}
		d.checkClientDir(f, c, nodes)
		owners[at], clients = f, append(clients, c)
	}
	slices.SortFunc(clients, func(a, b DeclaredClient) int { return strings.Compare(a.Name, b.Name) })
	return clients
}

func (d *decoder) declaredClient(f, root field, nodes []*node) (c DeclaredClient, present bool) {
	c = DeclaredClient{Name: f.at.Name, Node: f.get("node").text(), Reload: f.get("reload").text(), ReloadTimeout: f.get("reloadTimeout").duration()}
	access := AccessLocal
	if f.get("node").set() {
		n := d.nodeNamed(f.get("node"), nodes)
		if n == nil || !n.present() {
			return c, false
		}
		if c.SSH = d.sshOf(n, root); c.SSH != nil {
			access = AccessSSH
		}
	}
	c.Dir = d.hostPath(access, f.get("dir"))
	if certificate := f.get("certificate"); certificate.ok() {
		c.Certificate = &ClientCertificate{CommonName: c.Name, Owner: certificate.get("owner").text()}
		if name := certificate.get("commonName"); name.set() {
			c.Certificate.CommonName = name.text()
		}
		d.checkIssuable(certificate, nodes)
	}
	return c, true
}

// checkIssuable reports a client's certificate that nothing could issue.
func (d *decoder) checkIssuable(certificate field, nodes []*node) {
	if !d.partial && slices.ContainsFunc(nodes, func(n *node) bool {
		return n.isMember() && !n.member.credentialsUnknown() && !n.member.block.get("tls").get("issuer").set()
	}) {
		d.fail(certificate.at, "missing-tls", "needs etcd.tls.issuer, with which Quorate issues the certificate", "Set etcd.tls.issuer, or take `certificate` out. To create an issuer, run `quorate authority .` in the configuration's folder.")
	}
}

// nodeNamed returns nil, and reports that, if the files have no node of that name.
func (d *decoder) nodeNamed(name field, nodes []*node) *node {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		if names[i] = n.Name; n.Name == name.text() {
			return n
		}
	}
	if name.ok() && !d.partial {
		d.refuse(name.at, invalid("is not the name of a node", didYouMean(spelling.Nearest(name.text(), names),
			"Declare that machine under `nodes`, where it needs only an address. For the management host, leave `node` out.")))
	}
	return nil
}

// sshOf returns how a node's host is reached, or nil if that is the management host.
// A node without a member is the management host only in a local lab, where its address is a loopback address.
func (d *decoder) sshOf(n *node, root field) *SSH {
	if n.member != nil {
		return n.Etcd.SSH
	}
	if Access(root.get("etcd").get("access").text()) == AccessLocal && etcdurl.IsLoopback(n.Address) {
		return nil
	}
	host, _ := parse(d, n.get("ssh").get("host"), parseSSHHost)
	return d.ssh(n.get("ssh").over(root.get("ssh")), cmp.Or(host, n.Address))
}

// checkClientDir keeps a client's folder out of the folders that a member's cleanup sets aside.
func (d *decoder) checkClientDir(f field, c DeclaredClient, nodes []*node) {
	for _, n := range nodes {
		if n.member == nil || n.member.machineUnknown || n.member.machine != machineOf(c.SSH) {
			continue
		}
		dirs := []string{n.Etcd.DataDir, n.Etcd.WALDir}
		if n.Etcd.Cleanup != nil {
			dirs = append(dirs, n.Etcd.Cleanup.Paths...)
		}
		if i := slices.IndexFunc(dirs, func(dir string) bool { return dir != "" && within(c.Dir, dir) }); i >= 0 {
			d.fail(f.get("dir").at, "overlapping-dirs", fmt.Sprintf("the dir %s is inside %s, which is set aside when the member of %s is replaced", c.Dir, dirs[i], n.Name),
				"Put the client's dir outside dataDir, walDir and cleanup.paths.")
			return
		}
	}
}
