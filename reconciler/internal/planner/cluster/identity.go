package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/planner/guard"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Answer is a cluster that answered at a URL.
type Answer struct {
	URL     string
	Cluster world.ClusterID
}

// ClusterAnswers lists which cluster answered at each client and peer URL.
func (cl *Cluster) ClusterAnswers() []Answer {
	all := make([]Answer, 0, len(cl.Observed.Clients)+len(cl.Observed.Peers))
	for _, a := range cl.Observed.Clients {
		all = append(all, Answer{a.URL, a.Cluster})
	}
	for _, a := range cl.Observed.Peers {
		all = append(all, Answer{a.URL, a.Cluster})
	}
	return slices.DeleteFunc(all, func(s Answer) bool { return s.Cluster == 0 })
}

// answersAt returns a URL at which the cluster answered, or "".
func (cl *Cluster) answersAt(id world.ClusterID) string {
	for _, s := range cl.ClusterAnswers() {
		if s.Cluster == id {
			return s.URL
		}
	}
	return ""
}

// StoredMarker returns the marker inside a cluster, if that cluster serves and has a marker.
func (cl *Cluster) StoredMarker(id world.ClusterID) *world.Identity {
	for _, a := range cl.ServedBy(id) {
		if a.Marker != nil {
			return a.Marker
		}
	}
	return nil
}

// Released reports whether the files give up that cluster's data on some node.
func (cl *Cluster) Released(id world.ClusterID) bool {
	return slices.ContainsFunc(cl.DataDirs, func(p *DataDir) bool { return slices.Contains(p.released, id) })
}

func (cl *Cluster) doubt(code world.Code, message, remedy string) {
	cl.Doubts = append(cl.Doubts, world.Problem{Code: code, Message: message, Remedy: remedy})
}

// identify settles which cluster this is, or records a doubt.
func (cl *Cluster) identify() {
	cl.Identity = cl.Observed.Memory.Cluster
	if cl.Identity == nil {
		cl.discover()
	}
	if i := cl.Identity; i != nil && i.UID == "" {
		// The cluster was accepted while it was stopped, when no marker could be read. It may be recovered without ever serving again.
		cl.Identity = &world.Identity{Name: i.Name, ID: i.ID, Predecessors: i.Predecessors, AutoCompaction: cmp.Or(cl.IdentityOf(i.ID).AutoCompaction, i.AutoCompaction)}
		if marker := cl.StoredMarker(i.ID); marker != nil {
			cl.Identity.UID = marker.UID
		} else if len(cl.ServedBy(i.ID)) > 0 {
			cl.Identity.UID = cl.Options.Nonce
		}
	}
	switch {
	case cl.Identity == nil:
	case cl.Identity.Name != cl.Config.Cluster.Name:
		cl.doubt(world.ClusterRenamed,
			fmt.Sprintf("cluster %s is named %q, but the files say %q", cl.Identity.ID, cl.Identity.Name, cl.Config.Cluster.Name),
			fmt.Sprintf("Set cluster.name to %q. To rename the cluster, run %s.", cl.Identity.Name, cl.AcceptCommand(cl.Identity.ID)))
	case cl.Operation.Is(world.Destroying):
		remedy := fmt.Sprintf("Finish the destroy with %s.", cl.Command("destroy"))
		if slices.Contains(cl.ClustersSeen(), cl.Identity.ID) {
			remedy += fmt.Sprintf(" To keep what is left, run %s.", cl.AcceptCommand(cl.Identity.ID))
		}
		cl.doubt(world.DestroyUnfinished, "a destroy of this cluster was begun and has not finished", remedy)
	case cl.Operation.Is(world.Recovering) || cl.HeldForRecovery():
		cl.doubtForRecovery()
	default:
		cl.doubtRivals()
		if cl.doubtAnswers(); len(cl.ServedBy(cl.Identity.ID)) == 0 {
			cl.DoubtSuccessors()
		}
	}
}

// discover looks for a cluster that is not remembered. Data on a disk is not
// enough, since it may be anyone's: the cluster must run from a declared data
// dir, or have left its marker beside one.
func (cl *Cluster) discover() {
	var found []*world.Identity
	note := func(i *world.Identity) {
		if !cl.Released(i.ID) && !slices.ContainsFunc(found, func(f *world.Identity) bool { return f.ID == i.ID }) {
			found = append(found, i)
		}
	}
	for _, p := range cl.DataDirs {
		if id := p.Host.Disk.Cluster; id != 0 && p.Host.Process.Running && cl.answersAt(id) != "" && !cl.disowned(p.Host.Disk) {
			note(cl.IdentityOf(id))
		}
	}
	for _, p := range cl.DataDirs {
		if mark := p.Host.Marker; mark != nil && mark.Name == cl.Config.Cluster.Name {
			note(cl.IdentityOf(mark.Cluster))
		}
	}

	// A host that missed a recovery still has the old cluster's marker, and perhaps its member.
	found = world.Filter(found, func(old *world.Identity) bool {
		return !slices.ContainsFunc(found, func(i *world.Identity) bool { return i.Succeeds(old, i.ID) })
	})

	// An etcd that turns Quorate away cannot be judged, and may well be the cluster that the files mean.
	for _, s := range cl.Wanted() {
		for _, a := range cl.Observed.Clients {
			if a.Refusal != nil && len(found) == 0 && slices.Contains(s.Etcd.ClientURLs, a.URL) && !s.DataDir.IsReleased() {
				cl.Doubts = append(cl.Doubts, cl.RefusalProblem(s.Node, a.URL, *a.Refusal, s.DataDir))
			}
		}
	}
	if len(cl.Doubts) > 0 {
		return
	}

	switch len(found) {
	case 1:
		cl.Identity = found[0]
	case 0:
		for _, s := range cl.ClusterAnswers() {
			if cl.atWantedURL(s.URL) && !cl.Released(s.Cluster) && !cl.answeredAndDied(s) {
				cl.doubt(world.ClusterUnclaimed,
					fmt.Sprintf("cluster %s answers at %s, but runs from none of the declared data dirs", s.Cluster, s.URL),
					"To have Quorate manage that cluster, set each node's etcd.dataDir to the folder that its member uses. To leave that cluster alone, declare other ports or addresses.")
				return
			}
		}
	default:
		ids := make([]string, len(found))
		for i, f := range found {
			ids[i] = f.ID.String()
		}
		cl.doubt(world.ClusterAmbiguous,
			"no cluster is remembered, and the declared nodes belong to several clusters: "+strings.Join(ids, ", "),
			fmt.Sprintf("Choose the cluster that these files describe, and accept it by its ID, as in %s.", cl.AcceptCommand(found[0].ID)))
	}
}

// answeredAndDied reports whether the answer fits a member that starts from its declared data dir and dies at once, as a removed member does.
// Such an etcd gets as far as opening its peer port, and is gone when its host is inspected.
func (cl *Cluster) answeredAndDied(s Answer) bool {
	return slices.ContainsFunc(cl.Wanted(), func(w *Spec) bool {
		disk := w.DataDir.Host.Disk
		if disk.Cluster != s.Cluster {
			return false
		}
		if cl.disowned(disk) {
			return slices.Contains(w.Etcd.PeerURLs, s.URL) || slices.Contains(w.Etcd.ClientURLs, s.URL)
		}
		return slices.Contains(w.Etcd.PeerURLs, s.URL) && !slices.ContainsFunc(cl.Observed.Clients, func(a world.ClientAnswer) bool {
			return a.Cluster == s.Cluster && slices.Contains(w.Etcd.ClientURLs, a.URL)
		})
	})
}

// disowned reports whether the data's cluster serves, and no longer lists its member.
func (cl *Cluster) disowned(disk world.Disk) bool {
	serving := cl.ServedBy(disk.Cluster)
	return len(serving) > 0 && !slices.ContainsFunc(serving[0].Members, func(x world.Member) bool { return x.ID == disk.Member })
}

// IdentityOf describes a cluster by its own marker, or by a marker on a host, or else by the files.
func (cl *Cluster) IdentityOf(id world.ClusterID) *world.Identity {
	if stored := cl.StoredMarker(id); stored != nil {
		return &world.Identity{Name: stored.Name, UID: stored.UID, ID: id, Predecessors: stored.Predecessors, AutoCompaction: stored.AutoCompaction}
	}
	for _, p := range cl.DataDirs {
		if mark := p.Host.Marker; mark != nil && mark.Cluster == id {
			return &world.Identity{Name: mark.Name, UID: mark.UID, ID: id, AutoCompaction: mark.AutoCompaction}
		}
	}
	return &world.Identity{Name: cl.Config.Cluster.Name, UID: cl.Options.Nonce, ID: id}
}

func (cl *Cluster) atWantedURL(url string) bool {
	return slices.ContainsFunc(cl.Wanted(), func(s *Spec) bool {
		return slices.Contains(s.Etcd.ClientURLs, url) || slices.Contains(s.Etcd.PeerURLs, url)
	})
}

// Rivals are the other clusters that may be this cluster, restored by hand. They carry its marker, or they carry no marker and answer at a
// member's address.
func (cl *Cluster) Rivals(ours *world.Identity) []Answer {
	roster := cl.Observed.Memory.Roster
	if serving := cl.ServedBy(ours.ID); len(serving) > 0 {
		roster = serving[0].Members
	}
	return world.Filter(cl.ClusterAnswers(), func(s Answer) bool {
		if ours.Owns(s.Cluster) || cl.Released(s.Cluster) {
			return false
		}
		if marker := cl.StoredMarker(s.Cluster); marker != nil {
			return marker.UID == ours.UID
		}
		return cl.atWantedURL(s.URL) && slices.ContainsFunc(roster, func(x world.Member) bool {
			return x.Started() && (slices.Contains(x.ClientURLs, s.URL) || slices.Contains(x.PeerURLs, s.URL))
		})
	})
}

func (cl *Cluster) doubtRivals() {
	ours := cl.Identity.ID
	if rivals := cl.Rivals(cl.Identity); guard.Forbids("it is the same cluster", len(rivals) > 0) {
		r := rivals[0]
		if at := cl.answersAt(ours); at != "" {
			cl.doubt(world.ClusterSplit,
				fmt.Sprintf("two clusters answer for these members: the remembered cluster %s at %s, and cluster %s at %s", ours, at, r.Cluster, r.URL),
				fmt.Sprintf("Find out which cluster has the data that you want, then run %s or %s. The next apply stops the other cluster and quarantines its data.",
					cl.AcceptCommand(ours), cl.AcceptCommand(r.Cluster)))
		} else {
			cl.doubtChanged(r.Cluster, "answers at "+r.URL)
		}
		return
	}
	if cl.answersAt(ours) != "" || slices.ContainsFunc(cl.DataDirs, func(p *DataDir) bool { return p.Host.Disk.Cluster == ours }) {
		return
	}
	for _, p := range cl.DataDirs {
		if id := p.Host.Disk.Cluster; id != 0 && !cl.Identity.Owns(id) && !cl.Released(id) && p.Record != nil && p.Record.Member != 0 {
			cl.doubtChanged(id, "has its data in "+p.HostSpec.DataDir)
			return
		}
	}
}

func (cl *Cluster) doubtChanged(found world.ClusterID, where string) {
	cl.doubt(world.ClusterChanged,
		fmt.Sprintf("cluster %s %s, but the remembered cluster is %s", found, where, cl.Identity.ID),
		fmt.Sprintf("If the cluster was restored on purpose, run %s. If not, stop cluster %s and put the members' own data back.", cl.AcceptCommand(found), found))
}

// doubtAnswers notices another cluster that has the same ID: a copy, a forced new cluster, or a restore with the same token.
func (cl *Cluster) doubtAnswers() {
	id := cl.Identity.ID
	serving := cl.ServedBy(id)
	for _, a := range serving {
		if first := serving[0]; !a.Agrees(first) {
			cl.doubt(world.ClusterSplit,
				fmt.Sprintf("%s (%s) and %s (%s) both serve as cluster %s, but differ in their members or their marker",
					first.URL, world.Count(len(first.Members), "member"), a.URL, world.Count(len(a.Members), "member"), id),
				"Find out which side has the data that you want. On the other side, stop each etcd and move the member folder out of its data dir.")
			return
		}
	}
	for _, a := range serving {
		if a.Marker != nil && a.Marker.UID != cl.Identity.UID {
			cl.doubt(world.ClusterChanged,
				fmt.Sprintf("the cluster at %s has the remembered ID %s, but another cluster's marker (%q)", a.URL, id, a.Marker.Name),
				fmt.Sprintf("If that is the cluster that you want, run %s.", cl.AcceptCommand(id)))
			return
		}
	}
	cl.doubtRevision(serving)
}

func (cl *Cluster) doubtRevision(serving []world.ClientAnswer) {
	mark := cl.Observed.Memory.Watermarks.Revision
	for _, a := range serving {
		// A restore from a snapshot starts the raft log again, which shows even if the revision was bumped or clients have written since.
		// A member that has just served a linearizable read has applied all that was ever committed.
		rewound := a.Applied != 0 && a.Applied < cl.Observed.Memory.Watermarks.Applied[a.Member]
		if cl.Fell == nil && guard.Forbids("its revision has not fallen", a.Revision < mark || rewound) {
			cl.Fell = &world.Fall{To: a.Revision, At: cl.Observed.At}
		}
	}
	if cl.Fell != nil {
		fall := fmt.Sprintf("this cluster had reached revision %d, and was at %d", mark, cl.Fell.To)
		if cl.Fell.To >= mark {
			fall = "this cluster's raft log was shorter than it had been"
		}
		cl.doubt(world.RevisionRegressed,
			fmt.Sprintf("%s at %s: writes were lost, or the cluster was restored from older data", fall, cl.Fell.At.Format(time.RFC3339)),
			fmt.Sprintf("If the cluster was not restored on purpose, first stop it and put the members' own data back. In either case, run %s, and then restart the cluster's clients.", cl.AcceptCommand(cl.Identity.ID)))
	}
}
