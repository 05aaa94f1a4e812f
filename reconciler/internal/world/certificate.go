package world

import (
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Certificate is what is known of one certificate, its key and the authorities that its user trusts.
type Certificate struct {
	Files CertFiles `json:"files"`
	// Fault says which of the files is missing or cannot be used. The rest is then filled in as far as possible.
	Fault string `json:"fault,omitempty"`
	// Unreadable is true if that fault may hide a good file.
	Unreadable bool      `json:"unreadable,omitempty"`
	NotBefore  time.Time `json:"notBefore,omitzero"`
	NotAfter   time.Time `json:"notAfter,omitzero"`
	Subject    string    `json:"subject,omitempty"`
	// Names are its host names and IP addresses.
	Names     []string `json:"names,omitempty"`
	ForServer bool     `json:"forServer,omitempty"`
	ForClient bool     `json:"forClient,omitempty"`
	// SignedBy are the known authorities that it leads to, and Trusts those in its CAFile.
	SignedBy []Authority `json:"signedBy,omitempty"`
	Trusts   []Authority `json:"trusts,omitempty"`
}

// Authority is a certificate authority.
type Authority struct {
	// ID is a digest of its name and public key, which a renewal keeps.
	ID       string    `json:"id"`
	Subject  string    `json:"subject"`
	NotAfter time.Time `json:"notAfter"`
}

// TrustedBy returns the longest-lived of those authorities that the certificate leads to, or nil.
func (c *Certificate) TrustedBy(trusted []Authority) *Authority {
	var best *Authority
	for i, a := range trusted {
		if a.Among(c.SignedBy) && (best == nil || a.NotAfter.After(best.NotAfter)) {
			best = &trusted[i]
		}
	}
	return best
}

// Among reports whether the list has this authority.
func (a Authority) Among(list []Authority) bool {
	return slices.ContainsFunc(list, func(o Authority) bool { return o.ID == a.ID })
}

// Covers reports whether a client accepts the certificate for that host name or address.
func (c *Certificate) Covers(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return slices.Contains(c.Names, address.Unmap().String())
	}
	host = strings.TrimSuffix(host, ".")
	_, parent, _ := strings.Cut(host, ".")
	return slices.Contains(c.Names, host) || parent != "" && slices.Contains(c.Names, "*."+parent)
}

// SiteCertificates are a member's. One is nil if that port has no TLS.
type SiteCertificates struct {
	Server *Certificate `json:"server,omitempty"`
	Peer   *Certificate `json:"peer,omitempty"`
}

// Certificates are all that the files name, on the hosts that could be inspected.
type Certificates struct {
	Client *Certificate                 `json:"client,omitempty"`
	Issuer *Authority                   `json:"issuer,omitempty"`
	Sites  map[SiteKey]SiteCertificates `json:"sites,omitempty"`
}

// ClientSubject is the name in the client certificate that Quorate issues for itself.
const ClientSubject = "quorate"

// Order is one certificate to issue.
type Order struct {
	Files   CertFiles
	Subject string
	// Names is empty for a certificate that only a client can use.
	Names []string
	// Trust is true if Files.CAFile is to be written too.
	Trust bool
}

// SecureHosts returns the host names and addresses in those of the URLs that are https.
func SecureHosts(urls []string) []string {
	var hosts []string
	for _, text := range urls {
		if u, err := url.Parse(text); err == nil && u.Scheme == "https" {
			hosts = append(hosts, u.Hostname())
		}
	}
	return hosts
}

// Refusal is a port that answers, and with which Quorate cannot talk for a reason of trust. It says nothing against the member.
type Refusal struct {
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
}

// Problems of certificates and logins.
const (
	CertificateMissing   Code = "certificate-missing"
	CertificateExpired   Code = "certificate-expired"
	CertificateExpiring  Code = "certificate-expiring"
	CertificateName      Code = "certificate-name"
	CertificateUntrusted Code = "certificate-untrusted"
	CertificateRefused   Code = "certificate-refused"
	TLSMismatch          Code = "tls-mismatch"
	LoginRefused         Code = "login-refused"
)
