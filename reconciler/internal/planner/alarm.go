package planner

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// The kinds of etcd's alarms.
const (
	noSpace = "NOSPACE"
	corrupt = "CORRUPT"
)

// splitAlarm reads an alarm as it was observed. The member is 0 if etcd names none.
func splitAlarm(alarm string) (kind string, id world.MemberID) {
	kind, hex, _ := strings.Cut(alarm, " on member ")
	_ = id.UnmarshalText([]byte(hex))
	return kind, id
}

func (m *model) alarmed(kind string) bool {
	return slices.ContainsFunc(m.alarms, func(alarm string) bool { return strings.HasPrefix(alarm, kind) })
}

// suspect reports whether a CORRUPT alarm names the member, or names none, as that of etcd's periodic check does.
func (m *model) suspect(x *member) bool {
	return slices.ContainsFunc(m.alarms, func(alarm string) bool {
		kind, id := splitAlarm(alarm)
		return kind == corrupt && (id == x.ID || id == 0)
	})
}

// removeCorrupt removes a member that the files retire while a CORRUPT alarm stands, since that is its remedy.
// It need not be the one named: a leader whose own data is wrong blames the others.
func (m *model) removeCorrupt() bool {
	if !m.alarmed(corrupt) {
		return false
	}
	return slices.ContainsFunc(m.members, func(x *member) bool {
		why := m.whyRemove(x)
		return x.fate == retired && x.seat != nil && why != "" && (!x.serving || m.removalIsSafe(x) && m.replacementsAllow(x)) && m.remove(x, why)
	})
}

// raiseQuota lets the members be restarted for a larger quota, which is a remedy of NOSPACE that only a person's commit asks for.
func (m *model) raiseQuota() bool {
	const flag, standard = "quota-backend-bytes", 2 << 30
	quota := func(settings map[string]string) int64 {
		n, _ := strconv.ParseInt(settings[flag], 10, 64)
		if n < 0 {
			return math.MaxInt64
		}
		return cmp.Or(n, standard)
	}
	return !m.alarmed(corrupt) && slices.ContainsFunc(m.members, func(x *member) bool {
		if x.fate != kept || x.condition != running {
			return false
		}
		want, host := quota(x.seat.Etcd.Settings), x.home.host
		if x.home.configuredFor(x) {
			return want > quota(host.Config.Settings)
		}
		return host.Setup != nil && want > quota(host.Setup.Flags)
	}) && m.move()
}

// explainAlarms reports each alarm with what clears it.
func (m *model) explainAlarms() {
	if !m.quorum {
		return
	}
	for _, alarm := range slices.Sorted(slices.Values(m.alarms)) {
		kind, id := splitAlarm(alarm)
		x, node := m.memberByID(id), ""
		if x != nil {
			node = x.node
		}
		message := fmt.Sprintf("etcd has raised the alarm %s and refuses writes", alarm)
		remedy := "Mend its cause, then run `etcdctl alarm disarm`."
		switch {
		case kind == noSpace:
			message, remedy = message+m.usage(x), m.noSpaceRemedy()
		case kind == corrupt && x == nil && id != 0:
			remedy = fmt.Sprintf("That member has left the cluster. If %s finds that the others agree, run `etcdctl alarm disarm`.", m.command("status", "--deep"))
		case kind == corrupt:
			message += ", since the members' data differs"
			remedy = fmt.Sprintf("Run %s to see whose does, since etcd may name none or the wrong one. "+
				`Give that node state: "absent" and apply. Once those that remain agree, run `+
				"`etcdctl alarm disarm`, declare the node again and apply, which keeps its old data in quarantine.", m.command("status", "--deep"))
		}
		// It is not in the commands, since etcdctl refuses a flag that its environment has too.
		if serving := m.obs.Serving(m.identity.ID); len(serving) > 0 {
			remedy = fmt.Sprintf("Point etcdctl at %s. %s", serving[0].URL, remedy)
		}
		m.block(world.Alarm, node, message+"; a restart does not clear that, and changes other than its remedy wait", remedy)
	}
}

func (m *model) usage(x *member) string {
	if x == nil || x.answer == nil || x.answer.DBSize == 0 {
		return ""
	}
	text := fmt.Sprintf(": its database has %s, of which %s are in use", world.Bytes(x.answer.DBSize), world.Bytes(x.answer.DBInUse))
	if x.answer.Quota > 0 {
		text += ", and its quota is " + world.Bytes(x.answer.Quota)
	}
	return text
}

func (m *model) noSpaceRemedy() string {
	var revision int64
	roomy := true
	for _, a := range m.obs.Serving(m.identity.ID) {
		revision, roomy = max(revision, a.Revision), roomy && a.DBSize < a.Quota/2
	}
	defragment := "run `etcdctl defrag` on one member after another"
	if m.cfg.Defrag != nil {
		defragment = fmt.Sprintf("run %s, which defragments each member that has reached defrag.minSize", m.command("apply"))
	}
	if roomy {
		return "Every database is below half of its quota now, so only `etcdctl alarm disarm` is left to run."
	}
	return fmt.Sprintf("Drop the history with `etcdctl compact --physical %d`; if keys must go too, delete them first and compact at the revision after that. "+
		"Then %s. Then run `etcdctl alarm disarm`. If the data needs more room, raise quota-backend-bytes in etcd.settings, apply, and disarm.", revision, defragment)
}
