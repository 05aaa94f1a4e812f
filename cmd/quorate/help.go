package main

import (
	"slices"

	"github.com/spf13/cobra"
)

// task is a heading of `quorate --help`, with the commands under it.
type task struct {
	title    string
	commands []string
}

var tasks = []task{
	{"Write the files:", []string{"init", "import", "validate", "schema", "authority"}},
	{"Look at the cluster:", []string{"status", "plan", "history", "observe", "probe"}},
	{"Make the cluster match the files:", []string{"apply", "watch", "pause", "resume", "maintain"}},
	{"Back up, and get data back:", []string{"snapshot", "backup", "restore", "recover"}},
	{"Make the decisions that Quorate leaves to a person:", []string{"accept", "forget", "retry"}},
	{"Stop or give up a cluster:", []string{"stop", "destroy", "purge"}},
}

// examples are for the commands that have no example of their own.
var examples = map[string]string{
	"accept":    "quorate accept prod --lost-clients cp3",
	"apply":     "quorate apply prod",
	"authority": "quorate authority prod",
	"backup":    "quorate backup list prod",
	"destroy":   "quorate destroy lab",
	"forget":    "quorate forget prod --node cp3",
	"observe":   "quorate observe prod > observed.json",
	"pause":     `quorate pause prod --reason "network change"`,
	"plan":      "quorate plan prod --save plan.json",
	"purge":     "quorate purge prod",
	"recover":   "quorate recover prod",
	"resume":    "quorate resume prod",
	"retry":     "quorate retry prod --node worker7",
	"schema":    "quorate schema",
	"snapshot":  "quorate snapshot prod",
	"status":    "quorate status prod --deep",
	"stop":      "quorate stop lab",
	"validate":  "quorate validate prod",
	"version":   "quorate version",
	"watch":     "quorate watch prod --listen 9379",
}

// arrangeHelp groups the commands by task, and gives each an example.
func arrangeHelp(root *cobra.Command) {
	for _, t := range tasks {
		root.AddGroup(&cobra.Group{ID: t.title, Title: t.title})
	}
	for _, cmd := range root.Commands() {
		if i := slices.IndexFunc(tasks, func(t task) bool { return slices.Contains(t.commands, cmd.Name()) }); i >= 0 {
			cmd.GroupID = tasks[i].title
		}
		if example, has := examples[cmd.Name()]; has {
			cmd.Example = "  " + example
		}
	}
}
