package planner

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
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

// clearWayToSpace settles a membership that would hold up both remedies of NOSPACE, which need every member to serve.
func (m *model) clearWayToSpace() bool {
	return !m.alarmed(corrupt) && (m.removeDead() || m.finishJoin())
}

// raiseQuota lets the members be restarted for a larger quota, which is a remedy of NOSPACE that only a person's commit asks for.
func (m *model) raiseQuota() bool {
	return !m.alarmed(corrupt) && slices.ContainsFunc(m.members, func(x *member) bool {
		return x.fate == kept && x.condition == running && x.quota() != 0 && quotaIn(x.seat.Etcd.Settings) > x.quota()
	}) && m.move()
}

const quotaFlag = "quota-backend-bytes"

func quotaIn(settings map[string]string) int64 {
	const standard = 2 << 30
	n, _ := strconv.ParseInt(settings[quotaFlag], 0, 64)
	if n < 0 {
		return math.MaxInt64
	}
	return cmp.Or(n, standard)
}

// quota is the one that the member runs or last ran with, or 0 if that is not known.
func (x *member) quota() int64 {
	switch p := x.home; {
	case p == nil:
	case p.configuredFor(x):
		return quotaIn(p.host.Config.Settings)
	case p.host.Setup != nil:
		return quotaIn(p.host.Setup.Flags)
	}
	return 0
}

// quotaProblem refuses to lower a quota to what the database has outgrown: the member would serve, and its first write raise NOSPACE for all.
func (m *model) quotaProblem(s *seat) *world.Problem {
	if s.Site.Runner == schema.RunnerExternal || s.Site.Runner == schema.RunnerStaticPod && s.Etcd.Settings[quotaFlag] == "" {
		// A manifest keeps the flags that the files do not mention.
		return nil
	}
	var had, size int64
	for _, x := range m.members {
		had = max(had, x.quota())
	}
	for _, a := range m.obs.Clients {
		if m.identity != nil && a.Cluster == m.identity.ID {
			size = max(size, a.DBSize)
		}
	}
	if s.member != nil {
		had = cmp.Or(s.member.quota(), had)
	}
	want := quotaIn(s.Etcd.Settings)
	if want >= had || want > size {
		return nil
	}
	return &world.Problem{
		Code: world.SettingRefused, Node: s.Node,
		Message: fmt.Sprintf("its %s would fall to %s, and the database has %s, so etcd would refuse all writes", quotaFlag, world.Bytes(want), world.Bytes(size)),
		Remedy:  fmt.Sprintf("Set %s in etcd.settings to well above %d, or first compact and defragment the database.", quotaFlag, size),
	}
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
			if leaving := filter(m.members, func(o *member) bool { return o.fate != kept && o.serving }); len(leaving) > 0 {
				remedy = fmt.Sprintf("Until the alarm is gone, declare %s as present, since only such members are defragmented or given a larger quota. %s", nodes(leaving), remedy)
			}
		case kind == corrupt && x == nil && slices.Contains(world.IDs(m.roster()), id):
			remedy = fmt.Sprintf("First run %s, which removes that member. If %s then finds that the others agree, run `etcdctl alarm disarm`.", m.command("apply"), m.command("status", "--deep"))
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
