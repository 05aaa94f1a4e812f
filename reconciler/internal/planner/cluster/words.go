package cluster

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// LongAPIOutage is how long the API server must be unavailable before the machines get time to report again. It is less than an outage takes
// to make Nodes Unknown. Shorter gaps must not count, or an API server that is slow now and then would put every remediation off for ever.
const LongAPIOutage = 30 * time.Second

// TooFewRun describes a cluster whose members only have to be started. It says so if a person has stopped them.
func TooFewRun(stop world.Hold) string {
	const message = "too few members run for a quorum"
	if !stop.On {
		return message
	}
	return message + ", since " + WhoHolds(stop)
}

// deeds say what each command that holds the watchers has done. A message does not show that command, since nobody should paste it.
var deeds = map[string]string{
	"pause": "paused the watchers", "stop": "stopped the cluster", "destroy": "began to destroy the cluster", world.RecoverCommand: "began a recovery",
}

// WhoHolds says who has held the watchers, when and why.
func WhoHolds(hold world.Hold) string {
	text := fmt.Sprintf("%s %s at %s", hold.By, cmp.Or(deeds[hold.Command], "held the watchers"), hold.At.Format(time.RFC3339))
	if hold.Reason != "" {
		text += ": " + hold.Reason
	}
	return text
}

// Command returns a quorate command for this cluster, as a remedy shows it.
func (cl *Cluster) Command(verb string, flags ...string) string {
	return world.Command(verb, cl.Options.Target, flags...)
}

// AcceptCommand returns the command that accepts the cluster with that ID.
func (cl *Cluster) AcceptCommand(id world.ClusterID) string {
	return cl.Command("accept", "--cluster-id", id.String())
}

// ForgetCommand returns the command that forgets the node.
func (cl *Cluster) ForgetCommand(node string) string {
	return cl.Command("forget", "--node", world.ShellWord(node))
}

// Nodes lists the members' nodes for a message.
func Nodes(members []*Member) string {
	names := make([]string, len(members))
	for i, x := range members {
		names[i] = x.Node
	}
	return strings.Join(names, ", ")
}

// URLs lists URLs for a message.
func URLs(list []string) string { return strings.Join(list, ", ") }
