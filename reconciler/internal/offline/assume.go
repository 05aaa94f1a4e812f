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

const checkedLater = "Nothing, if that is so. Apply looks for itself before it acts."

// Fitted is an observation that answers all that the files ask.
type Fitted struct {
	// Config is the files as they read on the management host, and Target the words that name them there.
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
	scope *Scope
	seats []world.Seat
	sites map[world.SiteKey]world.Site
	// unseen are the sites whose hosts are made up.
	unseen map[world.SiteKey]bool
}

// Fit completes the observation, which it takes over, for the files. It does no I/O.
func (o *Observation) Fit(cfg *schema.Config) (*Fitted, error) {
	f := fitter{Fitted: &Fitted{Config: cfg, Observed: &o.Observed}, scope: o.Scope, unseen: map[world.SiteKey]bool{}}
	if f.scope == nil {
		f.scope = Publish(cfg, f.Observed, world.ShellWord(cfg.Files.Dir)).Scope
		f.note("", "the observation does not say which files it was made with; their folder, programs and subnet store are assumed to be as here",
			"Observe with this release of Quorate, which records them.")
	}
	// Relative paths are in site keys, so they must start where the observer's did.
	if f.Target = f.scope.Target; f.scope.Dir != cfg.Files.Dir {
		var err error
		if f.Config, err = schema.LoadFiles(schema.Files{Dir: f.scope.Dir, Content: cfg.Files.Content}); err != nil {
			return nil, fmt.Errorf("the files would not load in %s, where the management host has them:\n%w", f.scope.Dir, err)
		}
	}
	f.seats = world.Seats(f.Config, o.Memory, o.StateDir)
	f.sites = world.Sites(f.seats, f.Observed)
	f.fitCluster()
	f.fitHosts()
	f.fitBinaries()
	f.fitCertificates()
	f.fitSubnets()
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
	asked := func(s world.Seat) bool { return len(f.unasked(s)) < len(s.Etcd.ClientURLs)+len(s.Etcd.PeerURLs) }
	if f.Observed.Memory.Cluster != nil && !slices.ContainsFunc(f.seats, asked) {
		f.note("", "no member of the files is at an address that was observed; by its name alone, this is assumed to be their cluster",
			"Check that --observed is not that of another cluster of the same name.")
	}
}

// unasked returns the seat's URLs that the observer did not try.
func (f *fitter) unasked(s world.Seat) []string {
	return slices.DeleteFunc(slices.Concat(s.Etcd.ClientURLs, s.Etcd.PeerURLs), func(url string) bool {
		return slices.ContainsFunc(f.Observed.Clients, func(a world.ClientAnswer) bool { return a.URL == url }) ||
			slices.ContainsFunc(f.Observed.Peers, func(a world.PeerAnswer) bool { return a.URL == url })
	})
}

// imageTag finds the version in an image's name, which is all that an observer goes by too.
var imageTag = regexp.MustCompile(`:v?(\d+\.\d+\.\d+)[^:/@]*(@.*)?$`)

func (f *fitter) fitBinaries() {
	observed := f.Observed.Binaries
	f.Observed.Binaries = map[world.SiteKey]world.Binary{}
	for _, s := range f.seats {
		if !s.Wanted || s.Site.Runner == schema.RunnerExternal {
			continue
		}
		key := s.Site.Key()
		binary, asked := observed[key]
		if !asked || f.scope.Programs[key] != s.Program() {
			binary = f.assumeBinary(s, observed)
		}
		f.Observed.Binaries[key] = binary
	}
}

func (f *fitter) assumeBinary(s world.Seat, observed map[world.SiteKey]world.Binary) world.Binary {
	program := "etcd binary " + s.Program()
	if s.Site.Runner == schema.RunnerStaticPod {
		program = cmp.Or(s.Program(), "the image in its manifest")
	}
	if tag := imageTag.FindStringSubmatch(s.Etcd.Image); tag != nil {
		f.assume(s.Node, "%s was not observed; it is assumed to run, as version %s", program, tag[1])
		return world.Binary{Version: tag[1]}
	}
	for _, key := range slices.Sorted(maps.Keys(observed)) {
		if version := observed[key].Version; version != "" && f.scope.Programs[key] == s.Program() {
			f.assume(s.Node, "%s was not observed there; it is assumed to run, as version %s like the other members'", program, version)
			return world.Binary{Version: version}
		}
	}
	f.assume(s.Node, "%s was not observed; it is assumed to run, and to have the cluster's minor version", program)
	return world.Binary{}
}

func list(items []string) string { return strings.Join(items, ", ") }
