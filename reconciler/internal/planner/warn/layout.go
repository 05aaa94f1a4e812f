package warn

import (
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/cluster"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// oldestSound has, for each minor version, the oldest patch release that etcd's maintainers recommend for production.
var oldestSound = map[int]int{2: 28, 3: 18, 4: 22, 5: 6}

func (c *checkup) versions() {
	byVersion := map[string][]*cluster.Member{}
	for _, x := range c.Members {
		if x.Answer == nil || x.Answer.Version == "" {
			continue
		}
		version := x.Answer.Version
		byVersion[version] = append(byVersion[version], x)
		minor, patch := world.Minor(version), world.Patch(version)
		if patch >= oldestSound[minor] {
			continue
		}
		harm := "which has known bugs that can lose or corrupt data"
		if minor == 5 && patch <= 2 {
			harm = "which can silently lose committed writes when it is killed under load"
		}
		c.state(world.Problem{
			Code: world.VersionBuggy, Node: x.Node,
			Message: fmt.Sprintf("the member runs etcd %s, %s; the oldest release that etcd recommends for production is 3.%d.%d", version, harm, minor, oldestSound[minor]),
			Remedy:  fmt.Sprintf("Run %s to check that the members' data agrees. Then upgrade to the newest 3.%d release.", c.Command("status", "--deep"), minor),
		})
	}
	if len(byVersion) < 2 || c.changing {
		return
	}
	var groups []string
	for _, version := range cluster.SortedKeys(byVersion) {
		groups = append(groups, version+" on "+cluster.Nodes(byVersion[version]))
	}
	c.state(world.Problem{
		Code: world.VersionsDiffer, Message: "the members run different versions of etcd: " + strings.Join(groups, "; "),
		Remedy: fmt.Sprintf("etcd supports mixed versions only during an upgrade. Give every node the same etcd version, and run %s.", c.Command("apply")),
	})
}

// Zones returns the warning of a zone that holds a majority, for a plan: a review should see that before the files are applied.
func Zones(cl *cluster.Cluster) (warnings []world.Problem) {
	c := &checkup{Cluster: cl, limits: cl.Config.Limits}
	c.zones()
	for _, f := range c.found {
		warnings = append(warnings, f.Problem)
	}
	return warnings
}

// zones goes by the files, so that a change that is under way does not raise or clear the warning as it passes.
func (c *checkup) zones() {
	wanted, byZone := c.Wanted(), map[string][]string{}
	for _, s := range wanted {
		if zone := zoneOf(c.Cluster, s.Node); zone != "" {
			byZone[zone] = append(byZone[zone], s.Node)
		}
	}
	spare := len(wanted) - world.Quorum(len(wanted))
	var groups []string
	for _, zone := range cluster.SortedKeys(byZone) {
		if nodes := byZone[zone]; len(nodes) > spare {
			groups = append(groups, fmt.Sprintf("the zone %q holds %d of the %d voters (%s)", zone, len(nodes), len(wanted), strings.Join(nodes, ", ")))
		}
	}
	// With one or two members, no way to spread them helps.
	if len(groups) > 0 && spare > 0 {
		c.state(world.Problem{
			Code: world.ZoneMajority, Message: fmt.Sprintf("%s, so the loss of one zone costs the quorum; the limit is %s in a zone", strings.Join(groups, ", and "), world.Count(spare, "voter")),
			Remedy: fmt.Sprintf("Spread the members over three zones or more: declare a node in another zone, give one of those nodes state: \"absent\", and run %s.", c.Command("apply")),
		})
	}
}

func zoneOf(cl *cluster.Cluster, node string) string {
	for i := range cl.Config.Nodes {
		if n := &cl.Config.Nodes[i]; n.Name == node {
			return n.Zone
		}
	}
	return ""
}

// restarts warns of a crash loop whose etcd happens to be up.
func (c *checkup) restarts(f *Figures) {
	const fewest, young = 3, time.Minute
	if f.DataDir == nil || f.Last.Started.IsZero() || f.Last.Clock == nil {
		return
	}
	process, uptime := f.DataDir.Host.Process, uptimeOf(f.Last)
	if process.Running && process.Restarts >= fewest && uptime < young {
		c.state(world.Problem{
			Code: world.CrashLoop, Node: f.Node, Remedy: crashRemedy(f.Member),
			Message: fmt.Sprintf("the member's etcd has been restarted %d times, and has now run for only %s", process.Restarts, world.Rounded(uptime)),
		})
	}
}

// uptimeOf reads the start time by the member's own clock.
func uptimeOf(v world.Vitals) time.Duration {
	if v.Clock != nil {
		return max(v.At.Add(v.Clock.Middle()).Sub(v.Started), 0)
	}
	return max(v.At.Sub(v.Started), 0)
}

// Crashes returns a problem for each member that is down in a crash loop, or on a volume that is full.
func Crashes(cl *cluster.Cluster) (problems []world.Problem) {
	for _, x := range cl.Members {
		if x.DataDir == nil || x.Serving {
			continue
		}
		switch process, full := x.DataDir.Host.Process, x.DataDir.Host.FullVolume(); {
		case process.InCrashLoop():
			problems = append(problems, world.Problem{
				Code: world.CrashLoop, Node: x.Node, Remedy: crashRemedy(x),
				Message: fmt.Sprintf("the member's etcd is in a crash loop: it has been restarted %d times, and last ended with: %s", process.Restarts, process.LastWords),
			})
		case full != "" && !process.Running && !x.Alive && x.Fate == cluster.Kept:
			message := "the member's etcd is not running, and " + full
			if process.LastWords != "" {
				message += "; etcd ended with: " + process.LastWords
			}
			problems = append(problems, world.Problem{Code: world.VolumeFull, Node: x.Node, Message: message, Remedy: crashRemedy(x)})
		}
	}
	return problems
}

func crashRemedy(x *cluster.Member) string {
	host := x.DataDir.Host
	if full := host.FullVolume(); full != "" {
		return fmt.Sprintf("On the host of %s, %s. Free at least %s there, or enlarge the volume. Never delete a file in etcd's folder \"member\". Until then, no start will last.",
			x.Node, full, world.Bytes(world.LogSegment))
	}
	remedy := "Fix the cause of the crash. Until then, no start will last."
	if host.Process.Running {
		remedy = "If you have not fixed the cause of the crashes yet, do so."
	}
	if log := host.Process.Log; log != "" {
		remedy += fmt.Sprintf(" etcd's log has more (%s%s).", x.DataDir.There(), log)
	}
	return remedy
}
