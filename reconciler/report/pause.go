package report

import (
	"fmt"
	"strings"
)

// Pause is how far a pause or a resume has come.
type Pause struct {
	FormatVersion int    `json:"formatVersion"`
	Cluster       string `json:"cluster"`
	// Paused is false after a resume.
	Paused bool `json:"paused"`
	// The order is recorded in StateDir unless NotInStateDir is set, in etcd if InEtcd is true, and on the hosts of OnNodes.
	StateDir      string    `json:"stateDir"`
	NotInStateDir bool      `json:"notInStateDir,omitempty"`
	InEtcd        bool      `json:"inEtcd"`
	OnNodes       []string  `json:"onNodes"`
	Watchers      []Answer  `json:"watchers"`
	Warnings      []Problem `json:"warnings"`
}

// Answer is one watcher's response. A watcher that has acknowledged a pause has no running step.
type Answer struct {
	Watcher
	Acknowledged bool `json:"acknowledged"`
	// Detail says why the watcher has not acknowledged.
	Detail string `json:"detail,omitempty"`
}

// String renders the result as text.
func (p Pause) String() string {
	var out page
	headline := "Cluster %s is no longer paused."
	if p.Paused {
		headline = "Watchers of cluster %s are paused until resume."
	}
	var places []string
	if !p.NotInStateDir {
		places = append(places, "in "+p.StateDir)
	}
	if p.InEtcd {
		places = append(places, "in etcd")
	}
	if hosts := "on the hosts of " + strings.Join(p.OnNodes, ", "); len(p.OnNodes) > 0 {
		if len(places) > 0 {
			hosts = "and " + hosts
		}
		places = append(places, hosts)
	}
	out.paragraph(fmt.Sprintf(headline, p.Cluster), "Recorded "+strings.Join(places, ", ")+".")
	var rows [][]string
	for _, a := range p.Watchers {
		answer := "acknowledged"
		if !a.Acknowledged {
			answer = "NOT acknowledged: " + a.Detail
		}
		rows = append(rows, append(a.cells(), answer))
	}
	switch out.table("Watchers", rows); {
	case len(rows) > 0:
	case p.InEtcd:
		out.paragraph("No watcher is running. A watcher that starts later obeys this command.")
	default:
		out.paragraph("No watcher runs on this state folder. A watcher that starts later obeys this command.")
	}
	out.problems("Warnings", p.Warnings)
	return out.text()
}

func (w Watcher) cells() []string {
	return []string{w.Host, fmt.Sprintf("process %d", w.PID), w.StateDir}
}
