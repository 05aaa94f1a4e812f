package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

const defaultHostTimeout = 30 * time.Minute

func (c *cli) maintainCommand() *cobra.Command {
	var opts reconciler.MaintainOptions
	var check, cancel bool
	cmd := c.changeCommand("maintain [DIR] -- COMMAND... | --check --node NAME | --cancel", "Run a command, such as a reboot, on one member's host at a time",
		func(r *reconciler.Reconciler, ctx context.Context, run reconciler.RunOptions) (report.Outcome, error) {
			if cancel {
				return r.CancelMaintain(ctx, run)
			}
			opts.RunOptions = run
			return r.Maintain(ctx, opts)
		})
	cmd.Long += "\nQuorate stops at the first failure. To go on from there, run maintain again with the same arguments."
	cmd.Example = "  quorate maintain prod -- systemctl reboot\n  quorate maintain prod --check --node cp1"
	flags := cmd.Flags()
	flags.StringArrayVar(&opts.Nodes, "node", nil, "work only on the node with this `name`; may be repeated (default: every member, with the leader last)")
	flags.BoolVar(&check, "check", false, "change nothing; exit 0 if the cluster can spare the hosts of the named nodes now, and 3 if it cannot")
	flags.BoolVar(&cancel, "cancel", false, "give up an unfinished maintain, so that watch and apply can act on the held node again")
	flags.DurationVar(&opts.HostTimeout, "host-timeout", defaultHostTimeout, "give up on a host whose command and reboot take longer than this; 0 means no limit")
	// Each host has a limit of its own, and the usual limit for a whole run could end in the middle of the last host's reboot.
	timeout := flags.Lookup("timeout")
	timeout.DefValue = "0s"
	_ = timeout.Value.Set(timeout.DefValue) // This fails only for text that is no duration.
	cmd.MarkFlagsMutuallyExclusive("check", "cancel")
	cmd.MarkFlagsMutuallyExclusive("node", "cancel")

	// Everything after -- belongs to the command, even if it looks like one of Quorate's flags.
	split := func(args []string) (own, command []string) {
		if at := cmd.ArgsLenAtDash(); at >= 0 {
			return args[:at], args[at:]
		}
		return args, nil
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if own, _ := split(args); len(own) > 1 {
			return usageError(cmd, fmt.Errorf("the argument %q is one too many. Put -- before the command", own[1]))
		}
		return nil
	}
	change := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch args, opts.Command = split(args); {
		case (check || cancel) && len(opts.Command) > 0:
			return usageError(cmd, errors.New("--check and --cancel run no command"))
		case opts.HostTimeout < 0:
			return usageError(cmd, errors.New("--host-timeout is negative"))
		case check && len(opts.Nodes) == 0:
			return usageError(cmd, errors.New("--check needs --node"))
		case check:
			return c.checkHosts(cmd, args, opts.Nodes)
		case !cancel && len(opts.Command) == 0:
			return usageError(cmd, errors.New("a command is needed after --, unless you give --check or --cancel"))
		}
		return change(cmd, args)
	}
	return cmd
}

func (c *cli) checkHosts(cmd *cobra.Command, args, nodes []string) error {
	if err := notEmpty(cmd, "state-dir", "cluster"); err != nil {
		return err
	}
	r, err := c.open(args)
	if err != nil {
		return err
	}
	plan, err := r.CheckHosts(cmd.Context(), nodes)
	switch {
	case err != nil:
		return err
	case len(plan.Blocked) > 0:
		c.exit = exitBlocked
	case c.output == text:
		_, err := fmt.Fprintf(c.stdout, "Cluster %s can spare %s now.\n", plan.Cluster, strings.Join(nodes, " and "))
		return err
	}
	return c.print(plan)
}
