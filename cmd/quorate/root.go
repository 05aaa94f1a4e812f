package main

import (
	"runtime/debug"

	"github.com/spf13/cobra"
)

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "quorate",
		Short: "Keep an etcd cluster, its data dirs and its subnets the way CUE files say",
		Long: `Keep an etcd cluster, its data dirs and its subnets the way CUE files say.

To try it:  quorate init --local lab && quorate apply lab`,
		Version:       version(),
		SilenceErrors: true, SilenceUsage: true,
	}
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(c.initCommand(), c.validateCommand(), c.schemaCommand())
	root.AddCommand(c.planCommand(), c.statusCommand(), c.observeCommand(), c.historyCommand())
	root.AddCommand(c.changeCommands()...)
	root.AddCommand(c.snapshotCommand(), c.watchCommand())
	root.AddCommand(c.switchCommands()...)
	root.AddCommand(c.importCommand(), c.probeCommand())
	return root
}

// version is the module's, which for a build from a checkout names the commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "unknown"
}
