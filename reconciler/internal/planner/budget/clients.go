package budget

import (
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Dependent is some clients that may have no endpoint left after a disruption.
type Dependent struct {
	// Detail is a clause that names the clients, and says why they depend on the member. Remedy is a sentence.
	Detail, Remedy string
	// Passing is true if the clients are expected to stop depending on the member by themselves.
	Passing bool
}

// keepsClients wants every client to keep an endpoint. A member that does not serve is of no use to a client, and its repair comes first.
func (b Budget) keepsClients(g Grant) *Refusal {
	d := g.disruption
	if len(d.Dependents) == 0 || len(b.where(d.hitsServing)) == 0 {
		return nil
	}
	holding := world.Filter(d.Dependents, func(c Dependent) bool { return !c.Passing })
	if len(holding) == 0 {
		refusal := refuse(KeepsClients, world.StepPending, d.Dependents[0].Detail, "Wait until the clients can use another member.")
		refusal.Passing = true
		return refusal
	}
	var details, remedies []string
	for _, c := range holding {
		if details = append(details, c.Detail); !slices.Contains(remedies, c.Remedy) {
			remedies = append(remedies, c.Remedy)
		}
	}
	accept := world.Command("accept", b.Target, "--lost-clients", world.ShellWord(d.Node))
	return refuse(KeepsClients, world.LastEndpoint, fmt.Sprintf("%s could leave clients without an endpoint: %s", d.doing(), strings.Join(details, "; ")),
		fmt.Sprintf("%s To go on even if those clients are cut off, run %s.", strings.Join(remedies, " "), accept))
}
