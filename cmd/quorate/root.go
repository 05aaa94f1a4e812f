package main

import "github.com/spf13/cobra"

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "quorate",
		Short: "Make an etcd cluster, its data dirs and its subnets match CUE files",
		Long: `Quorate makes an etcd cluster, its data dirs and its subnets match CUE files.
Most commands take DIR, the folder with those files. The default is the current folder.

To try Quorate on this machine:  quorate init --local lab && quorate apply lab`,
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
