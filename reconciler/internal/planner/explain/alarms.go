package explain

import (
	"fmt"
	"slices"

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
		remedy := fmt.Sprintf("Fix the cause of the alarm, then run %s.", disarm)
		switch {
		case kind == cluster.AlarmNoSpace:
			message, remedy = message+usageOf(x), noSpaceRemedy(plan.Cluster)
			if leaving := world.Filter(plan.Members, func(o *cluster.Member) bool { return o.Fate != cluster.Kept && o.Serving }); len(leaving) > 0 {
				remedy = fmt.Sprintf("Until the alarm is gone, declare %s as present, since Quorate defragments, or gives a larger quota to, only members that are present. %s", cluster.Nodes(leaving), remedy)
			}
		case kind == cluster.AlarmCorrupt && x == nil && slices.Contains(world.IDs(plan.Roster()), id):
			remedy = fmt.Sprintf("First run %s, which removes the member that the alarm names. If %s then finds that the other members' data agrees, run %s.", plan.Command("apply"), plan.Command("status", "--deep"), disarm)
		case kind == cluster.AlarmCorrupt && x == nil && id != 0:
			remedy = fmt.Sprintf("The member that the alarm names has left the cluster. If %s finds that the other members' data agrees, run %s.", plan.Command("status", "--deep"), disarm)
		case kind == cluster.AlarmCorrupt:
			message += ", since the members' data differs"
			remedy = fmt.Sprintf("Run %s to see which member's data differs, since etcd's alarm may name no member or the wrong one. "+
				`Give that member's node state: "absent", and run %s, which keeps the member's data in quarantine. Once the remaining members agree, run `+
				"%s. Then declare the node as present again, and run %s.", plan.Command("status", "--deep"), plan.Command("apply"), disarm, plan.Command("apply"))
		}
		plan.Report(world.Problem{
			Code: world.Alarm, Node: node, Brief: message, Remedy: remedy,
			Message: message + "; a restart does not clear the alarm, and Quorate makes only the changes that help to clear it",
		})
	}
}

func usageOf(x *cluster.Member) string {
	if x == nil || x.Answer == nil || x.Answer.DBSize == 0 {
		return ""
	}
	text := fmt.Sprintf(": the member's database has %s, of which %s are in use", world.Bytes(x.Answer.DBSize), world.Bytes(x.Answer.DBInUse))
	if x.Answer.Quota > 0 {
		text += ", and its quota is " + world.Bytes(x.Answer.Quota)
	}
	return text
}

func noSpaceRemedy(cl *cluster.Cluster) string {
	// The quotas are those after the plan's restarts. A database has room if it is below 80% of its quota, where quota-near begins by default.
	roomy, raised := true, false
	for _, a := range cl.Observed.Serving(cl.Identity.ID) {
		quota := a.Quota
		if x := cl.MemberByID(a.Member); x != nil && x.Foreseen && x.Quota() > quota {
			quota, raised = x.Quota(), true
		}
		roomy = roomy && a.DBSize < quota/5*4
	}
	disarm, defragment := cl.Etcdctl().Command("alarm", "disarm"), cl.HowToDefragment()
	if cl.Config.Defrag != nil {
		defragment = fmt.Sprintf("run %s, which defragments the members one at a time", cl.Command("apply"))
	}
	switch {
	case roomy && raised:
		return fmt.Sprintf("The files give a quota that leaves room. Once %s has restarted the members with that quota, run %s.", cl.Command("apply"), disarm)
	case roomy:
		return fmt.Sprintf("Every database is well below its quota now, so all that is left is to run %s.", disarm)
	}
	return fmt.Sprintf("Compact the history with %s. If keys must go too, delete them first and compact at the revision after the deletion. "+
		"Then %s. Then run %s. If the data needs more room, raise quota-backend-bytes in etcd.settings, run %s, and then disarm the alarm.",
		cl.CompactCommand(), defragment, disarm, cl.Command("apply"))
}
