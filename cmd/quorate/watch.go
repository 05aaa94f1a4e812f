package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

const (
	defaultPoll = 30 * time.Second
	minPoll     = 100 * time.Millisecond
)

func (c *cli) watchCommand() *cobra.Command {
	var opts reconciler.WatchOptions
	var git reconciler.Git
	cmd := &cobra.Command{
		Use: "watch [DIR | --git URL]", Short: "Run a watcher, which keeps the cluster matching the files",
		Long: `Run a watcher, which keeps the cluster matching the files until you stop the watcher.

A watcher asks no questions. It leaves the creation of a cluster, a recovery and any step that causes
downtime to a person, and it waits while a person's command changes the cluster.

On SIGHUP, the watcher reads the files or fetches the branch at once. On SIGTERM, the watcher
finishes the steps in flight and exits 0.`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if err := checkWatchFlags(cmd, git); err != nil {
				return err
			}
			if opts.Options, err = c.options(); err != nil {
				return err
			}
			if opts.Cluster = c.cluster; git.URL != "" {
				opts.Git = &git
			}
			if len(args) > 0 || opts.Git == nil && opts.Cluster == "" {
				if opts.Dir, err = folder(args); err != nil {
					return err
				}
			}
			surviveClosedPipe()
			opts.Refresh, opts.Progress = c.hangups(), c.progress
			defer c.explainInterrupt(cmd.Context())()
			err = reconciler.Watch(cmd.Context(), opts)
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		},
	}
	c.clusterFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&git.URL, "git", "", "in place of DIR, follow the git repository at this `URL`")
	flags.StringVar(&git.Branch, "branch", "", "follow this `branch` (default: the remote's HEAD)")
	flags.StringVar(&git.Path, "path", "", "read the files from this `folder` of the repository (default: the repository's root)")
	flags.DurationVar(&git.Poll, "poll", defaultPoll, "wait this long between two fetches")
	flags.BoolVar(&git.RequireSigned, "require-signed", false, "use only commits that are signed by a key that your git trusts")
	flags.StringVar(&opts.Listen, "listen", "", "serve the status page, /status, /metrics, /healthz and /observed at this `address`; a port without a host listens on loopback")
	flags.BoolVar(&opts.DryRun, "dry-run", false, "only report what would be done")
	return cmd
}

func checkWatchFlags(cmd *cobra.Command, git reconciler.Git) error {
	if err := notEmpty(cmd, "state-dir", "cluster", "git", "branch", "path", "listen"); err != nil {
		return err
	}
	for _, name := range []string{"branch", "path", "poll", "require-signed"} {
		if cmd.Flag(name).Changed && git.URL == "" {
			return usageError(cmd, fmt.Errorf("--%s needs --git", name))
		}
	}
	if git.Poll < minPoll {
		return usageError(cmd, fmt.Errorf("--poll is less than %s", minPoll))
	}
	return nil
}

// hangups keeps SIGHUP from ending the command, and delivers it on the returned channel instead.
func (c *cli) hangups() <-chan struct{} {
	received, passed := make(chan os.Signal, 1), make(chan struct{})
	c.outlivesHangup.Store(true)
	signal.Notify(received, syscall.SIGHUP)
	go func() {
		for range received {
			passed <- struct{}{}
		}
	}()
	return passed
}

type switchVerb func(*reconciler.Reconciler, context.Context, reconciler.PauseOptions) (report.Pause, error)

func (c *cli) switchCommands() []*cobra.Command {
	return []*cobra.Command{
		c.switchCommand("pause [DIR]", "Keep every watcher from changing anything, until you run resume", (*reconciler.Reconciler).Pause),
		c.switchCommand("resume [DIR]", "Let the watchers go on after a pause", (*reconciler.Reconciler).Resume),
	}
}

func (c *cli) switchCommand(use, short string, do switchVerb) *cobra.Command {
	var opts reconciler.PauseOptions
	cmd := &cobra.Command{
		Use: use, Short: short,
		Long: short + `.

The command asks no question, and needs neither git nor etcd. It exits 3 if a watcher has not
acknowledged the order, or if the order could be recorded only in the state folder.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := notEmpty(cmd, "state-dir", "cluster"); err != nil {
				return err
			}
			if opts.Timeout <= 0 {
				return usageError(cmd, errors.New("--timeout is not positive"))
			}
			r, err := c.openOrRecall(args)
			if err != nil {
				return err
			}
			result, err := do(r, cmd.Context(), opts)
			if err != nil {
				return err
			}
			unheard := !result.InEtcd && len(result.OnNodes) == 0 && len(result.Watchers) == 0
			if unheard || slices.ContainsFunc(result.Watchers, func(a report.Answer) bool { return !a.Acknowledged }) {
				c.exit = exitBlocked
			}
			return c.print(result)
		},
	}
	c.clusterFlags(cmd)
	cmd.Flags().StringVar(&opts.Reason, "reason", "", "record this reason in the audit log, and show it to whoever checks the watchers")
	cmd.Flags().DurationVar(&opts.Timeout, "timeout", 15*time.Second, "wait this long for the watchers to acknowledge")
	cmd.Flags().BoolP("yes", "y", false, "has no effect, since the command asks no question")
	return cmd
}

// openOrRecall opens the cluster for pause and resume. If the files do not load, it uses
// the last good ones, because a bad edit must not prevent a pause.
func (c *cli) openOrRecall(args []string) (*reconciler.Reconciler, error) {
	r, err := c.open(args)
	if !errors.As(err, new(*schema.Error)) || c.cluster != "" {
		return r, err
	}
	dir := strings.Join(args, "")
	opts, _ := c.options()
	if r, unknown := reconciler.RecallDir(dir, opts); unknown == nil {
		c.tell(fmt.Sprintf("The files in %s cannot be used, so Quorate uses the last good files.", cmp.Or(dir, "this folder")))
		return r, nil
	}
	return nil, err
}
