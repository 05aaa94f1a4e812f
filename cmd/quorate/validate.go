package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

type validation struct {
	FormatVersion int       `json:"formatVersion"`
	Valid         bool      `json:"valid"`
	Cluster       string    `json:"cluster,omitempty"`
	Nodes         int       `json:"nodes"`
	Members       int       `json:"members"`
	Errors        []finding `json:"errors"`
	Warnings      []finding `json:"warnings"`
}

type finding struct {
	Code    string `json:"code"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Field   string `json:"field"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
}

func findings(problems []schema.Problem) []finding {
	out := make([]finding, len(problems))
	for i, p := range problems {
		out[i] = finding(p)
	}
	return out
}

func (v validation) String() string {
	var out strings.Builder
	for _, w := range v.Warnings {
		fmt.Fprintf(&out, "warning: %s\n", schema.Problem(w))
	}
	verdict := "is valid"
	if len(v.Warnings) > 0 {
		verdict = "loads, but read each warning above before you apply it"
	}
	fmt.Fprintf(&out, "The configuration of cluster %s %s. Nodes: %d, of which etcd members: %d.", v.Cluster, verdict, v.Nodes, v.Members)
	return out.String()
}

func validationOf(config *schema.Config) validation {
	v := validation{FormatVersion: report.FormatVersion, Valid: true, Cluster: config.Cluster.Name, Errors: findings(nil), Warnings: findings(config.Warnings)}
	for _, n := range config.Nodes {
		if n.State != schema.StateAbsent {
			if v.Nodes++; n.Role == schema.RoleEtcd {
				v.Members++
			}
		}
	}
	return v
}

func (c *cli) validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "validate [DIR]", Short: "Check the files for mistakes, without contacting any host", Args: atMost(1),
		Long: `Check the files for mistakes, without contacting any host.

The command exits 1 if the files cannot be used. A warning leaves the exit code 0, although a plan may be blocked for the same cause.`,
		RunE: func(_ *cobra.Command, args []string) error {
			dir, err := folder(args)
			if err != nil {
				return err
			}
			config, err := schema.Load(dir)
			if err == nil {
				return c.print(validationOf(config))
			}
			if mistakes, ok := errors.AsType[*schema.Error](err); ok && c.output == jsonText {
				err = cmp.Or(err, c.print(validation{FormatVersion: report.FormatVersion, Errors: findings(mistakes.Problems), Warnings: findings(nil)}))
			}
			return fmt.Errorf("the configuration in %s is not valid:\n%w", dir, err)
		},
	}
	c.outputFlag(cmd)
	return cmd
}

func (c *cli) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use: "schema", Short: "Print the CUE schema, for cue vet and editors", Args: atMost(0),
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprint(c.stdout, schema.Source())
			return err
		},
	}
}
