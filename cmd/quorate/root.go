package main

import "github.com/spf13/cobra"

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "quorate",
		Short: "Keep an etcd cluster, its data dirs and its subnets the way CUE files say",
		Long: `Keep an etcd cluster, its data dirs and its subnets the way CUE files say.

To try it:  quorate init --local lab && quorate apply lab`,
		Version:       thisBuild().Version,
		SilenceErrors: true, SilenceUsage: true,
	}
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(c.initCommand(), c.authorityCommand(), c.validateCommand(), c.schemaCommand())
	root.AddCommand(c.planCommand(), c.statusCommand(), c.observeCommand(), c.historyCommand())
	root.AddCommand(c.changeCommands()...)
	root.AddCommand(c.restoreCommand(), c.snapshotCommand(), c.backupCommand(), c.watchCommand())
	root.AddCommand(c.switchCommands()...)
	root.AddCommand(c.importCommand(), c.probeCommand(), c.versionCommand(), manualCommand())
	arrangeHelp(root)
	return root
}
