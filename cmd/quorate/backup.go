package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

func (c *cli) backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup", Short: "List the backups, test them with a trial restore, or get the issuer's key from them", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New("backup needs a subcommand: list, verify or issuer-key. To take a backup, run `quorate snapshot DIR`"))
		},
	}
	cmd.AddCommand(c.backupListCommand(), c.backupVerifyCommand(), c.issuerKeyCommand())
	return cmd
}

func (c *cli) tellEvent(event report.Event) { c.tell(event.String()) }

func (c *cli) backupListCommand() *cobra.Command {
	opts := reconciler.ListOptions{Progress: c.tellEvent}
	cmd := c.onCluster(&cobra.Command{
		Use: "list [DIR]", Short: "Show which moments can be restored, and when keys were deleted",
		Long: `Show the spans of time that the backups can restore, and the gaps between those spans.

With --prefix, the command also shows the largest bursts of deletions under that prefix. It finds
them in the change log and in etcd's own history. The command exits 3 if a backup store cannot be listed or searched.`,
		Example: "  quorate backup list prod --prefix /registry/secrets/ --since 2h",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		listed, err := r.ListBackups(cmd.Context(), opts)
		if err != nil {
			return err
		}
		if listed.Deletions != nil && listed.Deletions.Incomplete || slices.ContainsFunc(listed.Warnings, func(p report.Problem) bool { return p.Code == "backup-store-unreachable" }) {
			c.exit = exitBlocked
		}
		return c.print(listed)
	})
	prefixFlag(cmd, &opts.Prefixes, "search for deletions of the keys that begin with this `text`; may be repeated")
	cmd.Flags().Func("since", "leave out the spans and deletions that ended before this `time`; give "+timeForms, func(text string) (err error) {
		opts.Since, err = parseSince(text, time.Now())
		return err
	})
	return cmd
}

// prefixFlag refuses an empty prefix, which is usually an unset shell variable and would mean every key.
func prefixFlag(cmd *cobra.Command, prefixes *[]string, usage string) {
	cmd.Flags().Func("prefix", usage, func(text string) error {
		if *prefixes = append(*prefixes, text); text == "" {
			return errors.New("give the beginning of the keys, such as /registry/secrets/prod/")
		}
		return nil
	})
}

// atFlag takes a whole number as a revision.
func atFlag(cmd *cobra.Command, set func(reconciler.Moment), usage string) {
	cmd.Flags().Func("at", usage+"; give a revision, or "+timeForms, func(text string) error {
		if revision, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil && revision > 0 {
			set(reconciler.Moment{Revision: revision})
			return nil
		} else if err == nil {
			return errors.New("a revision is at least 1")
		}
		at, err := parseSince(strings.TrimSpace(text), time.Now())
		if set(reconciler.Moment{Time: at}); err != nil {
			return fmt.Errorf("%w, or a revision", err)
		}
		return nil
	})
}

func (c *cli) backupVerifyCommand() *cobra.Command {
	opts := reconciler.RunOptions{Progress: c.tellEvent}
	cmd := c.onCluster(&cobra.Command{
		Use: "verify [DIR]", Short: "Test the latest backup: restore it privately, and compare it with the cluster",
		Long: `Restore the latest backup of each store into an etcd that no client can reach, and compare
the restored data with the cluster. This test is called a drill.

The command changes nothing in the cluster or the stores. It exits 1 unless every store passes.`,
		Example: "  quorate backup verify prod",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		if opts.Timeout < 0 {
			return usageError(cmd, errors.New("--timeout is negative"))
		}
		outcome, err := r.VerifyBackups(cmd.Context(), opts)
		if err != nil {
			return err
		}
		if len(outcome.Problems) > 0 {
			c.exit = exitError
		}
		return c.print(outcome)
	})
	cmd.Flags().DurationVar(&opts.Timeout, "timeout", defaultTimeout, "give up after this long; 0 means no limit")
	return cmd
}

func (c *cli) issuerKeyCommand() *cobra.Command {
	return c.onCluster(&cobra.Command{
		Use: "issuer-key [DIR]", Short: "Restore the key of etcd.tls.issuer from the encrypted backups",
		Long: `Restore the key of etcd.tls.issuer from the encrypted backups.

Use this command on a new management host. The command never replaces a file.`,
		Example: "  quorate backup issuer-key prod",
	}, func(cmd *cobra.Command, r *reconciler.Reconciler) error {
		return r.RestoreIssuerKey(cmd.Context(), reconciler.RunOptions{Progress: c.progress})
	})
}

func (c *cli) restoreCommand() *cobra.Command {
	var asked reconciler.RestoreOptions
	cmd := c.changeCommand("restore [DIR] --prefix PREFIX --at TIME|REVISION", "Put deleted keys back into the running cluster, from etcd's history or the backups",
		func(r *reconciler.Reconciler, ctx context.Context, opts reconciler.RunOptions) (report.Outcome, error) {
			asked.RunOptions = opts
			return r.Restore(ctx, asked)
		})
	// A restore does not act on what the files declare, so their age does not matter.
	cmd.Flag("undo-commit").Hidden = true
	cmd.Example = "  quorate restore prod --prefix /registry/secrets/shop/ --at 10m"
	prefixFlag(cmd, &asked.Prefixes, "restore the keys that begin with this `text`; may be repeated")
	atFlag(cmd, func(m reconciler.Moment) { asked.At = m }, "restore the keys as they were at this `moment`")
	cmd.Flags().BoolVar(&asked.Overwrite, "overwrite", false, "also reset the keys that have changed since that moment")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if len(asked.Prefixes) == 0 || !cmd.Flags().Changed("at") {
			return usageError(cmd, errors.New("--prefix and --at are both needed. To find the moment for --at, run `quorate backup list DIR --prefix PREFIX`"))
		}
		return nil
	}
	return cmd
}
