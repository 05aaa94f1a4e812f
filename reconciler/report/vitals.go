package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Cause is the main reason why a cluster is not healthy.
type Cause struct {
	Kind CauseKind `json:"kind"`
	// Node is empty unless the cause is one node's.
	Node    string `json:"node"`
	Summary string `json:"summary"`
	// Since is zero unless a watcher on this state folder has seen the cause begin, or a person's command began it.
	Since time.Time `json:"since,omitzero"`
}

// CauseKind sorts the causes.
type CauseKind string

// The kinds of cause, the gravest first.
const (
	// CauseUnavailable: no member serves.
	CauseUnavailable CauseKind = "unavailable"
	// CauseAlarm: etcd refuses writes.
	CauseAlarm CauseKind = "alarm"
	// CauseMember: a voter does not serve.
	CauseMember CauseKind = "member"
	// CauseProblem: something else is blocked.
	CauseProblem CauseKind = "problem"
	// CauseFiles: a watcher cannot use the newest files.
	CauseFiles CauseKind = "files"
	// CauseChange: the files ask for steps that are yet to be done.
	CauseChange CauseKind = "change"
)

// IsOutage reports whether the cluster or one of its members is out of service.
func (k CauseKind) IsOutage() bool {
	return k == CauseUnavailable || k == CauseAlarm || k == CauseMember
}

// Period is a time during which the cluster was not healthy, for one cause.
type Period struct {
	Cause
	Health Health `json:"health"`
	// Until is zero while the period lasts.
	Until time.Time `json:"until,omitzero"`
}

// Vitals are the measurements of one member. A figure that is not known is 0.
type Vitals struct {
	// DBSize is the size of the database file in bytes, and DBInUse the part that a defragmentation keeps.
	DBSize  int64 `json:"dbSize,omitempty"`
	DBInUse int64 `json:"dbInUse,omitempty"`
	Quota   int64 `json:"quota,omitempty"`
	// FullInSeconds is the time until the database reaches its quota, at the present growth.
	FullInSeconds float64 `json:"fullInSeconds,omitempty"`
	// FsyncSeconds and CommitSeconds are 99th percentiles, and RoundTripSeconds is the time of the slowest link to a peer.
	FsyncSeconds     float64 `json:"fsyncSeconds,omitempty"`
	CommitSeconds    float64 `json:"commitSeconds,omitempty"`
	RoundTripSeconds float64 `json:"roundTripSeconds,omitempty"`
	LagEntries       int64   `json:"lagEntries,omitempty"`
	// ClockSkewSeconds is how far its clock is sure to be ahead of the middle one of the members' clocks.
	ClockSkewSeconds float64  `json:"clockSkewSeconds,omitempty"`
	Volumes          []Volume `json:"volumes,omitempty"`
}

// Volume is the room on the volume of a member's data dir, or of its separate log.
type Volume struct {
	Path string `json:"path"`
	Log  bool   `json:"log,omitempty"`
	Size int64  `json:"size"`
	Free int64  `json:"free"`
	// Inodes is 0 on a file system that has no fixed number of them.
	Inodes     int64 `json:"inodes,omitempty"`
	FreeInodes int64 `json:"freeInodes,omitempty"`
}

// Trend is one member's figures over the last hour, oldest first.
type Trend struct {
	ID     string  `json:"id"`
	Points []Point `json:"points"`
}

// Point is one moment of a Trend. A figure that was not known is 0.
type Point struct {
	Time         time.Time `json:"time"`
	DBSize       int64     `json:"dbSize,omitempty"`
	FsyncSeconds float64   `json:"fsyncSeconds,omitempty"`
}

// Latency is what a deep status has measured with test requests.
type Latency struct {
	// Seconds is how long it measured.
	Seconds float64         `json:"seconds"`
	Members []MemberLatency `json:"members"`
	// Findings are sentences that name each slow disk and link. There is none if nothing is slow.
	Findings []string `json:"findings"`
}

// MemberLatency is one member's part of a Latency. A time that was not measured is 0.
type MemberLatency struct {
	Node string `json:"node"`
	// ProposalSeconds is the median time of a request that passes through the log as a write does, as Quorate's host sees it.
	ProposalSeconds float64 `json:"proposalSeconds"`
	// FsyncSeconds and CommitSeconds are means.
	FsyncSeconds  float64 `json:"fsyncSeconds"`
	CommitSeconds float64 `json:"commitSeconds"`
	// ToLeaderSeconds is the round trip between a follower and the leader.
	ToLeaderSeconds float64 `json:"toLeaderSeconds"`
	// Detail says why a request failed.
	Detail string `json:"detail,omitempty"`
}

// Contents is what fills the database of the member that a deep status has read. It has no value and no whole key.
type Contents struct {
	Node    string `json:"node"`
	DBSize  int64  `json:"dbSize"`
	DBInUse int64  `json:"dbInUse"`
	// Keys and Bytes count the present keys that were read, with their values. The rest of DBInUse is history and the database's own structure.
	Keys  int64 `json:"keys"`
	Bytes int64 `json:"bytes"`
	// Prefixes are the largest, in order.
	Prefixes []Prefix `json:"prefixes"`
	// Incomplete says why not every key was read.
	Incomplete string `json:"incomplete,omitempty"`
}

// Prefix is the present keys below one prefix. An empty Prefix stands for all the keys that have no slash.
type Prefix struct {
	Prefix string `json:"prefix"`
	Keys   int64  `json:"keys"`
	Bytes  int64  `json:"bytes"`
	// Writes is how often those keys were written since they were created.
	Writes int64 `json:"writes"`
}

// lead is the first lines of a status: the health with its cause, and the count of the voters.
func (s Status) lead() []string {
	c := s.Cause
	if c == nil {
		line := fmt.Sprintf("%s. %s", s.Health, s.headline())
		var codes []string
		for _, p := range s.Warnings {
			if !slices.Contains(codes, p.Code) {
				codes = append(codes, p.Code)
			}
		}
		if len(codes) > 0 {
			return []string{line, fmt.Sprintf("See the %s below: %s.", world.Count(len(s.Warnings), "warning"), strings.Join(codes, ", "))}
		}
		return []string{line}
	}
	since := ""
	if !c.Since.IsZero() {
		since = fmt.Sprintf(" since %s (%s ago)", c.Since.UTC().Format(time.RFC3339), world.Rounded(max(s.ObservedAt.Sub(c.Since), 0).Round(time.Second)))
	}
	return []string{fmt.Sprintf("%s%s: %s.", s.Health, since, strings.TrimSuffix(c.Summary, ".")), s.headline()}
}

// Database says how large the database is, such as "1.2 GiB of 2.0 GiB". It is "-" if that is not known.
func (v Vitals) Database() string {
	switch {
	case v.DBSize == 0:
		return "-"
	case v.Quota == 0:
		return world.Bytes(v.DBSize)
	}
	return world.Bytes(v.DBSize) + " of " + world.Bytes(v.Quota)
}

func duration(seconds float64) string {
	switch d := time.Duration(seconds * float64(time.Second)); {
	case seconds == 0:
		return "-"
	case d < 100*time.Microsecond:
		return "<0.1ms"
	default:
		return world.Rounded(d)
	}
}

func (l *Latency) render(out *page, refusesWrites bool) {
	if l == nil {
		return
	}
	rows := [][]string{{"node", "write", "fsync", "commit", "to leader", ""}}
	for _, m := range l.Members {
		write := duration(m.ProposalSeconds)
		if refusesWrites {
			write = "refused"
		}
		rows = append(rows, []string{m.Node, write, duration(m.FsyncSeconds), duration(m.CommitSeconds), duration(m.ToLeaderSeconds), m.Detail})
	}
	out.table("Latency over "+duration(l.Seconds), rows)
	if refusesWrites {
		out.paragraph("etcd refuses every write until its alarm is cleared.")
	}
	if len(l.Findings) == 0 {
		out.paragraph("No disk and no link to the leader was found to be slow.")
	} else {
		out.paragraph(l.Findings...)
	}
}

func (c *Contents) render(out *page) {
	if c == nil {
		return
	}
	rows := [][]string{{"size", "keys", "writes", "prefix"}}
	for _, p := range c.Prefixes {
		if p.Prefix == "" {
			p.Prefix = "(no prefix)"
		}
		rows = append(rows, []string{world.Bytes(p.Bytes), fmt.Sprint(p.Keys), fmt.Sprint(p.Writes), p.Prefix})
	}
	out.table("Largest key prefixes on "+c.Node, rows)
	line := fmt.Sprintf("The database file has %s. %s and their values take %s", world.Bytes(c.DBSize), world.Count(int(c.Keys), "key"), world.Bytes(c.Bytes))
	switch {
	case c.Incomplete != "":
		out.paragraph(line+".", "These figures are incomplete: "+c.Incomplete+".")
	case c.DBInUse == 0:
		out.paragraph(line + ".")
	default:
		out.paragraph(fmt.Sprintf("%s, history and overhead take %s, and a defragmentation would free %s.", line, world.Bytes(max(c.DBInUse-c.Bytes, 0)), world.Bytes(max(c.DBSize-c.DBInUse, 0))))
	}
}
