package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

const pruneUsage = "also remove members and subnets that are merely missing from the files, within the limits of policy.maxPrune"

// dryRun is a plan that was only printed.
type dryRun struct {
	report.Plan
}

func (d dryRun) String() string { return d.Plan.String() + " Nothing was changed." }

func (c *cli) planCommand() *cobra.Command {
	var opts reconciler.PlanOptions
	var detailed bool
	var observed string
	show := func(plan report.Plan, err error) error {
		if err != nil {
			return err
		}
		return c.showPlan(plan, detailed)
	}
	cmd := c.onCluster(&cobra.Command{
		Use:   "plan [DIR]",
		Short: "Show what apply would do, and change nothing",
		Long:  "Show what apply would do, and change nothing.\n\nThe command exits 3 if something is blocked or held.",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		return show(r.Plan(cmd.Context(), opts))
	})
	live := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := notEmpty(cmd, "save", "observed"); err != nil {
			return err
		}
		if observed == "" {
			return live(cmd, args)
		}
		return show(planObserved(cmd, args, observed, opts))
	}
	cmd.Flag("output").Value = planFormat{&c.output}
	cmd.Flags().BoolVar(&opts.Prune, "prune", false, pruneUsage)
	cmd.Flags().BoolVar(&detailed, "detailed-exitcode", false, "exit 2 if there are steps and nothing is blocked")
	cmd.Flags().StringVar(&opts.Save, "save", "", "also write the plan to this `file`, for apply --plan")
	cmd.Flags().StringVar(&observed, "observed", "", "plan from the output of observe in this `file or URL`, and contact no member and no host")
	return cmd
}

func planObserved(cmd *cobra.Command, args []string, source string, opts reconciler.PlanOptions) (report.Plan, error) {
	for _, name := range []string{"state-dir", "cluster"} {
		if cmd.Flag(name).Changed {
			return report.Plan{}, usageError(cmd, fmt.Errorf("--observed uses no state folder, so leave out --%s", name))
		}
	}
	dir, err := folder(args)
	if err != nil {
		return report.Plan{}, err
	}
	config, err := schema.Load(dir)
	if err != nil {
		return report.Plan{}, fmt.Errorf("the configuration in %s cannot be used:\n%w", dir, err)
	}
	return reconciler.PlanObserved(cmd.Context(), config, source, opts)
}

func (c *cli) showPlan(plan report.Plan, detailed bool) error {
	if len(plan.Blocked) > 0 {
		c.exit = exitBlocked
	} else if detailed && len(plan.Steps) > 0 {
		c.exit = exitChanges
	}
	if c.output == markdown {
		_, err := fmt.Fprintln(c.stdout, plan.Markdown(time.Now()))
		return err
	}
	return c.print(dryRun{plan})
}

func (c *cli) statusCommand() *cobra.Command {
	var deep bool
	cmd := c.onCluster(&cobra.Command{
		Use:   "status [DIR]",
		Short: "Show the members, their data dirs, the subnets and the fault tolerance",
		Long:  "Show the members, their data dirs, the subnets and the fault tolerance.\n\nThe command exits 0 if the cluster is Healthy, 3 if it is Degraded, and 4 if it is Unavailable.",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		look := r.Status
		if deep {
			look = r.DeepStatus
		}
		status, err := look(cmd.Context())
		if err != nil {
			return err
		}
		switch status.Health {
		case report.Healthy:
		case report.Degraded, report.Stale:
			c.exit = exitDegraded
		case report.Unavailable:
			c.exit = exitUnavailable
		}
		return c.print(status)
	})
	cmd.Flags().BoolVar(&deep, "deep", false, "also name a slow disk or link, list the largest key prefixes, and compare the members' data; each voter reads its whole database for the comparison")
	return cmd
}

func (c *cli) observeCommand() *cobra.Command {
	return c.onCluster(&cobra.Command{
		Use:   "observe [DIR]",
		Short: "Print everything that a plan is made from, as JSON",
		Long:  "Print everything that a plan is made from.\n\nThe output is JSON whatever --output says, and holds no secrets.",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		observed, err := r.Observe(cmd.Context())
		if err != nil {
			return err
		}
		var indented bytes.Buffer
		if err := json.Indent(&indented, observed, "", "  "); err != nil {
			return err
		}
		_, err = fmt.Fprintln(c.stdout, &indented)
		return err
	})
}
