package simulation

import (
	"cmp"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// trustEvents need the setup "tls", under which each member has a peer certificate that Quorate issues.
var trustEvents = []string{"age", "age", "age", "expire", "misissue", "misissue"}

const (
	day      = 24 * time.Hour
	validFor = 90 * day
)

var (
	peerFiles   = schema.CertFiles{CAFile: "/pki/ca.crt", CertFile: "/pki/peer.crt", KeyFile: "/pki/peer.key"}
	authorities = []world.Authority{{ID: "ca", Subject: "ca", NotAfter: farOff}, {ID: "ca2", Subject: "ca2", NotAfter: farOff}, {ID: "ca3", Subject: "ca3", NotAfter: farOff}}
	farOff      = time.Unix(0, 0).Add(100 * validFor).UTC()
	issuing     = schema.Client{TLS: &schema.CertFiles{}, Issuer: &schema.Issuer{ValidFor: validFor}}
)

// certificate is missing if notAfter is zero. The peers refuse one that is misissued, for a reason that only a handshake shows.
type certificate struct {
	notAfter  time.Time
	misissued bool
	// by is the number of its authority.
	by int
}

// keyring is a machine's certificate. While that is unproven, the former one is kept.
type keyring struct {
	current, former certificate
	unproven        bool
}

// issuance is the state of the issuer.
type issuance struct {
	// faulty is true while new certificates are misissued.
	faulty bool
	// replacedIn is the observation on which the last replacement was planned. refusedIn is the serial of the run that was told of a refusal.
	replacedIn *world.Observed
	refusedIn  uint64
}

func (f files) secure(cfg *schema.Config) {
	if !f.tls {
		return
	}
	cfg.Client = issuing
	for _, n := range cfg.Nodes {
		if n.Etcd != nil {
			// The members are on one machine, where one path would be one file.
			n.Etcd.TLS = &schema.MemberTLS{Peer: peerFiles}
			n.Etcd.TLS.Peer.CAFile = "/pki/" + n.Name + "/ca.crt"
		}
	}
}

// works is stricter than etcd, which keeps the connections that it has. Any of those may have to be made again at any time.
func (s *sim) works(c certificate) bool {
	return !s.files.tls || s.files.https && c.notAfter.IsZero() || !c.misissued && c.notAfter.After(time.Unix(0, 0).Add(time.Duration(s.ticks)*tick))
}

// shakeHands reports whether the members on two machines accept each other's certificates.
func (s *sim) shakeHands(a, b *machine) bool {
	return s.works(a.keys.current) && s.works(b.keys.current) && s.mayDial(a, b)
}

// strikeTrust ages the certificates of all machines if e.to is even, and otherwise that of one.
func (s *sim) strikeTrust(e event) {
	defer s.settle()
	if e.verb == "misissue" {
		s.issuer.faulty = true
		return
	}
	// Below a third of the margin for a renewal, waiting is the greater risk. That has a test of its own.
	end := s.now().Add(20 * day)
	if e.verb == "expire" {
		end = s.now().Add(-day)
	}
	for i, h := range s.machines {
		for _, c := range []*certificate{&h.keys.current, &h.keys.former} {
			if (e.to%2 == 0 || i == e.at%len(s.machines)) && c.notAfter.After(end) {
				c.notAfter = end
			}
		}
	}
}

// mendTrust has the peers accept what the issuer has issued.
func (s *sim) mendTrust() (mended bool) {
	mended, s.issuer.faulty = s.issuer.faulty, false
	for _, h := range s.machines {
		h.keys.current.misissued, h.keys.former.misissued = false, false
	}
	return mended
}

func (s *sim) observeTrust(obs *world.Observed, hostSpecs map[world.DataDirKey]world.HostSpec) {
	if !s.files.tls {
		return
	}
	describe := func(c certificate, trusts []world.Authority) *world.Certificate {
		return &world.Certificate{
			Files: world.CertFiles(peerFiles), NotAfter: c.notAfter, Names: ips[:pool+1], ForServer: true, ForClient: true, SignedBy: authorities[c.by : c.by+1], Trusts: trusts,
		}
	}
	obs.Certificates = world.Certificates{
		Client: describe(certificate{notAfter: farOff, by: s.files.issuer}, authorities), Issuer: &authorities[s.files.issuer], Members: map[world.DataDirKey]world.MemberCertificates{},
	}
	for key, hostSpec := range hostSpecs {
		h := s.machine(hostSpec.DataDir)
		c := describe(h.keys.current, h.caFile.list())
		c.Files.CAFile = cmp.Or(hostSpec.TLS.Peer.CAFile, h.dir+"/ca.crt")
		if h.awake() && h.etcd.TLS.Peer.CertFile != "" && (!s.files.https || world.IsSecure(h.etcd.PeerURLs[0])) {
			c.Loaded = world.SortedSubjects(h.etcd.loaded.list())
		}
		switch {
		case h.away:
			continue
		case h.keys.unproven:
			c.NotAfter, c.SignedBy, c.Unproven = h.keys.former.notAfter, describe(h.keys.former, nil).SignedBy, true
		case c.NotAfter.IsZero():
			c.Fault, c.SignedBy = peerFiles.CertFile+" does not exist", nil
		}
		obs.Certificates.Members[key] = world.MemberCertificates{Peer: c}
	}
}

func changesTrust(step world.Step) bool {
	return step.Action == world.CertificateIssue || step.Action == world.CertificateRestore || step.Action == world.TrustUpdate
}

// doTrust carries out a step on certificates. One that is cut short ends after the new certificate is installed.
func (s *sim) doTrust(step world.Step) (refusal string) {
	h := s.machine(step.Host().HostSpec.DataDir)
	if h.away {
		s.t.Fatalf("%s %s acts on a host that is away", step.Action, step.Node)
	}
	if step.Action == world.TrustUpdate {
		s.writeCAFile(step, h)
		return ""
	}
	order := step.Requests()[0]
	if order.Trust {
		h.caFile = setOf(order.Authorities)
	}
	cutShort := s.lapses[s.requests-1].verb == "cut short"
	if step.Action == world.CertificateRestore {
		if h.keys.unproven && !cutShort {
			s.tally[certificatesPutBack]++
			h.keys, s.surprised = keyring{current: h.keys.former}, s.surprised || s.distrusted()
		}
		return ""
	}
	s.tally[certificatesIssued]++
	former, peers := h.keys.current, s.checkReplacement(step, h)
	h.keys = keyring{current: certificate{s.now().Add(validFor), s.issuer.faulty, s.files.issuer}, former: former, unproven: order.InUse}
	if cutShort && order.InUse {
		return ""
	}
	h.keys.unproven = false
	if s.surprised = s.surprised || s.issuer.faulty; !s.issuer.faulty {
		return ""
	}
	if slices.ContainsFunc(order.Handshakes, func(shake world.Handshake) bool {
		return shake.Kind == world.IsAccepted && s.listener(shake.URL) != nil
	}) {
		s.tally[certificatesPutBack]++
		if _, lapsed := s.lapses[s.requests-1]; !lapsed {
			s.issuer.refusedIn = s.serial
		}
		h.keys = keyring{current: former}
		return world.FormerCertificateKept
	}
	if peers > 0 {
		s.t.Fatalf("%s is left with a certificate that its peers refuse, in place of one that worked", step.Node)
	}
	return ""
}

// checkReplacement judges a step that takes away a member's working certificate. It returns how many of that member's peers could have refused the new one.
func (s *sim) checkReplacement(step world.Step, h *machine) (peers int) {
	c := s.clusters[step.Cluster]
	// A forecast does not tell whether a new certificate brings a running member back.
	s.surprised = s.surprised || s.distrusted()
	if c == nil || h.keys.current.notAfter.IsZero() || !s.works(h.keys.current) || h.disk.Cluster != c.id || c.member(h.disk.Member) == nil || !c.member(h.disk.Member).Started() {
		return 0
	}
	switch {
	case s.issuer.replacedIn == s.seen:
		s.t.Fatalf("the certificates of two members are replaced at once, the second on %s", step.Node)
	case s.issuer.refusedIn == s.serial:
		s.t.Fatalf("a certificate was refused, and the same run goes on to %s", step.Node)
	case s.anyMachine(func(o *machine) bool { return s.awaitsRestore(c, o) }):
		s.t.Fatalf("the certificate of %s is replaced while another is unproven", step.Node)
	}
	s.checkTrustedByPeers(step, c, h)
	s.issuer.replacedIn = s.seen
	served, keys := s.quorate(c), h.keys
	h.keys.current.misissued = true
	if served && c.voters() > 2 && !s.quorate(c) {
		s.t.Fatalf("the quorum would be lost if the peers refused the new certificate of %s", step.Node)
	}
	h.keys = keys
	for _, x := range c.members {
		if x.ID != h.disk.Member && s.listener(x.PeerURLs[0]) != nil {
			peers++
		}
	}
	return peers
}

// awaitsRestore is true for an unproven certificate of a member whose host the last observation has read.
func (s *sim) awaitsRestore(c *cluster, h *machine) bool {
	_, read := s.seen.Certificates.Members[siteAt(h.dir).Key()]
	return h.keys.unproven && read && h.disk.Cluster == c.id && c.member(h.disk.Member) != nil
}

// checkAloneInRound wants no disruption beside the replacement of a certificate, since the steps of one round run side by side.
func (s *sim) checkAloneInRound(step world.Step) {
	c := s.clusters[step.Cluster]
	if s.issuer.replacedIn == s.seen && step.Grant != nil && !step.Rollback && c != nil && c.member(step.Member) != nil && s.answers(c, c.member(step.Member)) {
		s.t.Fatalf("%s %s runs beside the replacement of another member's certificate", step.Action, step.Node)
	}
}

// checkTrustConverged is for a run that has ended with nothing blocked.
func (s *sim) checkTrustConverged() {
	if s.files.tls && s.tlsUnfinished(s.clusterInQuestion()) {
		s.t.Fatalf("nothing is blocked, and a change of TLS is not finished")
	}
	for _, h := range s.machines {
		if s.files.tls && h.awake() && !h.away && s.clusterInQuestion().member(h.etcd.Member) != nil &&
			(h.keys.unproven || h.keys.current.notAfter.Before(s.seen.At.Add(30*day))) {
			s.t.Fatalf("nothing is blocked, and the certificate in %s is unproven or due for renewal", h.dir)
		}
	}
}

// distrusted reports whether some running member's certificate does not work.
func (s *sim) distrusted() bool {
	return s.anyMachine(func(h *machine) bool { return h.etcd != nil && !s.works(h.keys.current) })
}
