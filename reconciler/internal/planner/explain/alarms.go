package explain

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/planner/draft"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Alarms reports each alarm with what clears it.
func Alarms(plan *draft.Plan) {
	if !plan.Quorum {
		return
	}
	for _, alarm := range slices.Sorted(slices.Values(plan.Alarms)) {
		kind, id := cluster.SplitAlarm(alarm)
		x, node := plan.MemberByID(id), ""
		if x != nil {
			node = x.Node
		}
		message := fmt.Sprintf("etcd has raised the alarm %s and refuses writes", alarm)
		disarm := plan.Etcdctl().Command("alarm", "disarm")
		remedy := fmt.Sprintf("Mend its cause, then run %s.", disarm)
		switch {
		case kind == cluster.AlarmNoSpace:
			message, remedy = message+usageOf(x), noSpaceRemedy(plan.Cluster)
			if leaving := world.Filter(plan.Members, func(o *cluster.Member) bool { return o.Fate != cluster.Kept && o.Serving }); len(leaving) > 0 {
				remedy = fmt.Sprintf("Until the alarm is gone, declare %s as present, since only such members are defragmented or given a larger quota. %s", cluster.Nodes(leaving), remedy)
			}
		case kind == cluster.AlarmCorrupt && x == nil && slices.Contains(world.IDs(plan.Roster()), id):
			remedy = fmt.Sprintf("First run %s, which removes that member. If %s then finds that the others agree, run %s.", plan.Command("apply"), plan.Command("status", "--deep"), disarm)
		case kind == cluster.AlarmCorrupt && x == nil && id != 0:
			remedy = fmt.Sprintf("That member has left the cluster. If %s finds that the others agree, run %s.", plan.Command("status", "--deep"), disarm)
		case kind == cluster.AlarmCorrupt:
			message += ", since the members' data differs"
			remedy = fmt.Sprintf("Run %s to see whose does, since etcd may name none or the wrong one. "+
				`Give that node state: "absent" and apply. Once those that remain agree, run `+
				"%s, declare the node again and apply, which keeps its old data in quarantine.", plan.Command("status", "--deep"), disarm)
		}
		plan.Block(world.Alarm, node, message+"; a restart does not clear that, and changes other than its remedy wait", remedy)
	}
}

func usageOf(x *cluster.Member) string {
	if x == nil || x.Answer == nil || x.Answer.DBSize == 0 {
		return ""
	}
	text := fmt.Sprintf(": its database has %s, of which %s are in use", world.Bytes(x.Answer.DBSize), world.Bytes(x.Answer.DBInUse))
	if x.Answer.Quota > 0 {
		text += ", and its quota is " + world.Bytes(x.Answer.Quota)
	}
	return text
}

func noSpaceRemedy(cl *cluster.Cluster) string {
	var revision int64
	roomy := true
	for _, a := range cl.Observed.Serving(cl.Identity.ID) {
		revision, roomy = max(revision, a.Revision), roomy && a.DBSize < a.Quota/2
	}
	etcdctl := cl.Etcdctl()
	var each []string
	for _, x := range cl.ServingVoters() {
		if x.Answer != nil {
			each = append(each, etcdctl.At(x.Answer.URL).Command("defrag"))
		}
	}
	disarm, defragment := etcdctl.Command("alarm", "disarm"), "run these one after another, each time while every member serves: "+strings.Join(each, ", ")
	if cl.Config.Defrag != nil {
		defragment = fmt.Sprintf("run %s, which defragments each member that has reached defrag.minSize", cl.Command("apply"))
	}
	if roomy {
		return fmt.Sprintf("Every database is below half of its quota now, so all that is left is to run %s.", disarm)
	}
	return fmt.Sprintf("Drop the history with %s; if keys must go too, delete them first and compact at the revision after that. "+
		"Then %s. Then run %s. If the data needs more room, raise quota-backend-bytes in etcd.settings, apply, and disarm.",
		etcdctl.Command("compact", "--physical", strconv.FormatInt(revision, 10)), defragment, disarm)
}
