package reconciler

import (
	"time"

	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
)

// NewAuthority returns the certificate and the key, in PEM, of a new certificate authority for etcd.tls.issuer. It lasts ten years.
func NewAuthority(cluster string) (certificate, key []byte, err error) {
	return pki.NewAuthority("etcd CA of "+cluster, time.Now())
}

// certificatesOf lists the certificates that are in use, and every authority that is trusted beside them.
func certificatesOf(views []cluster.CertificateView, all world.Certificates) (certificates []report.Certificate, authorities []report.Authority) {
	trusted := all.Named()
	for _, c := range views {
		certificates = append(certificates, report.Certificate{Holder: c.Holder, Use: c.Use, File: c.File, CommonName: c.Subject, Issuer: c.IssuedBy, NotAfter: c.NotAfter})
		trusted = world.WithAuthorities(trusted, c.Trusts...)
	}
	for _, a := range trusted {
		authorities = append(authorities, report.Authority{Subject: a.Subject, NotAfter: a.NotAfter, Issues: all.Issuer != nil && a.ID == all.Issuer.ID})
	}
	return certificates, authorities
}
