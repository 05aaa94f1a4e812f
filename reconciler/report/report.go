// Package report holds the documents that Quorate prints. Each is JSON with a
// format version, and its text is rendered from the same value.
//
// IDs are hexadecimal, as etcdctl prints them. Fields, and the values of
// actions and codes, may be added in later releases; none is renamed or removed.
package report

import "time"

// FormatVersion is the version of every document in this package.
const FormatVersion = 1

// Problem is a blocker or a warning, with its remedy.
type Problem struct {
	Code string `json:"code"`
	// Node is empty for a problem of the whole cluster.
	Node    string `json:"node"`
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
	// Brief is the short form of a long message. In JSON it appears only as the summary of a status's cause.
	Brief string `json:"-"`
}

// Summary is the state of the cluster when it was observed.
type Summary struct {
	FormatVersion int       `json:"formatVersion"`
	ObservedAt    time.Time `json:"observedAt"`
	Cluster       string    `json:"cluster"`
	// ClusterID is empty when there is no cluster.
	ClusterID string `json:"clusterID"`
	// Declared counts the members in the files, and Serving the voters that have just served a linearizable read.
	Declared int `json:"declared"`
	Voters   int `json:"voters"`
	Serving  int `json:"serving"`
	// FaultTolerance is how many more voters can fail without the loss of quorum.
	FaultTolerance int `json:"faultTolerance"`
	// RefusesWrites is true while etcd has an alarm.
	RefusesWrites bool `json:"refusesWrites,omitempty"`
}

// Plan is what a command would do, in order, and what it cannot.
type Plan struct {
	Summary
	// Adopts is true when the cluster exists and apply would begin to manage it.
	Adopts bool `json:"adopts"`
	// Recovery is set in the plan of a recovery.
	Recovery *Recovery `json:"recovery,omitempty"`
	// Restore is set in the plan of a restore.
	Restore  *Restore  `json:"restore,omitempty"`
	Steps    []Step    `json:"steps"`
	Blocked  []Problem `json:"blocked"`
	Warnings []Problem `json:"warnings"`
}

// Step is one change.
type Step struct {
	// Action is named subject.verb, such as "member.add".
	Action string `json:"action"`
	// Node is empty for a step on the whole cluster.
	Node   string `json:"node"`
	Reason string `json:"reason"`
	// Disruptive steps take something away. During one with Downtime, the cluster does not serve.
	Disruptive bool `json:"disruptive"`
	Downtime   bool `json:"downtime"`
}

// Result is how far a step has come.
type Result string

// The results. Done comes once for each step that finished.
const (
	Started Result = "started"
	Waiting Result = "waiting"
	Failed  Result = "failed"
	Done    Result = "done"
)

// Event is one line of a running command's progress.
type Event struct {
	FormatVersion int       `json:"formatVersion"`
	Time          time.Time `json:"time"`
	Action        string    `json:"action"`
	Node          string    `json:"node"`
	Result        Result    `json:"result"`
	// Message is the step's reason, what it waits for, why it failed, or what it has found.
	Message string `json:"message,omitempty"`
	// Seconds is the time since the step started.
	Seconds float64 `json:"seconds"`
	// Code and Remedy are set on the events that report a blocker.
	Code   string `json:"code,omitempty"`
	Remedy string `json:"remedy,omitempty"`
}

// Outcome is how a command that changes something ended.
type Outcome struct {
	// Done counts the steps that finished.
	Done int `json:"done"`
	// Remaining is the plan as of the last observation. It has steps only if the command gave up on them.
	Remaining Plan `json:"remaining"`
}

// Health judges the cluster against the files.
type Health string

// The states of health.
const (
	// Healthy: every declared member serves, and there is nothing to do or to clear.
	Healthy Health = "Healthy"
	// Degraded: there is a quorum, and at least one problem.
	Degraded Health = "Degraded"
	// Unavailable: no member served a linearizable read.
	Unavailable Health = "Unavailable"
)

// Status is the state of the members, their data dirs and the subnets.
type Status struct {
	Summary
	Health   Health    `json:"health"`
	Members  []Member  `json:"members"`
	DataDirs []DataDir `json:"dataDirs"`
	// Cause is nil when the cluster is healthy.
	Cause *Cause `json:"cause,omitempty"`
	// Certificates and Authorities are left out without TLS.
	Certificates []Certificate `json:"certificates,omitempty"`
	Authorities  []Authority   `json:"authorities,omitempty"`
	// Subnets is nil when they are not managed, or cannot be read.
	Subnets *Subnets `json:"subnets,omitempty"`
	// Machines is nil when the files have no remediation.
	Machines *Machines `json:"machines,omitempty"`
	// Backup is nil when there is no cluster.
	Backup *Backup `json:"backup,omitempty"`
	// Comparison is set by a deep status.
	Comparison *Comparison `json:"comparison,omitempty"`
	// Latency and Contents are set by a deep status too, if a member serves.
	Latency  *Latency  `json:"latency,omitempty"`
	Contents *Contents `json:"contents,omitempty"`
	// Watchers are the one on this state folder, and those that etcd lists.
	Watchers []Watcher `json:"watchers"`
	Problems []Problem `json:"problems"`
	Warnings []Problem `json:"warnings"`
}

// Member is one etcd member.
type Member struct {
	// Name is etcd's name for it, or its node's if it has never started.
	Name string `json:"name"`
	Node string `json:"node"`
	ID   string `json:"id"`
	// Alive: it answered, with or without a quorum. Serving: it also served a linearizable read.
	Alive      bool     `json:"alive"`
	Serving    bool     `json:"serving"`
	Leader     bool     `json:"leader"`
	Learner    bool     `json:"learner"`
	Version    string   `json:"version"`
	PeerURLs   []string `json:"peerURLs"`
	ClientURLs []string `json:"clientURLs"`
	// Maintenance is true if the node's state is "maintenance", or `quorate maintain` is at work on its host.
	Maintenance bool `json:"maintenance,omitempty"`
	// Detail describes the member's state in words.
	Detail string `json:"detail"`
	Vitals Vitals `json:"vitals"`
}

// DataDir is one declared or remembered data dir.
type DataDir struct {
	Node string `json:"node"`
	Path string `json:"path"`
	// State is one of empty, current, removed, foreign, half-initialised, corrupt, unreadable, not-mounted and unknown.
	State  string `json:"state"`
	Detail string `json:"detail"`
	// MemberID and ClusterID are those in its log, and empty if it has none.
	MemberID    string   `json:"memberID"`
	ClusterID   string   `json:"clusterID"`
	Running     bool     `json:"running"`
	CleanupOwed bool     `json:"cleanupOwed"`
	Quarantined []string `json:"quarantined"`
}

// Subnets counts the nodes' subnets.
type Subnets struct {
	// Wanted is how many nodes should have one, and Present how many of those do.
	Wanted  int `json:"wanted"`
	Present int `json:"present"`
	// Used and Capacity are for the scarcest address family.
	Used     int64 `json:"used"`
	Capacity int64 `json:"capacity"`
}
