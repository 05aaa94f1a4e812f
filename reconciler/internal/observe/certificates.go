package observe

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// learnAuthorities shows Quorate's client the members' CA files, and reports whether the members should be asked again for that.
// The members are asked before their hosts are read, and after a change of the issuer only the hosts know the old authority.
func (o Observer) learnAuthorities(obs *world.Observed) bool {
	if o.Config.Client.Issuer == nil {
		return false
	}
	hostSpecs := world.HostSpecs(world.MemberSpecs(o.Config, obs.Memory, o.StateDir), obs)
	return o.Etcd.Certificates.Learn(pki.CAFiles(hostSpecs, obs.Hosts)) && slices.ContainsFunc(obs.Clients, func(a world.ClientAnswer) bool {
		return a.Refusal != nil && (a.Refusal.Code == world.CertificateUntrusted || a.Refusal.Code == world.CertificateRefused)
	})
}

// completeCertificates adds what the members' files do not tell: the authorities that each etcd runs with, and the declared clients' certificates.
func (o Observer) completeCertificates(ctx context.Context, obs *world.Observed) {
	obs.EtcdctlVariables = etcdctlVariables()
	if obs.Certificates.Issuer == nil {
		return
	}
	for _, c := range o.Config.Clients {
		dir := world.ClientDirOf(c)
		if folder := obs.ClientFolders[dir.Key()]; dir.Certified && folder.Unreadable == "" {
			folder.Keys.Certificate = pki.SurveyClient(dir, folder.Keys, obs.Certificates.Client.Trusts)
			obs.ClientFolders[dir.Key()] = folder
		}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var asking sync.WaitGroup
	defer asking.Wait()
	for _, s := range world.MemberSpecs(o.Config, obs.Memory, o.StateDir) {
		found := obs.Certificates.Members[s.HostSpec.Key()]
		if !s.Wanted || !obs.Hosts[s.HostSpec.Key()].Process.Running {
			continue
		}
		ask := func(c *world.Certificate, url string, present bool) {
			if c != nil && c.Files.CAFile != "" {
				asking.Go(func() { c.Loaded = o.loadedAt(ctx, url, present) })
			}
		}
		if i := slices.IndexFunc(obs.Clients, func(a world.ClientAnswer) bool {
			return world.IsSecure(a.URL) && slices.Contains(s.Etcd.ClientURLs, a.URL) && (a.Silent == "" || a.Refusal != nil && !a.Refusal.WrongScheme)
		}); i >= 0 {
			ask(found.Server, obs.Clients[i].URL, obs.Clients[i].Present)
		}
		if i := slices.IndexFunc(obs.Peers, func(a world.PeerAnswer) bool {
			return world.IsSecure(a.URL) && slices.Contains(s.Etcd.PeerURLs, a.URL) && (a.Silent == "" || a.Present)
		}); i >= 0 {
			ask(found.Peer, obs.Peers[i].URL, obs.Peers[i].Present)
		}
	}
}

// loadedAt returns the authorities that the port has named in this observation's handshake. turnedAway is true if that may have ended too early.
func (o Observer) loadedAt(ctx context.Context, url string, turnedAway bool) []string {
	client := o.Etcd.Certificates
	if loaded := client.TakeAsked(url); loaded != nil || !turnedAway {
		return loaded
	}
	client.AskForAuthorities(ctx, o.Etcd.Route, url)
	return client.TakeAsked(url)
}

func (o Observer) etcdctl() world.Etcdctl {
	e := world.EtcdctlOf(o.Config.Client.Auth, world.CertFiles{})
	if e.Variables = etcdctlVariables(); o.Etcd.Certificates != nil {
		e.Files = o.Etcd.Certificates.Files
	}
	return e
}

func etcdctlVariables() (names []string) {
	for _, name := range strings.Fields("ENDPOINTS CACERT CERT KEY USER PASSWORD") {
		if _, set := os.LookupEnv("ETCDCTL_" + name); set {
			names = append(names, "ETCDCTL_"+name)
		}
	}
	return names
}
