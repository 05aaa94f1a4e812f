// Package offline lets a machine that cannot reach the cluster make a plan. It publishes an observation
// as a document, and adapts that document to files that differ from the observer's.
package offline

import (
	"time"

	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const formatVersion = 1

// Observation is the document that observe prints. Fields are only ever added to it.
type Observation struct {
	versioned.Header
	world.Observed
	Scope *Scope `json:"scope,omitempty"`
}

// Scope records what the observer's files made it look at. A part of the observation
// holds for other files only if they would look at the same thing.
type Scope struct {
	Cluster string `json:"cluster"`
	// Dir is the folder that relative paths start from, and Target the shell words that name the cluster there.
	Dir    string `json:"dir"`
	Target string `json:"target"`
	// Copies are those of the observer's files, which its host specs and certificates name.
	Copies map[string]string `json:"copies,omitempty"`
	// StateDir is cluster.stateDir, which a flag or a variable may have overridden.
	StateDir string                              `json:"stateDir,omitempty"`
	Hosts    map[world.DataDirKey]world.HostSpec `json:"sites"`
	// Programs are the binaries or images that Binaries describes.
	Programs map[world.DataDirKey]string `json:"programs"`
	// Issuer is the path of the issuer's certificate.
	Issuer    string       `json:"issuer,omitempty"`
	Store     schema.Store `json:"store,omitempty"`
	KeyPrefix string       `json:"keyPrefix,omitempty"`
}

// Publish returns the document for an observation that was made with those files. It changes neither argument.
func Publish(cfg *schema.Config, obs *world.Observed, target string) Observation {
	memberSpecs := world.MemberSpecs(cfg, obs.Memory, obs.StateDir)
	scope := &Scope{
		Cluster: cfg.Cluster.Name, Dir: cfg.Files.Dir, Copies: cfg.Files.Copies, Target: target, StateDir: cfg.Cluster.StateDir,
		Hosts: world.HostSpecs(memberSpecs, obs), Programs: map[world.DataDirKey]string{},
	}
	for _, s := range memberSpecs {
		if _, asked := obs.Binaries[s.HostSpec.Key()]; asked && s.Wanted {
			scope.Programs[s.HostSpec.Key()] = s.Program()
		}
	}
	if issuer := cfg.Client.Issuer; issuer != nil {
		scope.Issuer = issuer.CertFile
	}
	if network := cfg.Network; network != nil {
		scope.Store, scope.KeyPrefix = network.Store, network.KeyPrefix
	}
	return Observation{Header: versioned.Version(formatVersion), Observed: withoutSecrets(*obs, memberSpecs, scope.Store), Scope: scope}
}

// The warnings of a plan that is made from a document.
const (
	Assumed        world.Code = "assumed"
	ObservationOld world.Code = "observation-old"
)

const (
	// oldAfter is the age at which an observation gets a warning. It is many of a watcher's
	// intervals, but a job that waited in a CI queue can exceed it.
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
		problem.Remedy = "Plan from a new observation. If a watcher served this observation, check that the watcher still observes the cluster."
	case age < -skew:
		problem.Message = "the observation is dated " + (-age).String() + " ahead of this machine's clock, so its age is not known"
		problem.Remedy = "Correct the clock, here or on the management host."
	default:
		return nil
	}
	return []world.Problem{problem}
}
