package host

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host/manifest"
	"github.com/quorate/quorate/reconciler/internal/host/process"
	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// defaultEnvFile is the schema's default for etcd.envFile.
const defaultEnvFile = "/etc/etcd/etcd.env"

// podFolders are where kubelets look for static pods, unless they are told otherwise.
var podFolders = []string{"/etc/kubernetes/manifests", "/etc/origin/node/pods"}

// Found is an etcd that runs on a host.
type Found struct {
	// HostSpec has the paths of the certificates that the etcd uses, and no Cleanup.
	HostSpec world.HostSpec
	Setup    world.Setup
	// Binary is what the etcd's program says of itself. It is zero if that cannot be asked.
	Binary world.Binary
	// Member and Cluster are zero if the etcd has no log yet.
	Member  world.MemberID
	Cluster world.ClusterID
	// ManagedBy names what runs an etcd whose runner is external: "k3s", "RKE2", "OpenShift's etcd operator", a unit, or a program.
	ManagedBy string
	// Kubeadm is set only for a static pod.
	Kubeadm manifest.Kubeadm
}

// Discover returns each etcd that runs on a host, sorted by data dir. The zero target is this machine. It changes nothing.
//
// It fails if every etcd that it sees belongs to a user whose processes it may not read.
func Discover(ctx context.Context, sh shell.Runner, target world.SSH) ([]Found, error) {
	d := &driver{shell: sh}
	at := world.HostSpec{Access: schema.AccessSSH, SSH: target}
	if target == (world.SSH{}) {
		at.Access = schema.AccessLocal
	}
	var (
		all    []Found
		hidden *task
	)
	_, err := d.settle(ctx, memberHost{HostSpec: at}, script{"everyone"}, nil, func(s *survey) {
		all, hidden = nil, nil
		for _, t := range s.tasks() {
			switch {
			case !t.IsEtcd() && !t.embedsEtcd():
			case t.Use == process.Hidden:
				hidden = t
			case t.dataDir() != "":
				// A process that has no db open is a wrapper or a proxy, and is left out.
				all = append(all, t.found(at))
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if len(all) == 0 && hidden != nil {
		return nil, fmt.Errorf("%s on %s belongs to another user, and cannot be inspected; use sudo", hidden, cmp.Or(target.Host, "this host"))
	}
	slices.SortStableFunc(all, func(a, b Found) int { return strings.Compare(a.HostSpec.DataDir, b.HostSpec.DataDir) })
	all = slices.CompactFunc(all, func(a, b Found) bool { return a.HostSpec.DataDir == b.HostSpec.DataDir })
	for i, found := range all {
		p, err := locate(found.HostSpec)
		if err != nil {
			return nil, err
		}
		s, err := d.survey(ctx, p, script{"disk"}, nil)
		if err != nil {
			return nil, err
		}
		disk := p.judgeDisk(s, true)
		all[i].Member, all[i].Cluster = disk.Member, disk.Cluster
		if v, err := d.look(ctx, p, false); err == nil {
			// If Quorate has started this etcd through a wrapper, only Quorate's record names the wrapper.
			if v.host.Process.Managed && v.host.Config != nil && path.IsAbs(v.host.Config.Binary) {
				all[i].Setup.Binary = v.host.Config.Binary
			}
			// A new host that has no unit yet then gets its settings at the same path.
			if own := v.host.UnitFiles; own.Edited() && len(own.Paths) > 0 && slices.Contains(v.survey.unit(v.Unit).envFiles(), own.Paths[0]) {
				all[i].HostSpec.EnvFile = own.Paths[0]
			}
		}
		if p.Runner == schema.RunnerSystemd || p.Runner == schema.RunnerProcess {
			_, all[i].Binary, _ = d.program(ctx, p, all[i].Setup.Binary)
		}
	}
	return all, nil
}

func (t *task) found(at world.HostSpec) Found {
	f := Found{HostSpec: at, Setup: *cmp.Or(t.setup(), &world.Setup{})}
	// The open db shows which folder is in use. If the flag leads to that same folder, its spelling is the one that people know.
	f.HostSpec.DataDir = t.hostPath(t.dataDir())
	if named := f.Setup.Flags["data-dir"]; named != "" && t.survey.samePath(named, f.HostSpec.DataDir) {
		f.HostSpec.DataDir = named
	}
	f.HostSpec.Runner = schema.RunnerExternal
	t.classify(&f)
	f.HostSpec.WALDir, f.HostSpec.TLS = f.Setup.Flags["wal-dir"], world.TLSOf(f.Setup.Flags)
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
	case strings.Contains(f.HostSpec.DataDir, "/rke2/"):
		f.ManagedBy = "RKE2"
	case u.get("MainPID") == t.pid:
		f.HostSpec.Runner, f.HostSpec.Unit, f.HostSpec.EnvFile = schema.RunnerSystemd, name, defaultEnvFile
		if at := slices.IndexFunc(u.envFiles(), s.isOurs); at >= 0 {
			f.HostSpec.EnvFile = u.envFiles()[at]
		}
	case t.contained():
		t.findPod(f)
	case slices.Contains(supervisorNames, parent):
		f.ManagedBy = parent
	// An etcd that was started from a login shares the cgroup of this survey, and that cgroup's unit does not manage it.
	case name != "" && s.cgroup(t.pid) != s.cgroup("self") && !strings.HasPrefix(name, "ssh") && !s.has("detached", t.pid):
		f.ManagedBy = name
	default:
		f.HostSpec.Runner = schema.RunnerProcess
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
			case dir != "" && s.samePath(dir, f.HostSpec.DataDir):
				f.HostSpec.Runner, f.HostSpec.Manifest, f.HostSpec.DataDir, f.ManagedBy = schema.RunnerStaticPod, file, dir, ""
				f.Setup, f.Kubeadm = *withPod(t.setup(), pod.Setup), s.kubeadmOf(file)
				return
			}
		}
	}
}
