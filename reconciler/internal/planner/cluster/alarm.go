package cluster

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// The kinds of etcd's alarms.
const (
	AlarmNoSpace = "NOSPACE"
	AlarmCorrupt = "CORRUPT"
)

// SplitAlarm reads an alarm as it was observed. The member is 0 if etcd names none.
func SplitAlarm(alarm string) (kind string, id world.MemberID) {
	kind, hex, _ := strings.Cut(alarm, " on member ")
	_ = id.UnmarshalText([]byte(hex))
	return kind, id
}

// Alarmed reports whether an alarm of that kind stands.
func (cl *Cluster) Alarmed(kind string) bool {
	return slices.ContainsFunc(cl.Alarms, func(alarm string) bool { return strings.HasPrefix(alarm, kind) })
}

// IsSuspect reports whether a CORRUPT alarm names the member. An alarm that names no member, as the alarm of etcd's periodic check does, makes
// every member suspect.
func (cl *Cluster) IsSuspect(x *Member) bool {
	return slices.ContainsFunc(cl.Alarms, func(alarm string) bool {
		kind, id := SplitAlarm(alarm)
		return kind == AlarmCorrupt && (id == x.ID || id == 0)
	})
}

// QuotaFlag is etcd's flag for the largest size of its database.
const QuotaFlag = "quota-backend-bytes"

// QuotaIn returns the quota, in bytes, that etcd has with those settings.
func QuotaIn(settings map[string]string) int64 {
	const standard = 2 << 30
	n, _ := strconv.ParseInt(cmp.Or(settings[QuotaFlag], "0"), 0, 64)
	if n < 0 {
		return math.MaxInt64
	}
	return cmp.Or(n, standard)
}

// Quota returns the quota that the member runs or last ran with, or 0 if that is not known.
func (x *Member) Quota() int64 {
	switch p := x.DataDir; {
	case p == nil:
	case p.ConfiguredFor(x):
		return QuotaIn(p.Host.Config.Settings)
	case p.Host.Setup != nil:
		return QuotaIn(p.Host.Setup.Flags)
	}
	return 0
}

// CompactCommand returns the etcdctl command that drops all the history, ready to paste.
func (cl *Cluster) CompactCommand() string {
	return cl.Etcdctl().Command("compact", "--physical", strconv.FormatInt(cl.Observed.ServedRevision(cl.Identity.ID), 10))
}

// HowToDefragment is a clause with an etcdctl command for each member that serves.
func (cl *Cluster) HowToDefragment() string {
	var each []string
	for _, x := range cl.ServingVoters() {
		if x.Answer != nil {
			each = append(each, cl.Etcdctl().At(x.Answer.URL).Command("defrag"))
		}
	}
	return "run these commands one after another, each only while every member serves: " + strings.Join(each, ", ")
}
