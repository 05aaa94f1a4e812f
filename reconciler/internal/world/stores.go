package world

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Problems of the stores, the change log and restores.
const (
	StoreUnreachable Code = "backup-store-unreachable"
	ChangeLogStalled Code = "change-log-stalled"
	ChangeLogGap     Code = "change-log-gap"
	DrillFailed      Code = "backup-drill-failed"
	BackupUnread     Code = "backup-unread"
	KeysKept         Code = "restore-keys-kept"
	IssuerKeyMissing Code = "issuer-key-missing"
	IssuerUnusable   Code = "issuer-unusable"
	RetentionFailed  Code = "backup-retention-failed"
)

// These name the events of work on the backups. The engine carries none of them out.
const (
	BackupLog    Action = "backup.log"
	BackupUpload Action = "backup.upload"
	BackupRead   Action = "backup.read"
	BackupVerify Action = "backup.verify"
	BackupKey    Action = "backup.key"
	KeysRestore  Action = "keys.restore"
)

// A backup's location is the path of a file, or the URL of an object. A moment in a change log has the location of that log, an @, and a revision.
var logMoment = regexp.MustCompile(`^(.*\.changes/[^/@]+)@(\d+)$`)

// SplitLogMoment returns the log and the revision that a location names. revision is "" if the location is that of a snapshot.
func SplitLogMoment(location string) (log, revision string) {
	if match := logMoment.FindStringSubmatch(location); match != nil {
		return match[1], match[2]
	}
	return "", ""
}

// InBucket reports whether the location is in an object store.
func InBucket(location string) bool { return strings.HasPrefix(location, "s3://") }

// IsPlainSnapshot reports whether the location is that of a file which can be read as it is.
func IsPlainSnapshot(location string) bool {
	return !InBucket(location) && !logMoment.MatchString(location) && !strings.HasSuffix(location, ".zst") && !strings.HasSuffix(location, ".age")
}

// Moment is a point in a cluster's history, as a person has named it. Revision is 0 if Time names it.
type Moment struct {
	Revision int64
	Time     time.Time
}

func (m Moment) String() string {
	if m.Revision != 0 {
		return "revision " + strconv.FormatInt(m.Revision, 10)
	}
	return When(m.Time)
}

// When is a time in a message, in a form that --at takes.
func When(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// StoreState is what one store has of the cluster.
type StoreState struct {
	Location string
	// Unreachable is why the store cannot be listed or written to.
	Unreachable string
	// Revision is the last one that can be restored from this store alone, or 0 if there is none. The store has no write from after At.
	Revision int64
	At       time.Time
	// BeforeRecovery is true if the store has backups only from before the cluster's last recovery.
	BeforeRecovery bool
	// Stalled is why the change log does not keep up. Lag is the age of the oldest write that it may lack, which only the watcher knows.
	Stalled string
	Lag     time.Duration
	// Gap is why the change log began anew at GapEnd, if it did.
	Gap    string
	GapEnd time.Time
	// Drill is the last one that was made from this state folder.
	Drill Drill
}

// FailedRetention is a try to delete a store's old backups that has failed. Its JSON is a stored format.
type FailedRetention struct {
	Location string    `json:"location"`
	At       time.Time `json:"at"`
	Cause    string    `json:"cause"`
}

// Drill is the outcome of a trial restore from one store. Its JSON is a stored format.
type Drill struct {
	At      time.Time    `json:"at"`
	Outcome DrillOutcome `json:"outcome"`
	// Revision is the one that was restored. Compared is true if the cluster still had that revision to compare with.
	Revision int64 `json:"revision,omitempty"`
	Compared bool  `json:"compared,omitempty"`
	// Detail says what was found, or why the drill failed or was skipped.
	Detail string `json:"detail"`
	// Damaged is true if the backups themselves are at fault, so that a new snapshot is called for.
	Damaged bool `json:"damaged,omitempty"`
}

// DrillOutcome says how a drill has ended. Its values are stored.
type DrillOutcome string

// The outcomes. A drill is skipped if it lacks the identity or the room.
const (
	OutcomePassed  DrillOutcome = "passed"
	OutcomeFailed  DrillOutcome = "failed"
	OutcomeSkipped DrillOutcome = "skipped"
)
