package reconciler

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/importer"
	"github.com/quorate/quorate/reconciler/internal/planner/subnets"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// ImportOptions are the options of Import. Paths are absolute, and go into the configuration as they are.
type ImportOptions struct {
	// Endpoints are client URLs of the cluster.
	Endpoints []string
	// Name is the cluster's. The default is the one under which Quorate manages it already, or else "imported".
	Name string
	// TLS and Auth are nil if the members do not ask for them.
	TLS  *schema.CertFiles
	Auth *schema.Auth
	// CAKeyFile is the key of the authority in TLS.CAFile. With it, the configuration has an issuer, which gives new members their certificates.
	CAKeyFile string
	// SSH is how the members' hosts are reached, and its Host is ignored. If it is nil,
	// members on loopback are looked for on this host, and no other host is read.
	SSH *schema.SSH
	// Network has what is not to be detected about the subnets. The store "none" leaves them unmanaged.
	Network schema.Network
	// BuiltinEtcd is as in Options.
	BuiltinEtcd string
}

// Import returns the text of one CUE file that describes a running cluster, and
// warnings about it. It changes nothing. If a plan on that file would not be
// empty, or the file would leave something out, the error lists every cause.
func Import(ctx context.Context, opts ImportOptions) (cue []byte, warnings []report.Problem, err error) {
	asked := importer.Options{
		Endpoints: opts.Endpoints, Name: opts.Name, SSH: opts.SSH, Network: opts.Network,
		Client: schema.Client{TLS: opts.TLS, Auth: opts.Auth},
	}
	if opts.CAKeyFile != "" {
		asked.Client.Issuer = &schema.Issuer{CertFile: cmp.Or(opts.TLS, &schema.CertFiles{}).CAFile, KeyFile: opts.CAKeyFile}
	}
	if err := asked.Check(); err != nil {
		return nil, nil, err
	}
	client, err := etcd.NewClient(asked.Client, "")
	if err != nil {
		return nil, nil, err
	}
	pool := shell.NewPool()
	defer pool.Close()
	client.Tunnel = pool.Dial
	survey, err := importer.Read(ctx, client, pool, asked)
	if err != nil {
		return nil, nil, err
	}
	result := importer.Describe(survey, asked)
	problems, warnings := convert(result.Problems, problemOf), convert(result.Warnings, problemOf)
	if len(problems) == 0 {
		plan, err := firstPlan(ctx, result.Config, survey, opts.BuiltinEtcd)
		if err != nil {
			return nil, nil, err
		}
		problems, warnings = unfinished(plan), append(warnings, plan.Warnings...)
	}
	if len(problems) > 0 {
		return nil, nil, fmt.Errorf("the cluster cannot be imported as it is, and nothing was changed:\n  %s", strings.Join(convert(problems, report.Problem.String), "\n  "))
	}
	return result.CUE, warnings, nil
}

// firstPlan is what plan would say with an empty state folder. Where no host may be read, it covers only the subnets.
func firstPlan(ctx context.Context, config *schema.Config, survey *importer.Survey, builtinEtcd string) (report.Plan, error) {
	const target = "DIR"
	if !survey.HostsUnread {
		// A plan writes nothing, so the folder never comes to exist.
		stateDir := filepath.Join(os.TempDir(), "quorate-import-"+rand.Text())
		return newReconciler(config, Options{BuiltinEtcd: builtinEtcd}, stateDir, target).Plan(ctx, PlanOptions{})
	}
	if config.Network == nil {
		return report.Plan{}, nil
	}
	plan := subnets.Plan(subnets.Input{Network: *config.Network, Nodes: config.Nodes, Store: survey.Store, Now: time.Now(), Target: target}).Plan
	return report.Plan{
		Steps: convert(plan.Steps, func(s world.Step) report.Step {
			return report.Step{Action: string(s.Action), Node: s.Node, Reason: s.Reason}
		}),
		Blocked: convert(plan.Blocked, problemOf), Warnings: convert(plan.Warnings, problemOf),
	}, nil
}

// unfinished returns all that a plan would do, cannot do, or would change at a member's next start.
func unfinished(plan report.Plan) []report.Problem {
	// With an issuer, the first apply issues Quorate's own certificate and renews those that are due, which restarts nothing.
	steps := convert(slices.DeleteFunc(slices.Clone(plan.Steps), func(s report.Step) bool { return s.Action == string(world.CertificateIssue) }), func(s report.Step) report.Problem {
		return report.Problem{
			Code: "plan-not-empty", Node: s.Node, Message: fmt.Sprintf("the first plan would have the step %s (%s)", s.Action, s.Reason),
			Remedy: "Make that change by hand, and import again.",
		}
	})
	changed := slices.DeleteFunc(slices.Clone(plan.Warnings), func(p report.Problem) bool { return p.Code != string(world.SettingsChanged) })
	return slices.Concat(steps, plan.Blocked, changed)
}
