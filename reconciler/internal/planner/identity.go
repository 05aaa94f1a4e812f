package planner

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// sighting is a cluster that answered at a URL.
type sighting struct {
	url     string
	cluster world.ClusterID
}

func (m *model) sightings() []sighting {
	all := make([]sighting, 0, len(m.obs.Clients)+len(m.obs.Peers))
	for _, a := range m.obs.Clients {
		all = append(all, sighting{a.URL, a.Cluster})
	}
	for _, a := range m.obs.Peers {
		all = append(all, sighting{a.URL, a.Cluster})
	}
	return slices.DeleteFunc(all, func(s sighting) bool { return s.cluster == 0 })
}

// answersAt returns a URL at which the cluster answered, or "".
func (m *model) answersAt(id world.ClusterID) string {
	for _, s := range m.sightings() {
		if s.cluster == id {
			return s.url
		}
	}
	return ""
}

// storedMarker is the marker inside a cluster, if that serves and has one.
func (m *model) storedMarker(id world.ClusterID) *world.Identity {
	for _, a := range m.servedBy(id) {
		if a.Marker != nil {
			return a.Marker
		}
	}
	return nil
}

// released reports whether the files give up that cluster's data on some node.
func (m *model) released(id world.ClusterID) bool {
	return slices.ContainsFunc(m.places, func(p *place) bool { return slices.Contains(p.released, id) })
}

func (m *model) freeze(code world.Code, message, remedy string) {
	m.frozen = append(m.frozen, world.Problem{Code: code, Message: message, Remedy: remedy})
}

// identify settles which cluster this is, or freezes.
func (m *model) identify() {
	m.identity = m.obs.Memory.Cluster
	if m.identity == nil {
		m.discover()
	}
	if i := m.identity; i != nil && i.UID == "" && len(m.servedBy(i.ID)) > 0 {
		// It was accepted while stopped, when its own marker could not be read.
		m.identity = &world.Identity{Name: i.Name, UID: m.opts.Nonce, ID: i.ID, Predecessors: i.Predecessors}
		if marker := m.storedMarker(i.ID); marker != nil {
			m.identity.UID = marker.UID
		}
	}
	switch {
	case m.identity == nil:
	case m.identity.Name != m.cfg.Cluster.Name:
		m.freeze(world.ClusterRenamed,
			fmt.Sprintf("cluster %s is named %q, but the files say %q", m.identity.ID, m.identity.Name, m.cfg.Cluster.Name),
			fmt.Sprintf("Set cluster.name to %q. To rename the cluster, run %s.", m.identity.Name, m.acceptCommand(m.identity.ID)))
	case m.op.Is(world.Destroying):
		m.freeze(world.DestroyUnfinished, "a destroy of this cluster was begun and has not finished",
			fmt.Sprintf("Finish it with %s. To keep what is left, run %s.", m.command("destroy"), m.acceptCommand(m.identity.ID)))
	case m.op.Is(world.Recovering) || m.heldForRecovery():
		m.freezeForRecovery()
	default:
		m.checkRivals()
		m.checkAnswers()
	}
}

// discover looks for a cluster that is not remembered. Data on a disk is not
// enough, since it may be anyone's: the cluster must run from a declared data
// dir, or have left its marker beside one.
func (m *model) discover() {
	var found []*world.Identity
	note := func(i *world.Identity) {
		if !m.released(i.ID) && !slices.ContainsFunc(found, func(f *world.Identity) bool { return f.ID == i.ID }) {
			found = append(found, i)
		}
	}
	for _, p := range m.places {
		if id := p.host.Disk.Cluster; id != 0 && p.host.Process.Running && m.answersAt(id) != "" && !m.disowned(p.host.Disk) {
			note(m.describe(id))
		}
	}
	for _, p := range m.places {
		if mark := p.host.Marker; mark != nil && mark.Name == m.cfg.Cluster.Name {
			note(m.describe(mark.Cluster))
		}
	}

	// A host that missed a recovery still has the old cluster's marker, and perhaps its member.
	found = filter(found, func(old *world.Identity) bool {
		return !slices.ContainsFunc(found, func(i *world.Identity) bool { return i.Succeeds(old, i.ID) })
	})

	// Whatever turns Quorate away cannot be judged, and may well be the cluster that the files mean.
	for _, s := range m.wanted() {
		for _, a := range m.obs.Clients {
			if a.Refusal != nil && len(found) == 0 && slices.Contains(s.Etcd.ClientURLs, a.URL) && !s.place.isReleased() {
				m.frozen = append(m.frozen, m.refusalProblem(s.Node, a.URL, *a.Refusal, s.place))
			}
		}
	}
	if len(m.frozen) > 0 {
		return
	}

	switch len(found) {
	case 1:
		m.identity = found[0]
	case 0:
		for _, s := range m.sightings() {
			if m.atWantedSeat(s.url) && !m.released(s.cluster) && !m.answeredAndDied(s) {
				m.freeze(world.ClusterUnclaimed,
					fmt.Sprintf("cluster %s answers at %s, but runs from none of the declared data dirs", s.cluster, s.url),
					"To take it over, set each node's etcd.dataDir to the folder that its member uses. To leave it alone, declare other ports or addresses.")
				return
			}
		}
	default:
		ids := make([]string, len(found))
		for i, f := range found {
			ids[i] = f.ID.String()
		}
		m.freeze(world.ClusterAmbiguous,
			"no cluster is remembered, and the declared nodes belong to several: "+strings.Join(ids, ", "),
			fmt.Sprintf("Say which one these files describe, as in %s.", m.acceptCommand(found[0].ID)))
	}
}

// answeredAndDied reports whether the answer fits a member that starts from its declared data dir and
// dies at once, as a removed one does: it gets as far as its peer port, and is gone when its host is looked at.
func (m *model) answeredAndDied(s sighting) bool {
	return slices.ContainsFunc(m.wanted(), func(w *seat) bool {
		disk := w.place.host.Disk
		if disk.Cluster != s.cluster {
			return false
		}
		if m.disowned(disk) {
			return slices.Contains(w.Etcd.PeerURLs, s.url) || slices.Contains(w.Etcd.ClientURLs, s.url)
		}
		return slices.Contains(w.Etcd.PeerURLs, s.url) && !slices.ContainsFunc(m.obs.Clients, func(a world.ClientAnswer) bool {
			return a.Cluster == s.cluster && slices.Contains(w.Etcd.ClientURLs, a.URL)
		})
	})
}

// disowned reports whether the data's cluster serves, and no longer lists its member.
func (m *model) disowned(disk world.Disk) bool {
	serving := m.servedBy(disk.Cluster)
	return len(serving) > 0 && !slices.ContainsFunc(serving[0].Members, func(x world.Member) bool { return x.ID == disk.Member })
}

// describe names a cluster from its own marker, or from one on a host, or else from the files.
func (m *model) describe(id world.ClusterID) *world.Identity {
	if stored := m.storedMarker(id); stored != nil {
		return &world.Identity{Name: stored.Name, UID: stored.UID, ID: id, Predecessors: stored.Predecessors}
	}
	for _, p := range m.places {
		if mark := p.host.Marker; mark != nil && mark.Cluster == id {
			return &world.Identity{Name: mark.Name, UID: mark.UID, ID: id}
		}
	}
	return &world.Identity{Name: m.cfg.Cluster.Name, UID: m.opts.Nonce, ID: id}
}

func (m *model) atWantedSeat(url string) bool {
	return slices.ContainsFunc(m.wanted(), func(s *seat) bool {
		return slices.Contains(s.Etcd.ClientURLs, url) || slices.Contains(s.Etcd.PeerURLs, url)
	})
}

// rivals are the other clusters that may be this one, restored by hand: they
// carry its marker, or carry none and answer in the place of a member.
func (m *model) rivals(ours *world.Identity) []sighting {
	roster := m.obs.Memory.Roster
	if serving := m.servedBy(ours.ID); len(serving) > 0 {
		roster = serving[0].Members
	}
	return filter(m.sightings(), func(s sighting) bool {
		if ours.Owns(s.cluster) || m.released(s.cluster) {
			return false
		}
		if marker := m.storedMarker(s.cluster); marker != nil {
			return marker.UID == ours.UID
		}
		return m.atWantedSeat(s.url) && slices.ContainsFunc(roster, func(x world.Member) bool {
			return x.Started() && (slices.Contains(x.ClientURLs, s.url) || slices.Contains(x.PeerURLs, s.url))
		})
	})
}

func (m *model) checkRivals() {
	ours := m.identity.ID
	if rivals := m.rivals(m.identity); len(rivals) > 0 {
		r := rivals[0]
		if at := m.answersAt(ours); at != "" {
			m.freeze(world.ClusterSplit,
				fmt.Sprintf("two clusters answer for these members: %s, the one remembered, at %s, and %s at %s", ours, at, r.cluster, r.url),
				fmt.Sprintf("Find out which has the data that you want, then run %s or %s. The next apply stops the other and sets its data aside.",
					m.acceptCommand(ours), m.acceptCommand(r.cluster)))
		} else {
			m.freezeChanged(r.cluster, "answers at "+r.url)
		}
		return
	}
	if m.answersAt(ours) != "" || slices.ContainsFunc(m.places, func(p *place) bool { return p.host.Disk.Cluster == ours }) {
		return
	}
	for _, p := range m.places {
		if id := p.host.Disk.Cluster; id != 0 && !m.identity.Owns(id) && !m.released(id) && p.record != nil && p.record.Member != 0 {
			m.freezeChanged(id, "has its data in "+p.site.DataDir)
			return
		}
	}
}

func (m *model) freezeChanged(found world.ClusterID, where string) {
	m.freeze(world.ClusterChanged,
		fmt.Sprintf("cluster %s %s, but the one remembered is %s", found, where, m.identity.ID),
		fmt.Sprintf("If the cluster was restored on purpose, run %s. If not, stop it and put the members' own data back.", m.acceptCommand(found)))
}

// checkAnswers catches what keeps the cluster ID: a twin, a forced new cluster, a restore with the same token.
func (m *model) checkAnswers() {
	id := m.identity.ID
	serving := m.servedBy(id)
	for _, a := range serving {
		if first := serving[0]; !a.Agrees(first) {
			m.freeze(world.ClusterSplit,
				fmt.Sprintf("%s (%s) and %s (%s) both serve as cluster %s, but differ in their members or their marker",
					first.URL, world.Count(len(first.Members), "member"), a.URL, world.Count(len(a.Members), "member"), id),
				"Find out which side has the data that you want. On the other side, stop each etcd and move the member folder out of its data dir.")
			return
		}
	}
	for _, a := range serving {
		if a.Marker != nil && a.Marker.UID != m.identity.UID {
			m.freeze(world.ClusterChanged,
				fmt.Sprintf("the cluster at %s has the remembered ID %s, but another cluster's marker (%q)", a.URL, id, a.Marker.Name),
				fmt.Sprintf("If it is the cluster that you want, run %s.", m.acceptCommand(id)))
			return
		}
	}
	m.checkRevision(serving)
}

func (m *model) checkRevision(serving []world.ClientAnswer) {
	mark := m.obs.Memory.Marks.Revision
	for _, a := range serving {
		if m.fell == nil && a.Revision < mark {
			m.fell = &world.Fall{To: a.Revision, At: m.obs.At}
		}
	}
	if m.fell != nil {
		m.freeze(world.RevisionRegressed,
			fmt.Sprintf("this cluster had reached revision %d, and was at %d at %s: writes were lost, or it was restored", mark, m.fell.To, m.fell.At.Format(time.RFC3339)),
			fmt.Sprintf("If it was not restored on purpose, first stop it and put the members' own data back. Run %s, and restart its clients.", m.acceptCommand(m.identity.ID)))
	}
}
