package planner

import (
	"fmt"
	"slices"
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

// accused reports whether a CORRUPT alarm names the member.
func (m *model) accused(x *member) bool {
	return slices.ContainsFunc(m.alarms, func(alarm string) bool {
		kind, id := splitAlarm(alarm)
		return kind == corrupt && id == x.ID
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
			remedy = fmt.Sprintf("Run %s to see whose does, since etcd can name the wrong member. "+
				`Give that node state: "absent" and apply, which keeps its data in quarantine. Then run `+
				"`etcdctl alarm disarm`, declare the node again and apply.", m.command("status", "--deep"))
		}
		m.block(world.Alarm, node, message+"; no restart clears that, and other changes wait", remedy)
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
	for _, a := range m.obs.Serving(m.identity.ID) {
		revision = max(revision, a.Revision)
	}
	defragment := "run `etcdctl defrag` on one member after another"
	if m.cfg.Defrag != nil {
		defragment = fmt.Sprintf("run %s, which defragments the members that reach the `defrag` thresholds", m.command("apply"))
	}
	return fmt.Sprintf("Drop the history with `etcdctl compact --physical %d`; if keys must go too, delete them first and compact at the revision after that. "+
		"Then %s. Then run `etcdctl alarm disarm`. If the data needs more room, raise quota-backend-bytes in etcd.settings.", revision, defragment)
}
