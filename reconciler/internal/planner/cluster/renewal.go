package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// WarnBefore is how long before its expiry a certificate is warned of. No certificate is renewed earlier than that.
const WarnBefore = 30 * 24 * time.Hour

// RenewalMargin is how long before its expiry a certificate of the issuer is renewed.
func (cl *Cluster) RenewalMargin() time.Duration {
	return min(WarnBefore, cl.Config.Client.Issuer.ValidFor/3)
}

// WhyRenew says what calls for a new certificate apart from what it must suit. It is "" if nothing does.
func (cl *Cluster) WhyRenew(c *world.Certificate) string {
	all := cl.Observed.Certificates
	switch renewAt := c.NotAfter.Add(-cl.RenewalMargin()); {
	case c.Fault != "":
		return c.Fault
	case !all.Issuer.Among(c.Trusts) || !all.Issuer.Among(c.SignedBy):
		return c.Files.CertFile + " is from an authority other than etcd.tls.issuer"
	// No certificate outlasts its authority. A certificate that expires with the authority would therefore be renewed again and again.
	case !c.NotAfter.Before(all.Issuer.NotAfter):
	case renewAt.After(cl.Observed.At):
		cl.WakeAt(renewAt)
	case cl.Observed.At.After(c.NotAfter):
		return fmt.Sprintf("%s expired at %s", c.Files.CertFile, c.NotAfter.Format(time.RFC3339))
	default:
		return fmt.Sprintf("%s is valid only until %s", c.Files.CertFile, c.NotAfter.Format(time.RFC3339))
	}
	return ""
}

// SecureURL returns an https client URL at which the member has just answered Quorate, or "".
func (cl *Cluster) SecureURL(x *Member) string {
	if x.Answer != nil && world.IsSecure(x.Answer.URL) {
		return x.Answer.URL
	}
	if i := slices.IndexFunc(cl.Observed.Clients, func(a world.ClientAnswer) bool { return a.Member == x.ID && world.IsSecure(a.URL) }); i >= 0 {
		return cl.Observed.Clients[i].URL
	}
	return ""
}

// AcceptedByEveryMember returns the handshakes which show that the members accept a client's certificate.
func (cl *Cluster) AcceptedByEveryMember() (all []world.Handshake) {
	for _, x := range cl.Members {
		if url := cl.SecureURL(x); url != "" && !x.Foreseen {
			all = append(all, world.Handshake{Kind: world.IsAccepted, Node: x.Node, URL: url})
		}
	}
	return all
}
