package main

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

const pruneUsage = "also remove members and subnets that are merely missing from the files, within policy.maxPrune"

// dryRun is a plan that was only printed.
type dryRun struct {
	report.Plan
}

func (d dryRun) String() string { return d.Plan.String() + " Nothing was changed." }

func (c *cli) planCommand() *cobra.Command {
	var opts reconciler.PlanOptions
	var detailed bool
	cmd := c.onCluster(&cobra.Command{
		Use:   "plan [DIR]",
		Short: "Show what apply would do, and change nothing",
		Long:  "Show what apply would do, and change nothing.\n\nExits 3 if something is blocked or held.",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		plan, err := r.Plan(cmd.Context(), opts)
		if err != nil {
			return err
		}
		if len(plan.Blocked) > 0 {
			c.exit = exitBlocked
		} else if detailed && len(plan.Steps) > 0 {
			c.exit = exitChanges
		}
		return c.print(dryRun{plan})
	})
	cmd.Flags().BoolVar(&opts.Prune, "prune", false, pruneUsage)
	cmd.Flags().BoolVar(&detailed, "detailed-exitcode", false, "exit 2 if there are steps and nothing is blocked")
	return cmd
}

func (c *cli) statusCommand() *cobra.Command {
	return c.onCluster(&cobra.Command{
		Use:   "status [DIR]",
		Short: "Show the members, their data dirs, the subnets and the fault tolerance",
		Long:  "Show the members, their data dirs, the subnets and the fault tolerance.\n\nExits 0 if Healthy, 3 if Degraded, 4 if Unavailable.",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		status, err := r.Status(cmd.Context())
		if err != nil {
			return err
		}
		switch status.Health {
		case report.Healthy:
		case report.Degraded:
			c.exit = exitDegraded
		case report.Unavailable:
			c.exit = exitUnavailable
		}
		return c.print(status)
	})
}

func (c *cli) observeCommand() *cobra.Command {
	return c.onCluster(&cobra.Command{
		Use:   "observe [DIR]",
		Short: "Print everything that a plan is made from, as JSON in either format",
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
