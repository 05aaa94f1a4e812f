// Package offline carries an observation to a machine that can reach nothing of
// the cluster, and makes it fit files that it was not made for.
package offline

import (
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const formatVersion = 1

// Observation is the document that observe prints. Fields are only ever added to it.
type Observation struct {
	FormatVersion int `json:"formatVersion"`
	world.Observed
	// Scope is nil in the documents of a release that did not record it.
	Scope *Scope `json:"scope,omitempty"`
}

// Scope is what the observer's files had it look at. An answer holds for other files only where they ask the same.
type Scope struct {
	Cluster string `json:"cluster"`
	// Dir is the folder that relative paths start from, and Target the shell words that name the cluster there.
	Dir    string `json:"dir"`
	Target string `json:"target"`
	// StateDir is cluster.stateDir, which a flag or a variable may have overridden.
	StateDir string                       `json:"stateDir,omitempty"`
	Sites    map[world.SiteKey]world.Site `json:"sites"`
	// Programs are the binaries or images that Binaries describes.
	Programs map[world.SiteKey]string `json:"programs"`
	// Issuer is the path of the issuer's certificate.
	Issuer    string       `json:"issuer,omitempty"`
	Store     schema.Store `json:"store,omitempty"`
	KeyPrefix string       `json:"keyPrefix,omitempty"`
}

// Publish returns the document for an observation that was made with those files. It changes neither.
func Publish(cfg *schema.Config, obs *world.Observed, target string) Observation {
	seats := world.Seats(cfg, obs.Memory, obs.StateDir)
	scope := &Scope{
		Cluster: cfg.Cluster.Name, Dir: cfg.Files.Dir, Target: target, StateDir: cfg.Cluster.StateDir,
		Sites: world.Sites(seats, obs), Programs: map[world.SiteKey]string{},
	}
	for _, s := range seats {
		if _, asked := obs.Binaries[s.Site.Key()]; asked && s.Wanted {
			scope.Programs[s.Site.Key()] = s.Program()
		}
	}
	if issuer := cfg.Client.Issuer; issuer != nil {
		scope.Issuer = issuer.CertFile
	}
	if network := cfg.Network; network != nil {
		scope.Store, scope.KeyPrefix = network.Store, network.KeyPrefix
	}
	return Observation{FormatVersion: formatVersion, Observed: withoutSecrets(*obs, seats, scope.Store), Scope: scope}
}

// The warnings of a plan that is made from a document.
const (
	Assumed        world.Code = "assumed"
	ObservationOld world.Code = "observation-old"
)

const (
	// oldAfter is many of a watcher's intervals, and less than a queue of CI jobs is long.
	oldAfter = 5 * time.Minute
	// skew is how far two working clocks may be apart.
	skew = time.Minute
)

// Staleness warns of an observation that may no longer be true.
func (o *Observation) Staleness(now time.Time) []world.Problem {
	problem := world.Problem{Code: ObservationOld}
	switch age := now.Sub(o.At).Round(time.Second); {
	case age > oldAfter:
		problem.Message = "the observation is " + age.String() + " old, and the cluster may have changed since"
		problem.Remedy = "Plan from a new one. If a watcher served this one, check that it still observes."
	case age < -skew:
		problem.Message = "the observation is dated " + (-age).String() + " ahead of this machine's clock, so its age is not known"
		problem.Remedy = "Correct the clock, here or on the management host."
	default:
		return nil
	}
	return []world.Problem{problem}
}
