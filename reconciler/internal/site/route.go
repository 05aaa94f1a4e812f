package site

import (
	"context"

	"github.com/quorate/quorate/reconciler/internal/remote"
	"github.com/quorate/quorate/reconciler/internal/shell"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// New returns the Driver for every kind of site. The arguments are those of Local, and the shell that reaches all other sites.
func New(stateDir, builtinEtcd string, sh shell.Runner) Driver {
	return router{Local{StateDir: stateDir, BuiltinEtcd: builtinEtcd}, scripted{remote.Driver{Shell: sh}}}
}

type router struct{ local, other Driver }

func (r router) of(site world.Site) Driver {
	if site.Access == schema.AccessLocal && site.Runner == schema.RunnerProcess {
		return r.local
	}
	return r.other
}

func (r router) Inspect(ctx context.Context, site world.Site) world.Host {
	return r.of(site).Inspect(ctx, site)
}

func (r router) Binary(ctx context.Context, site world.Site, binary string) world.Binary {
	return r.of(site).Binary(ctx, site, binary)
}

func (r router) Open(ctx context.Context, site world.Site, fence uint64) (Session, error) {
	return r.of(site).Open(ctx, site, fence)
}

// scripted makes a Driver of package remote's, which cannot name Session without an import cycle.
type scripted struct{ remote.Driver }

func (s scripted) Open(ctx context.Context, site world.Site, fence uint64) (Session, error) {
	session, err := s.Driver.Open(ctx, site, fence)
	if err != nil {
		return nil, err
	}
	return session, nil
}
