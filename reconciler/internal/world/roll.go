package world

import (
	"crypto/sha1" //nolint:gosec // It tells configurations apart, and guards nothing.
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Problems of a rolling change.
const (
	SettingRefused   Code = "setting-refused"
	SettingUnchecked Code = "setting-unchecked"
	RollStopped      Code = "roll-stopped"
	RestartPending   Code = "restart-pending"
)

// Trial is kept on the host with a new configuration, so that any run can go back if the member never serves with it.
type Trial struct {
	// Former has no Trial or Setback of its own.
	Former MemberConfig `json:"former"`
	// Began is by the management host's clock, after the old etcd had ended. It is zero in a plan.
	Began time.Time `json:"began"`
}

// Setback is kept on the host with a configuration that was put back.
type Setback struct {
	// From is the Digest of the one that failed.
	From string `json:"from"`
	// At is zero in a plan.
	At time.Time `json:"at"`
}

// StartedAt returns the configuration as it is stored for a start at that time.
func (c MemberConfig) StartedAt(now time.Time) MemberConfig {
	if c.Trial != nil {
		c.Trial = &Trial{Former: c.Trial.Former, Began: now}
	}
	if c.Setback != nil {
		c.Setback = &Setback{From: c.Setback.From, At: now}
	}
	return c
}

// WithConfig returns the host with its stored configuration, of which it moves some values to FormerSecrets.
func (h Host) WithConfig(stored *MemberConfig) Host {
	if h.Config = stored; stored == nil || stored.Trial == nil {
		return h
	}
	config, trial := *stored, *stored.Trial
	trial.Former.Settings, h.FormerSecrets = maps.Clone(trial.Former.Settings), map[string]string{}
	for flag, value := range trial.Former.Settings {
		if IsSecret(flag, value) {
			trial.Former.Settings[flag], h.FormerSecrets[flag] = "(hidden)", value
		}
	}
	h.Config, config.Trial = &config, &trial
	return h
}

// Former returns the whole of the configuration that the host's Trial would go back to.
func (h Host) Former() MemberConfig {
	former := h.Config.Trial.Former
	former.Settings = maps.Clone(former.Settings)
	maps.Copy(former.Settings, h.FormerSecrets)
	return former
}

// Digest is equal for two configurations that start etcd alike. A pod's version follows from its image.
func (c MemberConfig) Digest() string {
	if c.Binary == "" {
		c.Version = ""
	}
	return digest(fmt.Sprintf("%q %q %q %v %v", []string{c.Binary, c.Image, c.Version, c.Name, c.MetricsURL},
		[][]string{c.PeerURLs, c.ClientURLs, c.ListenPeerURLs, c.ListenClientURLs}, c.Settings, []CertFiles{c.TLS.Server, c.TLS.Peer}, c.Probe.orZero()))
}

// StartsLike reports whether the two have the same Digest, without the cost of working that out.
func (c MemberConfig) StartsLike(o MemberConfig) bool {
	return c.Binary == o.Binary && c.Image == o.Image && (c.Binary == "" || c.Version == o.Version) && c.Name == o.Name && c.MetricsURL == o.MetricsURL &&
		slices.Equal(c.PeerURLs, o.PeerURLs) && slices.Equal(c.ClientURLs, o.ClientURLs) &&
		slices.Equal(c.ListenPeerURLs, o.ListenPeerURLs) && slices.Equal(c.ListenClientURLs, o.ListenClientURLs) &&
		maps.Equal(c.Settings, o.Settings) && c.TLS.Server == o.TLS.Server && c.TLS.Peer == o.TLS.Peer && c.Probe.orZero() == o.Probe.orZero()
}

func (p *Probe) orZero() Probe {
	if p == nil {
		return Probe{}
	}
	return *p
}

func digest(text string) string {
	return fmt.Sprintf("%.8x", sha1.Sum([]byte(text))) //nolint:gosec // As above.
}

// Authorities changes when one is added to the CA files, taken out or renewed. It is "" if a file is of no use.
func (s SiteCertificates) Authorities() string {
	var lists [][]string
	for _, c := range []*Certificate{s.Server, s.Peer} {
		if c == nil {
			continue
		}
		if len(c.Trusts) == 0 {
			return ""
		}
		list := map[string]bool{}
		for _, a := range c.Trusts {
			list[fmt.Sprint(a.ID, " ", a.NotAfter.Unix())] = true
		}
		lists = append(lists, slices.Sorted(maps.Keys(list)))
	}
	if lists == nil {
		return ""
	}
	return digest(fmt.Sprint(lists))
}

// Minor returns the number after "3.", and 0 for a version that is unknown or not 3.x.
func Minor(version string) int {
	rest, isThree := strings.CutPrefix(version, "3.")
	digits, _, hasPatch := strings.Cut(rest, ".")
	if !isThree || !hasPatch {
		return 0
	}
	n, err := strconv.Atoi(digits)
	if err != nil {
		return 0
	}
	return n
}
