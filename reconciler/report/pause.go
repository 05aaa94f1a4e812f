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
	// It is recorded in StateDir, in etcd if InEtcd, and on the hosts of OnNodes.
	StateDir string    `json:"stateDir"`
	InEtcd   bool      `json:"inEtcd"`
	OnNodes  []string  `json:"onNodes"`
	Watchers []Answer  `json:"watchers"`
	Warnings []Problem `json:"warnings"`
}

// Answer is one watcher's. One that has acknowledged a pause has no step in flight.
type Answer struct {
	Watcher
	Acknowledged bool `json:"acknowledged"`
	// Detail says why it has not.
	Detail string `json:"detail,omitempty"`
}

// String renders it as text.
func (p Pause) String() string {
	var out page
	headline, places := "Cluster %s is no longer paused.", "Recorded in "+p.StateDir
	if p.Paused {
		headline = "Watchers of cluster %s are paused until resume."
	}
	if p.InEtcd {
		places += ", in etcd"
	}
	if len(p.OnNodes) > 0 {
		places += ", and on the hosts of " + strings.Join(p.OnNodes, ", ")
	}
	out.paragraph(fmt.Sprintf(headline, p.Cluster), places+".")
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
		out.paragraph("No watcher is running. One that starts obeys this.")
	default:
		out.paragraph("No watcher runs on this state folder. One that starts obeys this.")
	}
	out.problems("Warnings", p.Warnings)
	return out.text()
}

func (w Watcher) cells() []string {
	return []string{w.Host, fmt.Sprintf("process %d", w.PID), w.StateDir}
}
