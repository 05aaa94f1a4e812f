package report

import (
	"cmp"
	"time"
)

// Certificate is a certificate that is in use.
type Certificate struct {
	// Holder is a node or a declared client, and is empty for Quorate's own certificate. Use is "server", "peer" or "client".
	Holder string `json:"holder"`
	Use    string `json:"use"`
	// File has the host's name and a colon before the path, unless that is the management host.
	File       string    `json:"file"`
	CommonName string    `json:"commonName"`
	Issuer     string    `json:"issuer"`
	NotAfter   time.Time `json:"notAfter"`
}

// Authority is a certificate authority that Quorate or a member trusts.
type Authority struct {
	Subject  string    `json:"subject"`
	NotAfter time.Time `json:"notAfter"`
	// Issues is true for the authority of etcd.tls.issuer.
	Issues bool `json:"issues"`
}

func (s Status) renderCertificates(out *page) {
	var certificates, authorities [][]string
	for _, c := range s.Certificates {
		certificates = append(certificates, []string{cmp.Or(c.Holder, "Quorate"), c.Use, "until " + c.NotAfter.UTC().Format(time.DateOnly), "from " + c.Issuer})
	}
	out.table("Certificates", certificates)
	for _, a := range s.Authorities {
		role := "trusted"
		if a.Issues {
			role = "issuer"
		}
		authorities = append(authorities, []string{role, "until " + a.NotAfter.UTC().Format(time.DateOnly), a.Subject})
	}
	out.table("Authorities", authorities)
}
