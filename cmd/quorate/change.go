package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

const defaultTimeout = 30 * time.Minute

type verb func(*reconciler.Reconciler, context.Context, reconciler.RunOptions) (report.Outcome, error)

func (c *cli) changeCommands() []*cobra.Command {
	return []*cobra.Command{
		c.applyCommand(), c.maintainCommand(), c.recoverCommand(), c.acceptCommand(),
		c.nodeCommand("forget", "Forget a host that is gone for good, so that Quorate no longer waits to clean it up", (*reconciler.Reconciler).Forget),
		c.nodeCommand("retry", "Let a machine's failed remediation begin again, or end the machine's cooldown", (*reconciler.Reconciler).Retry),
		c.changeCommand("stop [DIR]", "Stop every member until the next apply", (*reconciler.Reconciler).Stop),
		c.changeCommand("destroy [DIR]", "Stop every member, set its data aside in quarantine, and forget the cluster", (*reconciler.Reconciler).Destroy),
		c.changeCommand("purge [DIR]", "Permanently delete the data that Quorate has set aside in quarantine", (*reconciler.Reconciler).Purge),
	}
}

func (c *cli) nodeCommand(name, short string, do func(*reconciler.Reconciler, context.Context, string, reconciler.RunOptions) (report.Outcome, error)) *cobra.Command {
	var node string
	cmd := c.changeCommand(name+" [DIR] --node NAME", short, func(r *reconciler.Reconciler, ctx context.Context, opts reconciler.RunOptions) (report.Outcome, error) {
		return do(r, ctx, node, opts)
	})
	cmd.Flags().StringVar(&node, "node", "", "act on the node with this `name`")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if node == "" {
			return usageError(cmd, errors.New("--node is needed"))
		}
		return nil
	}
	return cmd
}

func (c *cli) acceptCommand() *cobra.Command {
	var clusterID, commit, lostWrites, lostClients string
	accept := c.changeCommand("accept [DIR] --cluster-id ID | --commit SHA | --lost-writes NODE | --lost-clients NODE",
		"Accept a cluster that was restored by hand, a rewritten git history, lost writes or lost clients",
		func(r *reconciler.Reconciler, ctx context.Context, opts reconciler.RunOptions) (report.Outcome, error) {
			switch {
			case commit != "":
				return r.AcceptCommit(ctx, commit, opts)
			case lostWrites != "":
				return r.AcceptLostWrites(ctx, lostWrites, opts)
			case lostClients != "":
				return r.AcceptLostClients(ctx, lostClients, opts)
			}
			return r.AcceptCluster(ctx, clusterID, opts)
		})
	accept.Flags().StringVar(&clusterID, "cluster-id", "", "manage the cluster with this `ID` from now on; status prints the ID")
	accept.Flags().StringVar(&commit, "commit", "", "let the watcher follow the commit with this `SHA`, which it has refused")
	accept.Flags().StringVar(&lostWrites, "lost-writes", "", "give up the writes that this `NODE`'s fenced member took and that the recovery did not keep")
	accept.Flags().StringVar(&lostClients, "lost-clients", "", "let this `NODE`'s member go although clients may know no other endpoint; in place of a node, give plain-http or old-authority to let a change of TLS cut clients off")
	accept.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if given := slices.DeleteFunc([]string{clusterID, commit, lostWrites, lostClients}, func(value string) bool { return value == "" }); len(given) != 1 {
			return usageError(cmd, errors.New("exactly one of --cluster-id, --commit, --lost-writes and --lost-clients is needed"))
		}
		return nil
	}
	return accept
}

func (c *cli) changeCommand(use, short string, do verb) *cobra.Command {
	var yes bool
	var timeout time.Duration
	var undo string
	cmd := c.onCluster(&cobra.Command{
		Use: use, Short: short,
		Long: short + ".\n\nQuorate shows its plan, and asks before it changes anything.\n" +
			"The exit code is 3 if Quorate has done what was safe, and the rest is blocked, is held or has timed out.",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		if timeout < 0 {
			return usageError(cmd, errors.New("--timeout is negative"))
		}
		surviveClosedPipe()
		ctx := cmd.Context()
		defer c.explainInterrupt(ctx)()
		outcome, err := do(r, ctx, reconciler.RunOptions{
			Timeout: timeout, UndoCommit: undo, Unasked: yes, Progress: c.progress,
			Confirm: func(plan report.Plan) error { return c.confirm(ctx, plan, yes) },
		})
		if err != nil {
			return err
		}
		if len(outcome.Remaining.Blocked) > 0 {
			c.exit = exitBlocked
		}
		return c.conclude(cmd.Name(), outcome)
	})
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "go ahead without asking")
	cmd.Flags().DurationVar(&timeout, "timeout", defaultTimeout, "give up on the remaining steps after this long; 0 means no limit")
	cmd.Flags().StringVar(&undo, "undo-commit", "", "use the files even if they lack the commit with this `SHA`, which a watcher has applied")
	return cmd
}

func (c *cli) confirm(ctx context.Context, plan report.Plan, yes bool) error {
	switch {
	case c.output == text:
		if _, err := fmt.Fprintf(c.stdout, "%s\n\n", plan); err != nil && !yes {
			return err
		}
	case !yes:
		c.tell(plan.String() + "\n")
	}
	if yes {
		return nil
	}
	if !term.IsTerminal(int(c.stdin.Fd())) {
		return errors.New("none of this plan was done: there is no terminal to ask on. Add --yes to go ahead")
	}
	_, _ = fmt.Fprint(c.stderr, "Go ahead? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("none of this plan was done: the answer was not yes")
		}
		return nil
	}
}

// progress ignores a failure to print, which is no reason to leave a cluster half changed.
func (c *cli) progress(event report.Event) {
	if c.output == jsonText {
		_ = c.encode(event, "")
	} else {
		c.tell(event.String())
	}
}

// conclude prints how a run ended. In JSON each blocker is printed as an event, so that every line has the same shape.
func (c *cli) conclude(command string, outcome report.Outcome) error {
	if c.output == text {
		if outcome.Done > 0 {
			c.tell("")
		}
		// A recovery that is blocked from the start has shown no plan yet. Show it now, because a person needs its list of sources to decide.
		if outcome.Done == 0 && (outcome.Remaining.Recovery != nil || outcome.Remaining.Restore != nil) {
			return c.print(outcome.Remaining)
		}
		return c.print(outcome)
	}
	for _, p := range outcome.Remaining.Warnings {
		c.tell("warning: " + p.String())
	}
	for _, p := range outcome.Remaining.Blocked {
		if err := c.encode(report.Event{
			FormatVersion: report.FormatVersion, Time: time.Now().UTC(), Action: command + ".blocked", Node: p.Node,
			Result: report.Failed, Message: p.Message, Code: p.Code, Remedy: p.Remedy,
		}, ""); err != nil {
			return err
		}
	}
	return nil
}
