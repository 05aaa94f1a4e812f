package remote

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/manifest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// defaultEnvFile is the schema's. A unit's own file is left for its other users.
const defaultEnvFile = "/etc/etcd/etcd.env"

// podFolders are where kubelets look for static pods, unless they are told otherwise.
var podFolders = []string{"/etc/kubernetes/manifests", "/etc/origin/node/pods"}

// Found is an etcd that runs on a host.
type Found struct {
	// Site has the paths of the certificates that the etcd uses, and no Cleanup.
	Site  world.Site
	Setup world.Setup
	// Member and Cluster are zero if it has no log yet.
	Member  world.MemberID
	Cluster world.ClusterID
	// ManagedBy names what runs an external one: "k3s", "RKE2", "OpenShift's etcd operator", a unit, or a program.
	ManagedBy string
}

// Discover returns each etcd that runs on a host, sorted by data dir. The zero target is this host. It changes nothing.
//
// It fails if it sees an etcd that it may not look at, and none that it may.
func (d Driver) Discover(ctx context.Context, target world.SSH) ([]Found, error) {
	site := world.Site{Access: schema.AccessSSH, SSH: target}
	if target == (world.SSH{}) {
		site.Access = schema.AccessLocal
	}
	var (
		all    []Found
		hidden *task
	)
	_, err := d.settle(ctx, place{Site: site}, script{"everyone"}, nil, func(s *survey) {
		all, hidden = nil, nil
		for _, t := range s.tasks() {
			switch {
			case !t.isEtcd() && !t.embedsEtcd():
			case t.hidden():
				hidden = t
			case t.dataDir() != "":
				// Without a db, it is a wrapper or a proxy.
				all = append(all, t.found(site))
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if len(all) == 0 && hidden != nil {
		return nil, fmt.Errorf("%s on %s is another user's, and cannot be looked at; use sudo", hidden, cmp.Or(target.Host, "this host"))
	}
	slices.SortStableFunc(all, func(a, b Found) int { return strings.Compare(a.Site.DataDir, b.Site.DataDir) })
	all = slices.CompactFunc(all, func(a, b Found) bool { return a.Site.DataDir == b.Site.DataDir })
	for i, found := range all {
		p, err := locate(found.Site)
		if err != nil {
			return nil, err
		}
		s, err := d.survey(ctx, p, script{"disk"}, nil)
		if err != nil {
			return nil, err
		}
		disk := p.judgeDisk(s, true)
		all[i].Member, all[i].Cluster = disk.Member, disk.Cluster
	}
	return all, nil
}

func (t *task) found(site world.Site) Found {
	f := Found{Site: site, Setup: *cmp.Or(t.setup(), &world.Setup{})}
	// The open db is the truth, and the flag is only the better name for its folder.
	f.Site.DataDir = t.hostPath(t.dataDir())
	if named := f.Setup.Flags["data-dir"]; named != "" && t.survey.samePlace(named, f.Site.DataDir) {
		f.Site.DataDir = named
	}
	f.Site.Runner = schema.RunnerExternal
	t.classify(&f)
	flags := f.Setup.Flags
	f.Site.WALDir = flags["wal-dir"]
	files := func(prefix string) world.CertFiles {
		return world.CertFiles{CAFile: flags[prefix+"trusted-ca-file"], CertFile: flags[prefix+"cert-file"], KeyFile: flags[prefix+"key-file"]}
	}
	f.Site.TLS = world.TLS{Server: files(""), Peer: files("peer-")}
	return f
}

// supervisorNames are programs that restart their children.
var supervisorNames = []string{"runsv", "s6-supervise", "supervise", "supervisord", "supervise-daemo", "monit"}

// classify finds what runs the process. The runner stays external unless Quorate could take that over.
func (t *task) classify(f *Found) {
	s, name, parent := t.survey, t.unit(), t.survey.line("parent", t.pid)
	if name != "" {
		s.need("unit", name)
	}
	switch u := s.unit(name); {
	case t.embedsEtcd():
		f.ManagedBy = "k3s"
	case strings.Contains(f.Site.DataDir, "/rke2/"):
		f.ManagedBy = "RKE2"
	case u.get("MainPID") == t.pid:
		f.Site.Runner, f.Site.Unit, f.Site.EnvFile = schema.RunnerSystemd, name, defaultEnvFile
		if at := slices.IndexFunc(u.envFiles(), s.isOurs); at >= 0 {
			f.Site.EnvFile = u.envFiles()[at]
		}
	case t.contained():
		t.findPod(f)
	case slices.Contains(supervisorNames, parent):
		f.ManagedBy = parent
	// What was started from a login is in the cgroup of logins, as this survey is.
	case name != "" && s.cgroup(t.pid) != s.cgroup("self") && !strings.HasPrefix(name, "ssh") && !s.has("detached", t.pid):
		f.ManagedBy = name
	default:
		f.Site.Runner = schema.RunnerProcess
	}
}

func (t *task) findPod(f *Found) {
	s := t.survey
	f.ManagedBy = "a container runtime"
	for _, folder := range slices.Concat(s.lines("pod-folders", ""), podFolders) {
		folder = path.Clean(folder)
		s.need("manifests", folder)
		for _, file := range s.lines("manifests", folder) {
			content, _ := s.readFile(file)
			pod, err := manifest.Parse(content)
			switch dir := pod.Setup.Flags["data-dir"]; {
			case err != nil:
			case pod.Namespace == "openshift-etcd":
				f.ManagedBy = "OpenShift's etcd operator"
			case dir != "" && s.samePlace(dir, f.Site.DataDir):
				f.Site.Runner, f.Site.Manifest, f.Site.DataDir, f.ManagedBy = schema.RunnerStaticPod, file, dir, ""
				f.Setup = *withPod(t.setup(), pod.Setup)
				return
			}
		}
	}
}
