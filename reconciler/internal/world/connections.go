package world

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/schema/etcdurl"
)

// Connections is who uses the members, apart from Quorate and etcd itself.
type Connections struct {
	Clients []SeenClient `json:"clients,omitempty"`
	// Unread says, for each voter whose connections are not known, why that is so.
	Unread map[MemberID]string `json:"unread,omitempty"`
}

// SeenClient is one process, or everything behind an address whose processes cannot be seen, or the definition of a kube-apiserver.
type SeenClient struct {
	// Name describes the client for a person.
	Name string `json:"name"`
	// Machine is as in Host, and is set only for a client on a host that Quorate has read.
	Machine string `json:"machine,omitempty"`
	// PID is 0 unless the client is one process. Started is by the clock of its host, and may be zero.
	PID     int       `json:"pid,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// To counts its lasting connections to each member.
	To map[MemberID]int `json:"to,omitempty"`
	// Lists is set only for a kube-apiserver, and has the URLs in its --etcd-servers.
	Lists []string `json:"lists,omitempty"`
	// Idle is true for a kube-apiserver's manifest that no process runs with.
	Idle bool `json:"idle,omitempty"`
}

// ClientMemory is what connections cannot show: how old the endpoints are, and what a person has accepted.
type ClientMemory struct {
	// Cohorts numbers the endpoints by age, with one number for all that one change has brought in. The oldest have 0.
	// It is nil while the membership is settled and all endpoints are of one age.
	Cohorts map[string]int `json:"cohorts,omitempty"`
	// Accepted are the members that may go although a client would lose its last endpoint.
	Accepted []MemberID `json:"accepted,omitempty"`
	// Cutoffs has the changes of TLS that are under way, and that concern a client.
	Cutoffs []CutoffRecord `json:"cutoffs,omitempty"`
	// OwnsTrust is true once the files have decided which authorities the members trust. Until then, an authority that the members
	// trusted before Quorate came stays in their CA files.
	OwnsTrust bool `json:"ownsTrust,omitempty"`
}

// IsZero reports whether there is nothing to store.
func (m ClientMemory) IsZero() bool {
	return len(m.Cohorts)+len(m.Accepted)+len(m.Cutoffs) == 0 && !m.OwnsTrust
}

// NewCohort is the cohort of an endpoint that the change under way has brought in.
const NewCohort = math.MaxInt

// CohortOf returns the cohort of the member's oldest endpoint.
func CohortOf(cohorts map[string]int, m Member) int {
	oldest := NewCohort
	for _, endpoint := range m.Endpoints() {
		if cohort, known := cohorts[endpoint]; known {
			oldest = min(oldest, cohort)
		}
	}
	return oldest
}

// IsHostLocal reports whether a URL leads to a different server on each host. Every plan asks that many times, so it does not parse the URL in full.
func IsHostLocal(url string) bool {
	_, host, _ := strings.Cut(url, "://")
	if port := strings.LastIndexByte(host, ':'); port >= 0 {
		host = strings.Trim(host[:port], "[]")
	}
	return etcdurl.IsWildcard(host) || etcdurl.IsLoopback(host)
}

// SharedURLs returns the URLs that mean the same on every host.
func SharedURLs(urls []string) []string {
	return Filter(urls, func(url string) bool { return !IsHostLocal(url) })
}

// Endpoints are the URLs by which clients tell this member from the others. They outlast a replacement at the same address.
// Members on several hosts may all advertise the same loopback URL, and are then told apart by their peer URLs.
func (m Member) Endpoints() []string {
	for _, urls := range [][]string{m.ClientURLs, m.PeerURLs} {
		if shared := SharedURLs(urls); len(shared) > 0 {
			return shared
		}
	}
	return m.ClientURLs
}

// KeepsEndpointOf reports whether the files want a member at one of that member's endpoints.
func (s MemberSpec) KeepsEndpointOf(m Member) bool {
	return s.Wanted && Overlap(m.Endpoints(), Member{ClientURLs: s.Etcd.ClientURLs, PeerURLs: s.Etcd.PeerURLs}.Endpoints())
}

// DropsEndpoint reports whether one of the voters has no endpoint that the files keep. Only then do connections matter to a plan.
func DropsEndpoint(memberSpecs []MemberSpec, members []Member) bool {
	return slices.ContainsFunc(members, func(m Member) bool {
		return !m.Learner && m.Started() && !slices.ContainsFunc(memberSpecs, func(s MemberSpec) bool { return s.KeepsEndpointOf(m) })
	})
}

// ListenClientURLs are where the host's etcd listens for clients, as far as that is known.
func (h Host) ListenClientURLs() []string {
	if h.Setup != nil && h.Setup.Flags["listen-client-urls"] != "" {
		return strings.Split(h.Setup.Flags["listen-client-urls"], ",")
	}
	if h.Config != nil {
		return h.Config.ListenClientURLs
	}
	return nil
}
