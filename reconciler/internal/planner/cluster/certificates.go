package cluster

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// OwnFile names a file on the management host for a message.
func OwnFile(path string) string { return path + " on the management host" }

// RefusalProblem reports a member that runs but refuses to talk to Quorate. Its remedy names the one file that is wrong. If another member
// talks to Quorate, that is a file of the member that refuses, and otherwise a file of Quorate's.
func (cl *Cluster) RefusalProblem(node, url string, refusal world.Refusal, p *DataDir) world.Problem {
	file, caFile, own := "the member's certificate", "the member's CA file", world.CertFiles{CAFile: "etcd.tls.client.caFile", CertFile: "etcd.tls.client.certFile"}
	var server *world.Certificate
	if p != nil && p.HostSpec.TLS.Server.CertFile != "" {
		file, caFile, server = p.HostSpec.Path(p.HostSpec.TLS.Server.CertFile), p.HostSpec.Path(p.HostSpec.TLS.Server.CAFile), p.Certificates.Server
	}
	if c := cl.OwnCertificate; c != nil {
		if own.CAFile = OwnFile(c.Files.CAFile); c.Files.CertFile != "" {
			own.CertFile = OwnFile(c.Files.CertFile)
		}
	}
	alone := slices.ContainsFunc(cl.Observed.Clients, func(a world.ClientAnswer) bool { return world.IsSecure(a.URL) && a.Silent == "" })
	var remedy string
	switch code := refusal.Code; {
	case code == world.CertificateExpired && server != nil && server.TrustedBy(server.Trusts) != nil && cl.Observed.At.After(server.TrustedBy(server.Trusts).NotAfter):
		remedy = fmt.Sprintf("The authority in %s has expired. Create a new authority with %s, name it as etcd.tls.issuer, and run %s.", caFile, cl.AuthorityCommand(), cl.Command("apply"))
	case code == world.CertificateExpired:
		remedy = fmt.Sprintf("Renew %s; etcd needs no restart for that. If the certificate's dates are right, correct the clock.", file)
	case code == world.CertificateMissing && server != nil && server.Fault != "":
		remedy = fmt.Sprintf("The cause is that %s. Replace that file. With etcd.tls.issuer, %s replaces the file for you. etcd needs no restart.", p.HostSpec.Path(server.Fault), cl.Command("apply"))
	case code == world.CertificateMissing:
		remedy = fmt.Sprintf("Check that %s and its key are whole, and that etcd's user may read them. etcd needs no restart for that.", file)
	case code == world.CertificateName:
		remedy = fmt.Sprintf("Replace %s with a certificate that covers the host name in %s, or declare a client URL that the certificate covers.", file, url)
	case code == world.CertificateUntrusted && !alone && server != nil && cl.Observed.Certificates.Issuer != nil && server.Files.CAFile == "":
		remedy = fmt.Sprintf("Add the authority that issued %s to etcd.tls.trust.", file)
	case code == world.CertificateUntrusted && !alone && (server == nil || server.Files.CAFile == "" || server.TrustedBy(server.Trusts) != nil):
		remedy = fmt.Sprintf("Add the authority that issued the members' certificates to %s.", own.CAFile)
	case code == world.CertificateUntrusted:
		remedy = fmt.Sprintf("Replace %s with a certificate from the cluster's authority.", file)
	case code == world.CertificateRefused && alone:
		remedy = fmt.Sprintf("Give %s the authority that the other members have, and restart that member, since etcd reads the file only when it starts.", caFile)
	case code == world.CertificateRefused && cl.Observed.Certificates.OfAnotherIssuer(server):
		remedy = fmt.Sprintf("The members do not trust etcd.tls.issuer yet. Replace %s, and its key, with a pair from their present authority. A copy of any member's server certificate and key will do.", own.CertFile)
	case code == world.CertificateRefused:
		remedy = fmt.Sprintf("Make %s a valid certificate for clients, from an authority that the members trust.", own.CertFile)
	case code == world.TLSMismatch:
		remedy = fmt.Sprintf("Give the member's client URL the scheme, http or https, that the member serves. For https, also set etcd.tls. To turn TLS on in a cluster that is new to Quorate, first run %s with files that have no etcd.tls.", cl.Command("apply"))
	default:
		remedy = "In etcd.auth, name a user that has etcd's root role, and a file with that user's password."
	}
	return world.Problem{Code: refusal.Code, Node: node, Message: fmt.Sprintf("etcd answers at %s, but %s", url, refusal.Detail), Remedy: remedy}
}

// AuthorityCommand returns the command that creates a new authority.
func (cl *Cluster) AuthorityCommand() string {
	return world.Command("authority", world.ShellWord(cl.Config.Files.Dir))
}

// Etcdctl returns what an etcdctl command in a remedy needs, with the endpoints of the members that serve, or failing that of those that answer.
func (cl *Cluster) Etcdctl() world.Etcdctl {
	var serving, answering []string
	for _, a := range cl.Observed.Clients {
		if cl.Identity != nil && a.Cluster == cl.Identity.ID {
			if answering = append(answering, a.URL); a.Serving {
				serving = append(serving, a.URL)
			}
		}
	}
	if len(serving) == 0 {
		serving = answering
	}
	var files world.CertFiles
	if all := cl.Observed.Certificates; all.Client != nil {
		files = all.Client.Files
		for _, found := range all.Members {
			if all.OfAnotherIssuer(found.Server) {
				files.CAFile = filepath.Join(cl.Observed.StateDir, world.AuthoritiesFile)
			}
		}
	}
	e := world.EtcdctlOf(cl.Config.Client.Auth, files).At(serving...)
	e.Variables = cl.Observed.EtcdctlVariables
	return e
}
