package execute

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// reloadMargin is the time that a host has to report a reload that it has ended for its timeout.
const reloadMargin = 30 * time.Second

// changeClient writes a declared client's endpoints file, or reloads the client. Either may first have to wait for the reload of a run
// that was killed. The host reports no progress meanwhile, so changeClient keeps the step's deadline from running out.
func (x Executor) changeClient(ctx context.Context, action world.Action, change world.ClientChange) error {
	do, awaited := x.Hosts.WriteClient, "for its host"
	if action == world.ClientReload {
		do, awaited = x.Hosts.ReloadClient, "for the client's reload command"
	}
	if wanted := change.Credentials; wanted != nil && wanted.Request != nil {
		issued, err := x.issueForClient(ctx, change.Dir, *wanted.Request)
		if err != nil {
			return err
		}
		change.Credentials = &world.ClientCredentials{Authorities: wanted.Authorities, Issued: issued}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*change.ReloadTimeout+reloadMargin)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- do(ctx, change) }()
	for ticks := time.Tick(10 * time.Second); ; {
		x.tell(fmt.Sprintf("%s, for at most %s", awaited, change.ReloadTimeout))
		select {
		case err := <-done:
			// The script may have gone on without its connection, which the next observation shows.
			if errors.As(err, new(*shell.UnreachableError)) {
				return notYet(err.Error())
			}
			return err
		case <-ticks:
		}
	}
}

// issueForClient makes a client's certificate, and has the members accept it on new connections before it goes to the client.
func (x Executor) issueForClient(ctx context.Context, dir world.ClientDir, request world.CertificateRequest) ([]world.File, error) {
	files, err := x.Etcd.Certificates.Issuer.Issue(request, time.Now())
	if err != nil {
		return nil, err
	}
	if err := x.Etcd.Certificates.Prove(ctx, x.Etcd.Route, request, files); err != nil {
		return nil, fmt.Errorf("%s is not written, since the members must accept the certificate first: %w", dir.Named(world.ClientCertFile), err)
	}
	return files, nil
}
