package world

import (
	"slices"
	"strings"
)

// Problems of turning TLS on, and of replacing an authority.
const (
	TLSUnfinished       Code = "tls-unfinished"
	AuthorityUndeclared Code = "authority-undeclared"
)

// TrustChange replaces the CA files on a member's host. etcd reads those only when it starts.
type TrustChange struct {
	Host  *HostChange
	Files []TrustFile
	// Handshakes is set if an authority is dropped. Each of those ports must first present a certificate that leads to an authority which stays.
	Handshakes []Handshake
}

func (*TrustChange) isPayload() {}

// TrustFile is a CA file, and all the authorities that it is to have.
type TrustFile struct {
	Path        string
	Authorities []Authority
}

// Bundle returns the content of a CA file with those authorities.
func Bundle(authorities []Authority) []byte {
	var text []byte
	for _, a := range authorities {
		text = append(text, a.PEM...)
	}
	return text
}

// CoveredBy reports whether the list has this authority with a certificate that lasts at least as long.
func (a Authority) CoveredBy(list []Authority) bool {
	return slices.ContainsFunc(list, func(o Authority) bool { return o.ID == a.ID && !o.NotAfter.Before(a.NotAfter) })
}

// WithAuthorities returns a new list, with those of the further authorities that the list does not cover.
func WithAuthorities(list []Authority, further ...Authority) []Authority {
	list = slices.Clone(list)
	for _, a := range further {
		if !a.CoveredBy(list) {
			list = append(list, a)
		}
	}
	return list
}

// Subjects names the authorities for a message.
func Subjects(authorities []Authority) string {
	var names []string
	for _, a := range authorities {
		if name := `"` + a.Subject + `"`; !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}

// Required are the authorities that every member must trust: the issuer, and those of etcd.tls.trust. There are none without an issuer.
func (all Certificates) Required() []Authority {
	if all.Issuer == nil {
		return nil
	}
	return WithAuthorities([]Authority{*all.Issuer}, all.Trust...)
}

// Named are all the authorities that the files name.
func (all Certificates) Named() []Authority { return WithAuthorities(all.Required(), all.Chain...) }

// Unnamed returns the authorities in the certificate's CA file that the files do not name.
func (all Certificates) Unnamed(c *Certificate) []Authority {
	if all.Issuer == nil || c == nil || c.Files.CAFile == "" {
		return nil
	}
	return Filter(c.Trusts, func(a Authority) bool { return a.ID != all.Issuer.ID && !a.Among(all.Trust) && !a.Among(all.Chain) })
}

// OfAnotherIssuer reports whether there is an issuer, and the certificate exists and is not from that issuer. c may be nil.
func (all Certificates) OfAnotherIssuer(c *Certificate) bool {
	return all.Issuer != nil && c != nil && !c.NotAfter.IsZero() && !all.Issuer.Among(c.SignedBy)
}

// RunsWithOtherAuthorities reports whether the running etcd is known not to have read its CA file as that is now. c may be nil.
func (c *Certificate) RunsWithOtherAuthorities() bool {
	return c != nil && c.Loaded != nil && len(c.Trusts) > 0 && !slices.Equal(c.Loaded, SortedSubjects(c.Trusts))
}

// SortedSubjects is what Certificate.Loaded has for an etcd that has read those authorities.
func SortedSubjects(authorities []Authority) []string {
	subjects := make([]string, len(authorities))
	for i, a := range authorities {
		subjects[i] = a.Subject
	}
	slices.Sort(subjects)
	return subjects
}

// Cutoff is the last stage of a change of TLS, after which a client that has not followed can no longer connect. People type these values.
type Cutoff string

// The cutoffs.
const (
	// PlainHTTP closes the members' plain client listeners.
	PlainHTTP Cutoff = "plain-http"
	// OldAuthority has the members present certificates of the new authority to clients, and refuse those of the old one.
	OldAuthority Cutoff = "old-authority"
)

// CutoffRecord is kept from when a client was seen or a person has agreed, until the cutoff is over.
type CutoffRecord struct {
	Cutoff Cutoff `json:"cutoff"`
	// Issuer is the ID of the authority that an OldAuthority cutoff leads to.
	Issuer   string `json:"issuer,omitempty"`
	Accepted bool   `json:"accepted,omitempty"`
}

// IsPlain reports whether the URL is http.
func IsPlain(url string) bool { return strings.HasPrefix(url, "http:") }

// IsSecure reports whether the URL is https.
func IsSecure(url string) bool { return strings.HasPrefix(url, "https:") }

// AsPlain returns the URLs with http in place of https.
func AsPlain(urls []string) []string {
	plain := make([]string, len(urls))
	for i, url := range urls {
		plain[i] = strings.Replace(url, "https:", "http:", 1)
	}
	return plain
}

// GivesUpPlain reports whether a member that advertises those client URLs is to serve https alone.
func (s MemberSpec) GivesUpPlain(advertised []string) bool {
	return s.Wanted && slices.ContainsFunc(s.Etcd.ClientURLs, IsSecure) && !slices.ContainsFunc(s.Etcd.ClientURLs, IsPlain) && slices.ContainsFunc(advertised, IsPlain)
}

// MayCutClientsOff reports whether a Cutoff may lie ahead, so that a plan needs the connections. ownsTrust is true if unnamed authorities are dropped.
func MayCutClientsOff(memberSpecs []MemberSpec, members []Member, all Certificates, ownsTrust bool) bool {
	return slices.ContainsFunc(memberSpecs, func(s MemberSpec) bool {
		if c := all.Members[s.HostSpec.Key()].Server; s.Wanted && s.HostSpec.TLS.Issued && (all.OfAnotherIssuer(c) || ownsTrust && len(all.Unnamed(c)) > 0) {
			return true
		}
		return slices.ContainsFunc(members, func(m Member) bool { return s.GivesUpPlain(m.ClientURLs) })
	})
}
