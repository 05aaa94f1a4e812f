package planner

import (
	"fmt"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func (m *model) command(verb string, flags ...string) string {
	return world.Command(verb, m.opts.Target, flags...)
}

func (m *model) acceptCommand(id world.ClusterID) string {
	return m.command("accept", "--cluster-id", id.String())
}

func (m *model) forgetCommand(node string) string {
	return m.command("forget", "--node", world.ShellWord(node))
}

func nodes(members []*member) string {
	names := make([]string, len(members))
	for i, x := range members {
		names[i] = x.node
	}
	return strings.Join(names, ", ")
}

func urls(list []string) string { return strings.Join(list, ", ") }

func thenTolerates(failures int) string {
	return fmt.Sprintf("then tolerates %s", world.Count(failures, "failure"))
}
