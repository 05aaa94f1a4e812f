package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/schema"
)

// cli is one run of the command.
type cli struct {
	stdin          *os.File
	stdout, stderr io.Writer
	exit           exitCode

	output            format
	stateDir, cluster string

	// outlivesHangup is set by a command that has its own use for SIGHUP.
	outlivesHangup atomic.Bool
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w. See `%s --help`", err, cmd.CommandPath())
}

func atMost(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > n {
			return usageError(cmd, fmt.Errorf("the argument %q is one too many", args[n]))
		}
		return nil
	}
}

// folder is the DIR argument. An empty one is usually an unset shell variable, and must not mean "here".
func folder(args []string) (string, error) {
	if len(args) == 0 {
		return ".", nil
	}
	if args[0] == "" {
		return "", errors.New("DIR is empty. Name the configuration's folder, or leave DIR out to use the current folder")
	}
	return args[0], nil
}

// format is the value of -o.
type format string

const (
	text     format = "text"
	jsonText format = "json"
	markdown format = "markdown"
)

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "text|json" }

func (f *format) Set(value string) error {
	if *f = format(value); *f != text && *f != jsonText {
		return errors.New("the formats are text and json")
	}
	return nil
}

// planFormat is the value of -o on plan, which alone has markdown.
type planFormat struct{ *format }

func (f planFormat) Type() string { return "text|json|markdown" }

func (f planFormat) Set(value string) error {
	if *f.format = format(value); *f.format != text && *f.format != jsonText && *f.format != markdown {
		return errors.New("the formats are text, json and markdown")
	}
	return nil
}

// notEmpty refuses a flag that was given no value. That is usually an unset shell variable, and must not mean the default.
func notEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return usageError(cmd, fmt.Errorf("--%s is empty", name))
		}
	}
	return nil
}

func (c *cli) outputFlag(cmd *cobra.Command) {
	c.output = text
	cmd.Flags().VarP(&c.output, "output", "o", "print the result in this format")
	// This fails only if the flag does not exist, or already has a completion.
	_ = cmd.RegisterFlagCompletionFunc("output", func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return strings.Split(cmd.Flag("output").Value.Type(), "|"), cobra.ShellCompDirectiveNoFileComp
	})
}

func (c *cli) clusterFlags(cmd *cobra.Command) {
	c.outputFlag(cmd)
	cmd.Flags().StringVar(&c.stateDir, "state-dir", "", "use this state `folder`, whatever $QUORATE_STATE_DIR and cluster.stateDir say")
	cmd.Flags().StringVar(&c.cluster, "cluster", "", "in place of DIR, use the files that Quorate has kept in the state folder of the cluster with this `name`")
	cmd.Args = atMost(1)
}

// onCluster adds the argument, the flags and the loading that every command on a cluster shares.
func (c *cli) onCluster(cmd *cobra.Command, run func(*cobra.Command, *reconciler.Reconciler) error) *cobra.Command {
	c.clusterFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := notEmpty(cmd, "state-dir", "cluster"); err != nil {
			return err
		}
		r, err := c.open(args)
		if err != nil {
			return err
		}
		return run(cmd, r)
	}
	return cmd
}

func (c *cli) options() (reconciler.Options, error) {
	self, err := os.Executable()
	if err != nil {
		err = fmt.Errorf("cannot find this program, which has the builtin etcd: %w", err)
	}
	return reconciler.Options{StateDir: c.stateDir, BuiltinEtcd: self}, err
}

func (c *cli) open(args []string) (*reconciler.Reconciler, error) {
	opts, err := c.options()
	if err != nil {
		return nil, err
	}
	if c.cluster != "" {
		if len(args) > 0 {
			return nil, errors.New("DIR and --cluster both name the files to use. Give only one of the two")
		}
		return reconciler.Recall(c.cluster, opts)
	}
	dir, err := folder(args)
	if err != nil {
		return nil, err
	}
	config, err := schema.Load(dir)
	if err != nil {
		return nil, fmt.Errorf("the configuration in %s cannot be used, so nothing was changed:\n%w\n%s", dir, err, keptFilesHint(dir, opts))
	}
	return reconciler.New(config, opts)
}

// keptFilesHint says how to go on with the last good files of a folder whose files do not load.
func keptFilesHint(dir string, opts reconciler.Options) string {
	if kept, err := reconciler.RecallDir(dir, opts); err == nil {
		return fmt.Sprintf("To use the last good files instead, run `quorate status %s`. The other commands take the same flags in place of the folder.", kept.KeptFlags())
	}
	return "To use the files of the last apply instead, give --cluster NAME in place of the folder. " +
		"If the files set cluster.stateDir, also give the full path of that folder as --state-dir."
}

// print writes a result to stdout, in the chosen format.
func (c *cli) print(document fmt.Stringer) error {
	if c.output == jsonText {
		return c.encode(document, "  ")
	}
	_, err := fmt.Fprintln(c.stdout, document)
	return err
}

func (c *cli) encode(document fmt.Stringer, indent string) error {
	encoder := json.NewEncoder(c.stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	return encoder.Encode(document)
}

// tell writes a line to stderr. If that fails, there is nowhere left to say so.
func (c *cli) tell(line string) { _, _ = fmt.Fprintln(c.stderr, line) }
