package liveness

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Fault is why a member could not be shown to be alive.
type Fault struct {
	Code            world.Code
	Message, Remedy string
}

// The codes of faults, beside those of a world.Refusal.
const (
	NotListening world.Code = "probe-not-listening"
	Unreachable  world.Code = "probe-unreachable"
	Silent       world.Code = "probe-silent"
	NotEtcd      world.Code = "probe-not-etcd"
	ReadFailed   world.Code = "probe-read-failed"
)

func (p *probe) unconnected(ctx context.Context, err error) *Fault {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return &Fault{NotListening, "the connection was refused",
			"Check on the member's host that etcd runs, and listens on this address and port. If etcd has exited, its log says why."}
	}
	cause := err.Error()
	if ctx.Err() != nil {
		cause = fmt.Sprintf("the attempt did not succeed within %s", p.timeout)
	}
	return &Fault{Unreachable, "there is no connection: " + cause,
		"Check the address, the host and any firewall between, or probe from the member's own host."}
}

// silent is the fault of a port that accepts a connection and does not answer. It names
// both possible causes, because no request to a client port can tell them apart.
func (p *probe) silent() *Fault {
	return &Fault{Silent, fmt.Sprintf("the port accepts a connection, and answers nothing within %s", p.timeout),
		"If this is a client URL, the member may be alive and waiting for a quorum since its start. Restart nothing, and probe its metrics URL " +
			"(--listen-metrics-urls, often port 2381) or its peer URL (often 2380). If those URLs are silent too, the member is frozen, overloaded or still loading its data. " +
			"In that case, check the member's process, disk and log."}
}

func (p *probe) stranger(err error) *Fault {
	remedy := "Check which program listens there, and give the member's own client, peer or metrics URL."
	if strings.HasPrefix(p.URL, "https:") {
		remedy += " A peer URL also hangs up on a certificate that names another host than the one that connects."
	}
	return &Fault{NotEtcd, "what listens there does not answer as etcd does: " + err.Error(), remedy}
}

func unreadableStore(cause string) *Fault {
	return &Fault{ReadFailed, "the member answers, but cannot read its own store: " + cause, "Check the member's disk and log."}
}

func refused(r world.Refusal) *Fault {
	remedy := "Correct the URL's scheme, or check the TLS versions and ciphers that the member allows."
	switch r.Code {
	case world.CertificateUntrusted:
		remedy = "Give the authority that signed the member's certificate as --cacert."
	case world.CertificateName:
		remedy = "Use a name or address that the certificate has."
	case world.CertificateExpired:
		remedy = "Check this host's clock, and renew the member's certificate."
	case world.CertificateRefused:
		remedy = "Give --cert and --key of a valid certificate that this listener trusts. A peer URL may have an authority of its own."
	default:
	}
	return &Fault{r.Code, r.Detail, remedy + " This failure does not show that the member is unhealthy."}
}
