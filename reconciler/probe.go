package reconciler

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd/liveness"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// ProbeOptions are the options of Probe.
type ProbeOptions struct {
	// Endpoint is a metrics, peer or client URL of the member.
	Endpoint string
	// Timeout is for the whole probe. The default is 5 seconds.
	Timeout time.Duration
	// TLS is for an https endpoint. Without a CAFile, the system's authorities are trusted.
	TLS schema.CertFiles
}

// Probe finds out whether one member is alive, whatever its peers are doing. A member that is not alive
// is reported in the result. The error is only for options that cannot be used, and for the end of ctx.
func Probe(ctx context.Context, opts ProbeOptions) (report.Liveness, error) {
	if opts.Timeout < 0 {
		return report.Liveness{}, fmt.Errorf("the timeout %s is negative. Give a duration such as 5s", opts.Timeout)
	}
	target, err := liveness.NewTarget(opts.Endpoint, opts.TLS)
	if err != nil {
		return report.Liveness{}, err
	}
	start := time.Now()
	verdict := liveness.Probe(ctx, target, cmp.Or(opts.Timeout, 5*time.Second))
	result := report.Liveness{
		FormatVersion: report.FormatVersion, ObservedAt: start.UTC(), Endpoint: target.URL,
		Alive: verdict.Fault == nil, Asked: verdict.Asked, Reads: verdict.Reads, Seconds: time.Since(start).Seconds(),
	}
	if f := verdict.Fault; f != nil {
		if ctx.Err() != nil {
			return report.Liveness{}, fmt.Errorf("the probe of %s was interrupted: %w", target.URL, context.Cause(ctx))
		}
		result.Problem = &report.Problem{Code: string(f.Code), Message: f.Message, Remedy: f.Remedy}
	}
	return result, nil
}
