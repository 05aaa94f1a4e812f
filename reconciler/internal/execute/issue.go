package execute

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// putBackTimeout is the time that a failed replacement has to undo itself, even if its own time has run out.
const putBackTimeout = time.Minute

// issue puts new certificates on a host, or on the management host. etcd reads them at its next handshake.
func (x Executor) issue(ctx context.Context, step world.Step, now time.Time) error {
	if step.Host() == nil {
		return x.issueOwn(ctx, step.Requests()[0], now)
	}
	return x.onHost(ctx, step.Host(), func(s host.Session) error {
		host := s.Inspect(ctx)
		if host.Unreachable != "" {
			return notYet(host.Unreachable)
		}
		issued := make([][]world.File, len(step.Requests()))
		var unproven []byte
		for i, request := range step.Requests() {
			var err error
			file := host.TLSFiles[request.Files.CertFile]
			request.Former = slices.Concat(file.PEM, file.Retired)
			if issued[i], err = x.Etcd.Certificates.Issuer.Issue(request, now); err != nil {
				return err
			}
			unproven = append(unproven, pki.Leaves(request.Former, issued[i][len(issued[i])-1].Content)...)
		}
		if !step.Requests()[0].InUse {
			return s.Put(ctx, slices.Concat(issued...))
		}
		return x.replace(ctx, s, step, issued, unproven)
	})
}

// issueOwn has the members accept Quorate's new certificate before it takes the place of the former one.
func (x Executor) issueOwn(ctx context.Context, request world.CertificateRequest, now time.Time) error {
	client := x.Etcd.Certificates
	request.Former = client.Stored()
	files, err := client.Issuer.Issue(request, now)
	if err != nil {
		return err
	}
	if err := client.Prove(ctx, x.Etcd.Route, request, files); err != nil {
		return fmt.Errorf("%s: %s on the management host: %w", world.FormerCertificateKept, request.Files.CertFile, err)
	}
	return client.Store(files, request.Authorities)
}

// replace installs certificates in place of certificates that work. From the first change until the proof has passed, the host records them as
// unproven, so the run that follows a kill puts the former certificates back.
func (x Executor) replace(ctx context.Context, s host.Session, step world.Step, issued [][]world.File, unproven []byte) error {
	if step.Proof != nil {
		if _, err := x.prove(ctx, step); err != nil {
			return err
		}
	}
	paths := pairPaths(step.Requests())
	if err := s.BeginReplacement(ctx, paths, unproven); err != nil {
		return err
	}
	outcome, cause := "nothing was changed", s.Put(ctx, slices.Concat(issued...))
	for i := 0; i < len(step.Requests()) && cause == nil; i++ {
		request := step.Requests()[i]
		outcome, cause = world.FormerCertificateKept+": "+step.Host().HostSpec.Path(request.Files.CertFile), x.Etcd.Certificates.Prove(ctx, x.Etcd.Route, request, issued[i])
	}
	if cause == nil {
		return s.EndReplacement(ctx, nil)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), putBackTimeout)
	defer cancel()
	if err := s.EndReplacement(ctx, paths); err != nil {
		return fmt.Errorf("%w, and the former certificate is not back yet: %w", cause, err)
	}
	return fmt.Errorf("%s: %w", outcome, cause)
}

// updateTrust writes a member's CA files. Connections that are open would go on working without an authority that they need, so new ones
// must first show that none of the ports needs an authority that is dropped.
func (x Executor) updateTrust(ctx context.Context, change *world.TrustChange) error {
	var files []world.File
	for _, f := range change.Files {
		if err := x.Etcd.Certificates.ProveTrust(ctx, x.Etcd.Route, change.Handshakes, f.Authorities); err != nil {
			return notYet(fmt.Sprintf("%s keeps its present authorities, since %s", change.Host.HostSpec.Path(f.Path), err))
		}
		files = append(files, world.File{Path: f.Path, Content: world.Bundle(f.Authorities)})
	}
	return x.onHost(ctx, change.Host, func(s host.Session) error { return s.Put(ctx, files) })
}

// restoreCertificates takes back a replacement that was cut short.
func (x Executor) restoreCertificates(ctx context.Context, step world.Step) error {
	return x.onHost(ctx, step.Host(), func(s host.Session) error { return s.EndReplacement(ctx, pairPaths(step.Requests())) })
}

func pairPaths(requests []world.CertificateRequest) []string {
	var paths []string
	for _, request := range requests {
		paths = append(paths, request.Files.KeyFile, request.Files.CertFile)
	}
	return slices.Compact(paths)
}
