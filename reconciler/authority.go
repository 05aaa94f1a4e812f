package reconciler

import (
	"time"

	"github.com/quorate/quorate/reconciler/internal/pki"
)

// NewAuthority returns the certificate and the key, in PEM, of a new certificate authority for etcd.tls.issuer. It lasts ten years.
func NewAuthority(cluster string) (certificate, key []byte, err error) {
	return pki.NewAuthority("etcd CA of "+cluster, time.Now())
}
