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
	// If a cleanup has set the certificate aside, Subject, Names and Key are still those that it had.
	Fault string `json:"fault,omitempty"`
	// Unreadable is true if the file may be good, and only could not be read.
	Unreadable bool      `json:"unreadable,omitempty"`
	NotBefore  time.Time `json:"notBefore,omitzero"`
	NotAfter   time.Time `json:"notAfter,omitzero"`
	Subject    string    `json:"subject,omitempty"`
	// IssuedBy is the subject of the authority that the certificate names as its issuer.
	IssuedBy string `json:"issuedBy,omitempty"`
	// Names are its host names and IP addresses.
	Names     []string `json:"names,omitempty"`
	ForServer bool     `json:"forServer,omitempty"`
	ForClient bool     `json:"forClient,omitempty"`
	Key       KeyType  `json:"key,omitzero"`
	// Unproven is true if a replacement of this certificate has begun, and has been neither proved nor taken back.
	// The other fields then describe the former certificate.
	Unproven bool `json:"unproven,omitempty"`
	// SignedBy are the known authorities that the certificate leads to, and Trusts are the authorities in its CAFile.
	SignedBy []Authority `json:"signedBy,omitempty"`
	Trusts   []Authority `json:"trusts,omitempty"`
	// Loaded has the sorted subjects of the authorities that the running etcd has named in a new handshake. It is nil if that is not known.
	Loaded []string `json:"loaded,omitempty"`
}

// KeyType is the algorithm and the size of a key. It is zero if those are not known.
type KeyType struct {
	Algorithm KeyAlgorithm `json:"algorithm"`
	Bits      int          `json:"bits,omitempty"`
}

// KeyAlgorithm is a kind of key.
type KeyAlgorithm string

// The algorithms that etcd's certificates can have.
const (
	RSA     KeyAlgorithm = "RSA"
	ECDSA   KeyAlgorithm = "ECDSA"
	Ed25519 KeyAlgorithm = "Ed25519"
)

// Authority is a certificate authority.
type Authority struct {
	// ID is a digest of its name and public key, which a renewal keeps.
	ID       string    `json:"id"`
	Subject  string    `json:"subject"`
	NotAfter time.Time `json:"notAfter"`
	// Constrained is true if the authority may issue only for some names. A certificate with any other name is then invalid.
	Constrained bool `json:"constrained,omitempty"`
	// PEM is its certificate.
	PEM string `json:"-"`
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

// Lacking takes the values of etcd's flags for allowed hostnames, which are lists with commas between the
// names. It returns the first name of each list of which the certificate covers none.
func (c *Certificate) Lacking(lists []string) (names []string) {
	for _, list := range lists {
		allowed := strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return r == ',' })
		for i, name := range allowed {
			allowed[i] = strings.TrimSuffix(name, ".")
			if address, err := netip.ParseAddr(name); err == nil {
				allowed[i] = address.Unmap().String()
			}
		}
		if len(allowed) > 0 && !slices.ContainsFunc(allowed, c.Covers) && !slices.Contains(names, allowed[0]) {
			names = append(names, allowed[0])
		}
	}
	return names
}

// MemberCertificates are the certificates of one member. Server or Peer is nil if that port has no TLS.
type MemberCertificates struct {
	Server *Certificate `json:"server,omitempty"`
	Peer   *Certificate `json:"peer,omitempty"`
}

// Certificates are all that the files name, on the hosts that could be inspected.
type Certificates struct {
	Client  *Certificate                      `json:"client,omitempty"`
	Issuer  *Authority                        `json:"issuer,omitempty"`
	Members map[DataDirKey]MemberCertificates `json:"sites,omitempty"`
	// IssuerKeyMissing is true if the management host lacks the key of the Issuer, so that nothing can be issued.
	IssuerKeyMissing bool `json:"issuerKeyMissing,omitempty"`
	// IssuerFault is why the files of the issuer or of etcd.tls.trust cannot be used. Issuer is then nil. Only a command that changes no member observes that.
	IssuerFault string `json:"issuerFault,omitempty"`
	// Trust are the authorities of etcd.tls.trust, and Chain those that the issuer's file has after the issuer.
	Trust []Authority `json:"trust,omitempty"`
	Chain []Authority `json:"chain,omitempty"`
}

// ClientSubject is the name in the client certificate that Quorate issues for itself.
const ClientSubject = "quorate"

// AuthoritiesFile is written with Quorate's own certificate, below the state folder. It has the authorities that the members had then.
const AuthoritiesFile = "pki/authorities.crt"

// FormerCertificateKept begins the failure of a step whose new certificate did not pass its handshakes.
const FormerCertificateKept = "the new certificate was not accepted, so the former one stays in use"

// CertificateRequest is one certificate to issue.
type CertificateRequest struct {
	Files CertFiles
	// Subject is the common name.
	Subject string
	Names   []string
	// ClientOnly is true for a certificate that no server is to use, even though it has Names.
	ClientOnly bool
	// Key is zero for the default, ECDSA P-256.
	Key KeyType
	// Trust is true if Files.CAFile is to be written too, with Authorities, or without those with the issuer's file.
	Trust       bool
	Authorities []Authority
	// Renews is true if the new certificate takes the rest of its subject, its usages and its chain from the one in Files.CertFile.
	Renews bool
	// Former is the content of that file. The executor fills it in.
	Former []byte
	// InUse is true if a running member depends on the former certificate. The former certificate is put back unless all Handshakes succeed.
	InUse      bool
	Handshakes []Handshake
}

// Handshake is a new TLS connection that shows a new certificate to work.
type Handshake struct {
	Kind      HandshakeKind
	Node, URL string
}

// HandshakeKind says what a Handshake must show.
type HandshakeKind int

// The kinds of handshake.
const (
	// ServesClients means that the client port presents the new certificate, and Quorate can talk to it.
	ServesClients HandshakeKind = iota
	// ServesPeers means that the peer port presents the new certificate.
	ServesPeers
	// IsAccepted means that the port accepts the new certificate from whoever dials it.
	IsAccepted
)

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

// Refusal describes a port that answers, but with which Quorate cannot talk because of a certificate or a login. It says nothing against the
// member's health.
type Refusal struct {
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
	// WrongScheme is true if the port speaks TLS and the URL says http, or the other way round.
	WrongScheme bool `json:"wrongScheme,omitempty"`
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
