package world

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// The early warnings. They never change the health, and no step rests on them.
const (
	QuotaNear          Code = "quota-near"
	QuotaGrowth        Code = "quota-growth"
	HistoryUncompacted Code = "history-uncompacted"
	VolumeLowSpace     Code = "volume-low-space"
	VolumeLowInodes    Code = "volume-low-inodes"
	SlowFsync          Code = "slow-fsync"
	SlowCommit         Code = "slow-commit"
	SlowLink           Code = "slow-link"
	MemberLagging      Code = "member-lagging"
	ElectionsFrequent  Code = "elections-frequent"
	ClockSkew          Code = "clock-skew"
	VersionsDiffer     Code = "versions-differ"
	VersionBuggy       Code = "version-buggy"
	ZoneMajority       Code = "zone-majority"
)

// CrashLoop is a problem while the member is down, and a warning while it serves between two crashes.
const CrashLoop Code = "crash-loop"

// VolumeFull is a problem of a member that is down while one of its volumes is full.
const VolumeFull Code = "volume-full"

// WithinLimit begins the message of a warning whose figure has come back, and which a watcher keeps for a while so that it does not flap.
const WithinLimit = "within the limit since "

// LogSegment is the room that etcd takes at once for each file of its log.
const LogSegment = 64_000_000

// NoSpace is in the error of a write to a volume that is full.
const NoSpace = "no space left"

// Space is the room on the volume of a folder.
type Space struct {
	Path string `json:"path"`
	// Log is true for the volume of a log that is kept apart from the database.
	Log bool `json:"log,omitempty"`
	// Free is the bytes that a user other than root can write.
	Size int64 `json:"size"`
	Free int64 `json:"free"`
	// Inodes is 0 on a file system that has no fixed number of them.
	Inodes     int64 `json:"inodes,omitempty"`
	FreeInodes int64 `json:"freeInodes,omitempty"`
}

// LeavesNoRoom reports whether a volume of the host has too few free bytes for etcd. A crash can free some room,
// so a volume that has refused a write of etcd's counts as full until it has room for a whole file of the log.
func (h Host) LeavesNoRoom(s Space) bool {
	return s.Free < 1<<20 || s.Free < LogSegment && strings.Contains(h.Process.LastWords, NoSpace)
}

// FullVolume says in a clause which volume leaves etcd no room, or returns "". It needs no line of etcd's log, which may be on that very volume.
func (h Host) FullVolume() string {
	for _, s := range h.Space {
		switch {
		case s.Inodes > 0 && s.FreeInodes == 0:
			return fmt.Sprintf("the volume of %s is full, with no free inode", s.Path)
		case h.LeavesNoRoom(s):
			return fmt.Sprintf("the volume of %s is full, with %s free", s.Path, Bytes(s.Free))
		}
	}
	return ""
}

// InCrashLoop reports whether etcd is down after a fault, and has been started again at least twice before.
func (p Process) InCrashLoop() bool { return !p.Running && p.LastWords != "" && p.Restarts >= 2 }

// Vitals is one reading of a member's own metrics. A figure that the member does not give is zero.
type Vitals struct {
	At time.Time
	// Started is when the process began, and so when its counters and histograms did.
	Started       time.Time
	Fsync, Commit Histogram
	RoundTrips    map[MemberID]Histogram
	// Leaders counts the leaders that the process has seen, including the first.
	Leaders int64
	// Committed and Applied are positions in the raft log, and Revision and Compacted are the ends of the key history.
	Committed, Applied  int64
	Revision, Compacted int64
	DBSize, Quota       int64
	// Clock is nil if the member has not told the time.
	Clock *ClockOffset
}

// Continues reports whether both readings are of one process, so that their counters can be subtracted.
func (v Vitals) Continues(earlier Vitals) bool {
	// The start time is worked out from the boot time, which moves a little with the clock.
	return v.Started.Sub(earlier.Started).Abs() < 2*time.Second && v.Leaders >= earlier.Leaders && v.Fsync.Count() >= earlier.Fsync.Count()
}

// Reading has the vitals of each member that answered at one time.
type Reading map[MemberID]Vitals

// ClockOffset bounds how far a member's clock is ahead of this machine's. A slow answer widens the bounds, and never moves them.
type ClockOffset struct{ Least, Most time.Duration }

// Middle is the best guess of the offset.
func (c ClockOffset) Middle() time.Duration { return c.Least + (c.Most-c.Least)/2 }

// Timing is how long a member has taken to answer test requests.
type Timing struct {
	// Quorum is the least time that a linearizable read took beyond a serializable one, if ReadsTimed is true.
	Quorum     time.Duration
	ReadsTimed bool
	// Proposals are the times of requests that passed through every member's log, as a write does. They are sorted.
	Proposals []time.Duration
	// Failure is why a request failed before the time was up.
	Failure string
}

// PrefixUse is how much of the database the present keys below one prefix take.
type PrefixUse struct {
	Prefix string
	// Bytes counts keys and values, and Writes how often those keys were written since they were created.
	Keys, Bytes, Writes int64
}

// Histogram is one of etcd's histograms of durations.
type Histogram struct {
	// Buckets are cumulative and in order. The last has no upper bound.
	Buckets []Bucket
	// Sum is in seconds.
	Sum float64
}

// Bucket counts the events that took at most UpTo seconds.
type Bucket struct {
	UpTo  float64
	Count int64
}

// Count returns the number of events.
func (h Histogram) Count() int64 {
	if len(h.Buckets) == 0 {
		return 0
	}
	return h.Buckets[len(h.Buckets)-1].Count
}

// Since returns the events that have come after an earlier reading of the same histogram.
func (h Histogram) Since(earlier Histogram) Histogram {
	if len(earlier.Buckets) != len(h.Buckets) || earlier.Count() > h.Count() {
		return h
	}
	later := Histogram{Buckets: slices.Clone(h.Buckets), Sum: h.Sum - earlier.Sum}
	for i, b := range earlier.Buckets {
		later.Buckets[i].Count -= b.Count
	}
	return later
}

// Above counts the events that are sure to have taken longer than limit. Those in the limit's own bucket are not counted.
func (h Histogram) Above(limit time.Duration) int64 {
	for _, b := range h.Buckets {
		if b.UpTo >= limit.Seconds() {
			return h.Count() - b.Count
		}
	}
	return 0
}

// Mean returns 0 if there are no events.
func (h Histogram) Mean() time.Duration { return seconds(h.Sum / float64(max(h.Count(), 1))) }

// P99 estimates the 99th percentile as Prometheus does. It returns 0 if there are no events.
func (h Histogram) P99() time.Duration {
	rank, below := 0.99*float64(h.Count()), Bucket{}
	for _, b := range h.Buckets {
		switch {
		case b.Count == 0 || float64(b.Count) < rank:
			below = b
		case math.IsInf(b.UpTo, 1):
			return seconds(below.UpTo)
		default:
			return seconds(below.UpTo + (b.UpTo-below.UpTo)*(rank-float64(below.Count))/float64(b.Count-below.Count))
		}
	}
	return 0
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// Rounded writes a duration with about two significant digits, such as "410ms" or "3h20m".
func Rounded(d time.Duration) string {
	switch size := d.Abs(); {
	case size >= 48*time.Hour:
		return Count(int(d.Round(24*time.Hour)/(24*time.Hour)), "day")
	case size >= 10*time.Minute:
		text := d.Round(time.Minute).String()
		return text[:len(text)-len("0s")]
	case size >= 10*time.Second:
		return d.Round(time.Second).String()
	case size >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	case size >= 10*time.Millisecond:
		return d.Round(time.Millisecond).String()
	}
	return d.Round(100 * time.Microsecond).String()
}
