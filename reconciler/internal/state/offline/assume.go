package offline

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const checkedLater = "If the assumption is right, nothing needs doing. An apply observes the cluster again before it acts."

// Fitted is an observation whose gaps have been filled with assumptions, so that other files can be planned against it.
type Fitted struct {
	// Config is the files as the management host would load them, and Target is the shell words that name them there.
	Config   *schema.Config
	Target   string
	Observed *world.Observed
	// Assumptions are the answers that were not observed.
	Assumptions []world.Problem
	// standIns says which host name each made-up address is for.
	standIns map[string]string
}

type fitter struct {
	*Fitted
	scope       *Scope
	memberSpecs []world.MemberSpec
	hostSpecs   map[world.DataDirKey]world.HostSpec
	// unseen are the data dirs whose hosts are made up.
	unseen map[world.DataDirKey]bool
}

// Fit fills in what the files need and the observation lacks. It changes the observation in place, and does no I/O.
func (o *Observation) Fit(cfg *schema.Config) (*Fitted, error) {
	f := fitter{Fitted: &Fitted{Config: cfg, Observed: &o.Observed}, scope: o.Scope, unseen: map[world.DataDirKey]bool{}}
	// Hosts are keyed by their data dir, so relative paths must start from the same folder as they did for the observer.
	if f.Target = f.scope.Target; f.scope.Dir != cfg.Files.Dir || len(f.scope.Copies)+len(cfg.Files.Copies) > 0 {
		var err error
		if f.Config, err = schema.LoadFiles(schema.Files{Dir: f.scope.Dir, Content: cfg.Files.Content, Copies: f.scope.Copies}); err != nil {
			return nil, fmt.Errorf("the files would not load in %s, where the management host has them:\n%w", f.scope.Dir, err)
		}
	}
	f.memberSpecs = world.MemberSpecs(f.Config, o.Memory, o.StateDir)
	f.hostSpecs = world.HostSpecs(f.memberSpecs, f.Observed)
	f.fitCluster()
	f.fitHosts()
	f.fitBinaries()
	f.fitCertificates()
	f.fitSubnets()
	f.fitBackups()
	f.fitClients()
	return f.Fitted, nil
}

func (f *fitter) note(node, message, remedy string) {
	f.Assumptions = append(f.Assumptions, world.Problem{Code: Assumed, Node: node, Message: message, Remedy: remedy})
}

func (f *fitter) assume(node, format string, args ...any) {
	f.note(node, fmt.Sprintf(format, args...), checkedLater)
}

func (f *fitter) fitCluster() {
	if dir := f.Config.Cluster.StateDir; dir != f.scope.StateDir && dir != f.Observed.StateDir {
		f.note("", fmt.Sprintf("cluster.stateDir has changed; the state folder is assumed to stay %s", f.Observed.StateDir),
			"Put the field back, or move that folder along with the change.")
	}
	asked := func(s world.MemberSpec) bool { return len(f.unasked(s)) < len(s.Etcd.ClientURLs)+len(s.Etcd.PeerURLs) }
	if f.Observed.Memory.Cluster != nil && !slices.ContainsFunc(f.memberSpecs, asked) {
		f.note("", "no member of the files is at an address that was observed; the observed cluster is assumed to be the right cluster only because its name matches",
			"Check that --observed does not name an observation of another cluster of the same name.")
	}
}

// fitBackups forgets the listing of a snapshot folder that the files no longer name.
func (f *fitter) fitBackups() {
	if was, dir := f.Observed.Backups, world.BackupDir(f.Config, f.Observed.StateDir); was != nil && was.Dir != dir {
		f.Observed.Backups = &world.Backups{Dir: dir, Defrags: was.Defrags, DefragsUnknown: was.DefragsUnknown}
		f.assume("", "the snapshot folder %s was not observed; it is assumed to be empty and writable", dir)
	}
}

// unasked returns the member's URLs that the observer did not try.
func (f *fitter) unasked(s world.MemberSpec) []string {
	return slices.DeleteFunc(slices.Concat(s.Etcd.ClientURLs, s.Etcd.PeerURLs), func(url string) bool {
		return slices.ContainsFunc(f.Observed.Clients, func(a world.ClientAnswer) bool { return a.URL == url }) ||
			slices.ContainsFunc(f.Observed.Peers, func(a world.PeerAnswer) bool { return a.URL == url })
	})
}

// imageTag finds the version in an image's name. A real observation also has nothing else to go by.
var imageTag = regexp.MustCompile(`:v?(\d+\.\d+\.\d+)[^:/@]*(@.*)?$`)

func (f *fitter) fitBinaries() {
	observed := f.Observed.Binaries
	f.Observed.Binaries = map[world.DataDirKey]world.Binary{}
	for _, s := range f.memberSpecs {
		if !s.Wanted || s.HostSpec.Runner == schema.RunnerExternal {
			continue
		}
		key := s.HostSpec.Key()
		binary, asked := observed[key]
		if !asked || f.scope.Programs[key] != s.Program() {
			binary = f.assumeBinary(s, observed)
		}
		f.Observed.Binaries[key] = binary
	}
}

func (f *fitter) assumeBinary(s world.MemberSpec, observed map[world.DataDirKey]world.Binary) world.Binary {
	if release := s.Etcd.Release; release != nil {
		f.assume(s.Node, "etcd %s was not looked for on the member's host; that version is assumed not to be installed yet", release.Version)
		return world.Binary{Unusable: "it is not installed", Missing: true}
	}
	program := "etcd binary " + s.Program()
	if s.HostSpec.Runner == schema.RunnerStaticPod {
		program = cmp.Or(s.Program(), "the image in its manifest")
	}
	if tag := imageTag.FindStringSubmatch(s.Etcd.Image); tag != nil {
		f.assume(s.Node, "%s was not observed; it is assumed to run, as version %s", program, tag[1])
		return world.Binary{Version: tag[1]}
	}
	for _, key := range slices.Sorted(maps.Keys(observed)) {
		if version := observed[key].Version; version != "" && f.scope.Programs[key] == s.Program() {
			f.assume(s.Node, "%s was not observed on the member's host; it is assumed to run, as version %s like the other members'", program, version)
			return world.Binary{Version: version}
		}
	}
	f.assume(s.Node, "%s was not observed; it is assumed to run, and to have the cluster's minor version", program)
	return world.Binary{}
}

func list(items []string) string { return strings.Join(items, ", ") }
