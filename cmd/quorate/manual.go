package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// manualCommand is for packagers. It is hidden, and no part of the contract.
func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use: "man-pages FOLDER", Short: "Write a man page for each command", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return err
			}
			for _, each := range append(listed(cmd.Root()), cmd.Root()) {
				if err := os.WriteFile(filepath.Join(args[0], pageName(each)+".1"), []byte(manPage(each)), 0o644); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// listed are the subcommands that a manual describes. Those of the shell completion are left to its own help.
func listed(cmd *cobra.Command) (all []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			if all = append(all, sub); sub.Name() != "completion" {
				all = append(all, listed(sub)...)
			}
		}
	}
	return all
}

// nameBelow is the words that lead from a command to one of its subcommands.
func nameBelow(cmd, sub *cobra.Command) string {
	return strings.TrimPrefix(sub.CommandPath(), cmd.CommandPath()+" ")
}

// option is a flag as a manual shows it.
type option struct {
	name, spelling, meaning string
}

var flagUsage = regexp.MustCompile(`(?m)^ +((?:-\w, )?--(\S+)(?: \S.*?)??)   +(\S.*)$`)

// optionsOf parses the lines that --help prints, so that the manual has the same words and defaults.
func optionsOf(cmd *cobra.Command) (options []option) {
	for _, line := range flagUsage.FindAllStringSubmatch(cmd.Flags().FlagUsages(), -1) {
		if line[2] != "help" {
			options = append(options, option{name: line[2], spelling: line[1], meaning: line[3]})
		}
	}
	return options
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "`", `\(ga`, "'", `\(aq`, "\n\n", "\n.PP\n", "\n.", "\n\\&.")

func roff(text string) string { return `\&` + roffEscapes.Replace(text) }

func manPage(cmd *cobra.Command) string {
	var page strings.Builder
	// A page has no date, so that two builds give the same bytes.
	fmt.Fprintf(&page, ".TH %s 1 \"\" \"quorate %s\" \"Quorate Manual\"\n.nh\n.ad l\n", strings.ToUpper(pageName(cmd)), cmd.Root().Version)
	fmt.Fprintf(&page, ".SH NAME\n%s \\- %s\n", pageName(cmd), roffEscapes.Replace(cmd.Short))
	usage := cmd.UseLine()
	if cmd.HasAvailableSubCommands() {
		usage = cmd.CommandPath() + " COMMAND [flags]"
	}
	fmt.Fprintf(&page, ".SH SYNOPSIS\n.B %s\n.SH DESCRIPTION\n%s\n", roff(usage), roff(strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+"."))))
	for i, sub := range listed(cmd) {
		if i == 0 {
			page.WriteString(".SH COMMANDS\n")
		}
		fmt.Fprintf(&page, ".TP\n.B %s\n%s\n", roff(nameBelow(cmd, sub)), roff(sub.Short))
	}
	for i, o := range optionsOf(cmd) {
		if i == 0 {
			page.WriteString(".SH OPTIONS\n")
		}
		fmt.Fprintf(&page, ".TP\n.B %s\n%s\n", roff(o.spelling), roff(o.meaning))
	}
	if cmd.Example != "" {
		fmt.Fprintf(&page, ".SH EXAMPLES\n.nf\n%s\n.fi\n", roff(cmd.Example))
	}
	page.WriteString(".SH SEE ALSO\n")
	if cmd.HasParent() {
		page.WriteString(".BR quorate (1)\n")
	} else {
		page.WriteString("Each command has a page, such as\n.BR quorate\\-plan (1).\nThe whole manual is in\n.IR /usr/share/doc/quorate .\n")
	}
	return page.String()
}
