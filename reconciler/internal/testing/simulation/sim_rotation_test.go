package simulation

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// authoritySet has a bit for each of the authorities.
type authoritySet uint8

func (set authoritySet) has(n int) bool { return set&(1<<n) != 0 }

func (set authoritySet) list() (list []world.Authority) {
	for n, a := range authorities {
		if set.has(n) {
			list = append(list, a)
		}
	}
	return list
}

func setOf(list []world.Authority) (set authoritySet) {
	for n, a := range authorities {
		if a.Among(list) {
			set |= 1 << n
		}
	}
	return set
}

// tlsEdits change the issuer, or turn TLS on between the members of a running cluster.
var tlsEdits = []string{"rotate", "turn on"}

func securePeerURLs(address int) []string {
	return []string{strings.Replace(peerURLs(address)[0], "http:", "https:", 1)}
}

// mayDial reports whether the etcd on a has what it takes to shake hands with the etcd on b, apart from valid certificates.
func (s *sim) mayDial(a, b *machine) bool {
	switch {
	case !s.files.tls || s.files.https && !world.IsSecure(b.etcd.PeerURLs[0]):
		return true
	case a.etcd.TLS.Peer.CertFile == "" || a.keys.current.notAfter.IsZero() || b.keys.current.notAfter.IsZero():
		return false
	}
	return a.etcd.loaded.has(b.keys.current.by) && b.etcd.loaded.has(a.keys.current.by)
}

// writeCAFile carries out a trust.update. No member may need an authority that it drops, since the member may be restarted at any time.
func (s *sim) writeCAFile(step world.Step, h *machine) {
	next, c := setOf(world.PayloadOf[world.TrustChange](step).Files[0].Authorities), s.clusterInQuestion()
	for _, o := range s.machines {
		if by := o.keys.current.by; c.member(o.disk.Member) != nil && s.works(o.keys.current) && !o.keys.current.notAfter.IsZero() && h.caFile.has(by) && !next.has(by) {
			s.t.Fatalf("%s loses an authority that the member in %s needs", step.Node, o.dir)
		}
	}
	h.caFile = next
}

// checkTrustedByPeers judges the replacement of a member's working certificate by one of another authority.
func (s *sim) checkTrustedByPeers(step world.Step, c *cluster, h *machine) {
	for _, o := range s.awakeIn(c, nil) {
		if h.keys.current.by != s.files.issuer && o.etcd.TLS.Peer.CertFile != "" && !o.etcd.loaded.has(s.files.issuer) {
			s.t.Fatalf("%s gets a certificate of an authority that the etcd in %s has not read", step.Node, o.dir)
		}
	}
}

// tlsUnfinished reports whether some member is not yet as the files say in its TLS, or cannot be seen.
func (s *sim) tlsUnfinished(c *cluster) bool {
	only := authoritySet(1 << s.files.issuer)
	return slices.ContainsFunc(c.members, func(x world.Member) bool { return s.files.https && !world.IsSecure(x.PeerURLs[0]) }) || s.anyMachine(func(h *machine) bool {
		return c.member(h.disk.Member) != nil && (h.keys.current.by != s.files.issuer || h.keys.unproven && h.keys.former.by != s.files.issuer || h.caFile != only || h.etcd != nil && h.etcd.loaded != only)
	})
}

// TestChangesOfTLSKeepTheRules has its own seeds. QUORATE_TEST_HISTORIES raises their number.
func TestChangesOfTLSKeepTheRules(t *testing.T) {
	disturbances := slices.Concat(lapses, []string{"kill", "kill", "kill all", "freeze", "away", "maintenance", "mend", "mend", "lose memory", "add", "tune"})
	settled, failures := 0, 0
	count := cmp.Or(numberIn(t, "QUORATE_TEST_HISTORIES"), 400)
	for seed := 1; seed <= count && failures < 4; seed++ {
		r := rand.New(rand.NewPCG(uint64(seed), 1))
		h, edit := history{members: 1 + r.IntN(5), opening: []event{{verb: "tls"}, {verb: "apply"}}}, "rotate"
		if seed%2 == 0 {
			h.opening, edit = []event{{verb: "apply"}}, "turn on"
		}
		h.events = []event{{edit, 0, 1}}
		for range r.IntN(4) {
			h.events = append(h.events, event{"crash", 0, r.IntN(4 * h.members)})
			for range r.IntN(3) {
				// A tuning of 4 or more is harmful, and has themes of its own.
				h.events = append(h.events, event{disturbances[r.IntN(len(disturbances))], r.IntN(pool), r.IntN(exits)})
			}
			// This is a revert, or a change to a third authority.
			if edit == "rotate" && r.IntN(2) == 0 {
				h.events = append(h.events, event{edit, 0, r.IntN(len(authorities))})
			}
		}
		counts, breach := h.try(nil, seed%32 > 1)
		if settled += counts[converged]; breach != nil {
			failures++
			_, story, _ := strings.Cut(h.explain(seed, breach), "HISTORIES=1\n")
			t.Errorf("seed %d: %s\n%s", seed, breach.message, story)
		}
	}
	if settled < count/2 && !t.Failed() {
		t.Errorf("only %d of %d histories converged", settled, count)
	}
}

func TestAnAuthorityIsReplacedInItsStages(t *testing.T) {
	r := newSim(t, numbered(3)...).live(event{verb: "tls"}, event{verb: "apply"}, event{"rotate", 0, 1})
	var stages []string
	for _, step := range r.done {
		stages = append(stages, string(step.Action))
	}
	if want := []string{"trust.update", "etcd.restart", "certificate.issue", "trust.update", "etcd.restart"}; len(stages) != 15 || !slices.Equal(slices.Compact(stages), want) || len(r.last.Blocked) > 0 {
		t.Fatalf("got the steps %q and the blockers %v", summary(r.done), r.last.Blocked)
	}
}
