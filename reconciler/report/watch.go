package report

import "time"

// Stale is the health in a WatchStatus whose observation is too old to vouch for, or has yet to be made.
const Stale Health = "Stale"

// WatchStatus is what a running watcher knows. Its problems include those of the source.
type WatchStatus struct {
	Status
	// AgeSeconds is the age of the observation when this document was made. Past StaleAfterSeconds, Stale is true.
	AgeSeconds        float64 `json:"ageSeconds"`
	StaleAfterSeconds float64 `json:"staleAfterSeconds"`
	Stale             bool    `json:"stale"`
	// Role is what this watcher is doing.
	Role   Role   `json:"role"`
	Source Source `json:"source"`
	// Hold is set while `pause` or `stop` keeps watchers from acting.
	Hold *Hold `json:"hold,omitempty"`
	// Steps is the pending plan.
	Steps []Step `json:"steps"`
	// Running has the last event of each step that this watcher has in flight. Its time is that of the step's start.
	Running []Event `json:"running"`
	// Target is the shell words that name this cluster in a command, on the watcher's host.
	Target string `json:"target"`
	// Timeline has the last periods in which the cluster was not healthy, oldest first.
	Timeline []Period `json:"timeline"`
	Trends   []Trend  `json:"trends"`
	// ComparedAt is when a watcher on this state folder last compared the members' data.
	ComparedAt time.Time `json:"comparedAt,omitzero"`
	// History is the end of the audit log, oldest first.
	History []Record `json:"history"`
}

// Role is what a watcher is doing.
type Role string

// The roles. Only an active watcher changes the cluster.
const (
	RoleActive Role = "active"
	// RoleStandby: another watcher acts, or this one's files are older than those last applied.
	RoleStandby Role = "standby"
	// RolePaused: `pause` or `stop` holds it.
	RolePaused Role = "paused"
	// RoleYielding: a person's command is at work.
	RoleYielding Role = "yielding"
	RoleDryRun   Role = "dry-run"
)

// Source is where the files in force came from.
type Source struct {
	// Location is a folder, or a repository's URL without its credentials.
	Location string `json:"location"`
	// Branch and Path are set for a repository.
	Branch string `json:"branch,omitempty"`
	Path   string `json:"path,omitempty"`
	// Commit is nil if the files did not come from a git commit.
	Commit *Commit `json:"commit,omitempty"`
	// LoadedAt is when these files came into force, and CheckedAt when the source was last read or fetched with success.
	LoadedAt  time.Time `json:"loadedAt"`
	CheckedAt time.Time `json:"checkedAt,omitzero"`
	// Problem is why newer files, if there are any, are not in force.
	Problem *Problem `json:"problem,omitempty"`
}

// Commit is a git commit.
type Commit struct {
	ID      string    `json:"id"`
	Author  string    `json:"author"`
	Subject string    `json:"subject"`
	Time    time.Time `json:"time"`
}

// Hold is a person's order that no watcher may act.
type Hold struct {
	// Command is "pause", "stop" or "destroy".
	Command string    `json:"command"`
	Since   time.Time `json:"since"`
	// By is user@host.
	By     string `json:"by"`
	Reason string `json:"reason,omitempty"`
}

// Watcher is one running `watch`.
type Watcher struct {
	Host     string    `json:"host"`
	PID      int       `json:"pid"`
	StateDir string    `json:"stateDir"`
	Since    time.Time `json:"since"`
	Role     Role      `json:"role"`
	// RoleSince is when the watcher took its role, and Since when it started.
	RoleSince time.Time `json:"roleSince"`
	// Commit is the commit of the watcher's files, or empty if they did not come from git.
	Commit string `json:"commit,omitempty"`
}

// Record is one line of the audit log.
type Record struct {
	Event
	// Reason is why the step was planned.
	Reason string `json:"reason"`
	// Commit and Author identify the commit of the files. They are empty if the files did not come from git.
	Commit string `json:"commit"`
	Author string `json:"author"`
	// Command is the verb that ran, such as "apply" or "watch", and By is user@host.
	Command string `json:"command"`
	By      string `json:"by"`
}
