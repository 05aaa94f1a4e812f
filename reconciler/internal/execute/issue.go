package execute

import (
	"context"
	"time"

	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/site"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// issue puts new certificates on a host, or on the management host. etcd reads them at its next handshake.
func (x Executor) issue(ctx context.Context, step world.Step, now time.Time) error {
	var files []world.File
	for _, order := range step.Orders {
		issued, err := x.Etcd.Certificates.Issuer.Issue(order, now)
		if err != nil {
			return err
		}
		files = append(files, issued...)
	}
	if step.Host == nil {
		return pki.Write(files)
	}
	return x.onHost(ctx, step.Host, func(s site.Session) error { return s.Put(ctx, files) })
}
