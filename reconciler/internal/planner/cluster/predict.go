package cluster

import (
	"cmp"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// The functions of this file predict the effect of a step that has entered the plan. Deciders call them, and set no facts themselves.

// PredictFounded makes the new cluster the one that is planned for.
func (cl *Cluster) PredictFounded(memory world.Memory, members []*Member) {
	cl.Identity, cl.Operation, cl.Members = memory.Cluster, memory.Operation, members
	for _, x := range members {
		x.Spec.Member = x
	}
	cl.addCompaction()
}

// PredictCleaned empties the data dir. issued is true if the cleanup sets the certificates aside too.
func (p *DataDir) PredictCleaned(issued bool) {
	disk := world.Disk{State: world.DiskEmpty, Mount: p.Host.Disk.Mount, WALMount: p.Host.Disk.WALMount}
	p.Host, p.Record, p.departed, p.Certificates = world.Host{ChangeCount: p.Host.ChangeCount, Disk: disk, UnitFiles: p.Host.UnitFiles}, nil, false, p.withdrawn(issued)
}

// PredictJoined makes x the serving member of the node, as it is after another program has brought it in.
func (cl *Cluster) PredictJoined(s *Spec, x *Member) {
	x.Learner, x.Alive, x.Serving, x.Foreseen, x.Condition = false, true, true, true, Running
	x.Name, x.PeerURLs, x.ClientURLs = s.Etcd.Name, s.Etcd.PeerURLs, s.Etcd.ClientURLs
	x.Answer = &world.ClientAnswer{URL: x.ClientURLs[0]}
	host := &s.DataDir.Host
	host.Process, host.Setup, host.Config = world.Process{Running: true}, nil, nil
	host.Disk.State, host.Disk.Member, host.Disk.Cluster = world.DiskIntact, x.ID, cl.Identity.ID
	// The program that brings the member in brings its certificates too.
	if !s.HostSpec.TLS.Issued {
		s.DataDir.Certificates = world.MemberCertificates{}
	}
}

// PredictPromoted makes the learner a serving voter.
func (x *Member) PredictPromoted() {
	x.Learner, x.Alive, x.Serving, x.Condition, x.Foreseen, x.Pending = false, true, true, Running, true, PendingVerdict{}
}

// PredictUpdated gives the member other peer URLs in the member list.
func (x *Member) PredictUpdated(peerURLs []string) {
	x.PeerURLs, x.DataDir.updated = peerURLs, true
}

// PredictDefragmented keeps the member from getting a second turn.
func (x *Member) PredictDefragmented() {
	x.Defragmented = true
}

// PredictDisarmed takes force-new-cluster out of Quorate's own files.
func (x *Member) PredictDisarmed(next *world.NextStart) {
	x.DataDir.Host.Next = &world.NextStart{ForcedByOthers: next.ForcedByOthers, MayFound: next.MayFound}
}

// PredictPutBack is PredictRunning for a restart that first copies the member's deleted files back.
func (cl *Cluster) PredictPutBack(x *Member, config world.MemberConfig) {
	cl.PredictRunning(x, config)
	x.DataDir.Host.Deleted = nil
}

// PredictNextRound ends what only needed another observation. A member that was not rolled back in this round
// has proved even a withdrawn configuration by the next round, if only the test write was missing.
func (cl *Cluster) PredictNextRound() {
	for _, s := range cl.Specs {
		s.Uninstalled = s.Uninstalled && !s.installing
	}
	cl.stageTLS()
	for _, x := range cl.Members {
		if x.Pending.State == PendingWithdrawn && x.Pending.lacksOnlyWrite {
			x.Pending = PendingVerdict{}
		}
	}
}

// PredictRemoved takes the member out of the cluster, and leaves its cleanup owed.
func (cl *Cluster) PredictRemoved(x *Member) {
	// The memory is written before the removal. It then has the member in this data dir alone, under the name of its node.
	if cl.IsSettled(x) {
		if x.DataDir.Wanted == nil {
			x.DataDir.Node = x.Node
		}
		if former := cl.recordedDataDir(x); former != nil && former != x.DataDir {
			former.Record.Member = 0
		}
	}
	cl.Members = world.Filter(cl.Members, func(o *Member) bool { return o != x })
	if x.Spec != nil {
		x.Spec.Member = nil
	}
	if x.DataDir != nil {
		// A removed member's etcd exits. No cleanup that would stop it touches a data dir without a log, or a node in maintenance.
		if x.Answer != nil && x.OpenFiles() != nil && cl.Content(x.DataDir) == Corrupt || x.Alive && !x.Suspended() && x.DataDir.Runs(x) && cl.InMaintenance[x.DataDir.Node] {
			x.DataDir.Host.Process = world.Process{}
		}
		x.DataDir.departed = true
	}
	cl.reassess(x)
}

// PredictRolledBack is PredictRunning for a rollback. It also brings the quorum back, once enough voters have a configuration that is known to
// work.
func (cl *Cluster) PredictRolledBack(x *Member, config world.MemberConfig) {
	cl.PredictRunning(x, config)
	if settled := cl.SettledVoters(); !cl.Quorum && len(settled) >= world.Quorum(len(cl.Voters())) {
		for _, o := range settled {
			o.Alive, o.Serving = true, true
		}
		cl.Quorum = true
	}
}

// PredictColdStart brings the quorum back. up are the voters that were running already.
func (cl *Cluster) PredictColdStart(voters, up []*Member) {
	if slices.ContainsFunc(up, func(x *Member) bool { return x.Refusal != nil }) {
		return
	}
	// A member that runs on without its data was not counted on, but serves all the same.
	for _, x := range voters {
		if slices.Contains(up, x) || x.Condition == Lost && x.Alive && !x.Suspended() {
			x.Alive, x.Serving = true, true
			// A member that answers, and only lacked a quorum, is left to prove itself as any serving member is.
			if x.Pending.State == PendingWithdrawn && x.Answer != nil && !cl.isWithdrawn(x) {
				x.Pending = PendingVerdict{State: PendingUnproven, Detail: x.Node + " has yet to prove its new configuration"}
			}
			// A founder that was waiting for the others announces itself.
			if x.Condition == Running && !x.Started() && x.DataDir.Runs(x) {
				x.Name, x.ClientURLs = x.DataDir.Host.Config.Name, x.DataDir.Host.Config.ClientURLs
			}
		}
	}
	cl.Quorum = true
	// The etcd of a removed member learns of that from the quorum, and exits.
	for _, p := range cl.DataDirs {
		if c := p.Host.Config; c != nil && c.Cluster == cl.Identity.ID && cl.MemberByID(c.Member) == nil && !p.Host.Process.Suspended && (cl.Content(p) == Corrupt || cl.InMaintenance[p.Node]) {
			p.Host.Process = world.Process{}
		}
	}
	// A quorum tells which changes were never proved, so the next observation judges the voters that are still stopped.
	for _, x := range voters {
		if mark, isPending := cl.pendingRecord(x); isPending && x.Condition == Stopped && !mark.Began.IsZero() && !x.Proven.Equal(mark.Began) {
			x.Pending, _ = cl.judgePendingConfig(x, &mark)
		}
	}
}

// PredictIssued gives the node its new certificates, and ends a refusal that the old certificates caused.
func (cl *Cluster) PredictIssued(s *Spec, requests []world.CertificateRequest) {
	cl.predictCertificates(s.DataDir, requests, cl.issued)
	if x := s.Member; x != nil && x.Refusal != nil && x.Refusal.Code != world.LoginRefused && x.Refusal.Code != world.TLSMismatch {
		x.Refusal, x.Serving = nil, cl.Quorum && !x.Learner
	}
}

// PredictRestored puts the former certificates back.
func (cl *Cluster) PredictRestored(p *DataDir, requests []world.CertificateRequest) {
	cl.predictCertificates(p, requests, func(c *world.Certificate, _ world.CertificateRequest) *world.Certificate {
		former := *c
		former.Unproven = false
		return &former
	})
}

// PredictOwnIssued replaces Quorate's own certificate.
func (cl *Cluster) PredictOwnIssued(request world.CertificateRequest) {
	cl.OwnCertificate = cl.issued(cl.OwnCertificate, request)
}

// PredictRunning makes the member run and serve with that configuration.
func (cl *Cluster) PredictRunning(x *Member, config world.MemberConfig) {
	x.Condition, x.Alive, x.Serving, x.Foreseen = Running, true, !x.Learner, true
	x.Name, x.ClientURLs, x.Pending = config.Name, config.ClientURLs, PendingVerdict{}
	// A restart leaves the database as it is, so a defragmentation that is due stays due.
	was := cmp.Or(x.Answer, &world.ClientAnswer{})
	x.Answer = &world.ClientAnswer{URL: config.ClientURLs[0], DBSize: was.DBSize, DBInUse: was.DBInUse, Quota: was.Quota}
	x.Version = cmp.Or(config.Version, x.Version)
	x.DataDir.predictLoaded()
	host := &x.DataDir.Host
	if !x.EditsUnitFiles() {
		host.UnitFiles = nil
	}
	host.Process, host.Config, host.Setup, host.Edited = world.Process{Running: true, Managed: true}, &config, nil, nil
	host.Disk.State, host.Disk.Member, host.Disk.Cluster = world.DiskIntact, x.ID, cl.Identity.ID
}

// PredictAdded adds a learner for the node.
func (cl *Cluster) PredictAdded(s *Spec) *Member {
	// The real ID is not known until etcd has chosen it. This ID only keeps the forecast's members apart.
	id := FoundingID(s.Etcd.PeerURLs, "forecast")
	s.Member = &Member{
		Member: world.Member{ID: id, PeerURLs: s.Etcd.PeerURLs, Learner: true},
		Node:   s.Node, Spec: s, DataDir: s.DataDir, Fate: Kept, Condition: Fresh,
	}
	cl.Members = append(cl.Members, s.Member)
	return s.Member
}

// reassess diagnoses again, as the next observation will, the members that the removed member kept from a node or a data dir.
func (cl *Cluster) reassess(removed *Member) {
	freed := world.Filter(cl.Members, func(x *Member) bool {
		if x.Problem != nil && x.Problem.Code == world.MemberAmbiguous {
			return false
		}
		return x.Spec == nil || x.Condition == Stuck && x.DataDir != nil && (cl.Holds(x.DataDir, removed) || x.DataDir.ConfiguredFor(removed))
	})
	for _, x := range freed {
		// A removed member's etcd exits.
		if x.DataDir != nil && x.DataDir.Runs(removed) {
			x.DataDir.Host.Process = world.Process{}
		}
		x.Fate, x.Condition, x.Trouble, x.Problem, x.StopAdvice = Held, Stuck, "", nil, ""
	}
	if len(freed) > 0 {
		cl.assess(freed)
	}
}

func (cl *Cluster) predictCertificates(p *DataDir, requests []world.CertificateRequest, next func(*world.Certificate, world.CertificateRequest) *world.Certificate) {
	for _, request := range requests {
		for _, c := range []**world.Certificate{&p.Certificates.Server, &p.Certificates.Peer} {
			if *c != nil && (*c).Files.CertFile == request.Files.CertFile {
				*c = next(*c, request)
			}
		}
	}
}

// withdrawn predicts the certificates of a data dir that was cleared.
func (p *DataDir) withdrawn(issued bool) world.MemberCertificates {
	gone := func(c *world.Certificate) *world.Certificate {
		if c == nil || !issued {
			return c
		}
		return &world.Certificate{Files: c.Files, Trusts: c.Trusts, Fault: c.Files.CertFile + " is set aside by the cleanup", Subject: c.Subject, Names: c.Names, Key: c.Key}
	}
	return world.MemberCertificates{Server: gone(p.Certificates.Server), Peer: gone(p.Certificates.Peer)}
}

// issued predicts a certificate.
func (cl *Cluster) issued(old *world.Certificate, request world.CertificateRequest) *world.Certificate {
	issuer := []world.Authority{*cl.Observed.Certificates.Issuer}
	c := &world.Certificate{
		Files: old.Files, NotAfter: cl.Observed.At.Add(cl.Config.Client.Issuer.ValidFor), Subject: request.Subject, Names: request.Names,
		Key: cmp.Or(request.Key, old.Key), ForServer: true, ForClient: true, SignedBy: issuer, IssuedBy: issuer[0].Subject, Trusts: old.Trusts, Loaded: old.Loaded,
	}
	if request.Trust {
		c.Trusts = request.Authorities
	}
	return c
}
