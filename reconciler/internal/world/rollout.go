package world

import (
	"crypto/sha1" //nolint:gosec // It tells configurations apart, and guards nothing.
	"fmt"
	"maps"
	"slices"
	"time"
)

// Problems of a rolling change.
const (
	SettingRefused   Code = "setting-refused"
	SettingUnchecked Code = "setting-unchecked"
	RollStopped      Code = "roll-stopped"
	RestartPending   Code = "restart-pending"
)

// PendingConfig is kept on the host with a new configuration, so that any run can go back if the member fails with it.
type PendingConfig struct {
	// Former has no Pending or Rollback of its own.
	Former MemberConfig `json:"former"`
	// Began is by the management host's clock, after the old etcd had ended. It is zero in the plan that starts the configuration.
	Began time.Time `json:"began"`
	// Repeats counts the further starts that the configuration has had because etcd's report of a broken link may have been stale.
	Repeats int `json:"repeats,omitempty"`
}

// PendingRecord is what this management host has seen of a member since it was given a new configuration.
type PendingRecord struct {
	// Began is when that configuration was started. It is zero for a new member, which has no former configuration. Config then has the Digest of
	// the member's configuration.
	Began  time.Time `json:"began,omitzero"`
	Config string    `json:"config,omitempty"`
	// PID is the member's process, first seen at Started. Ends counts the processes in a row that have ended early.
	PID     int       `json:"pid,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Ends    int       `json:"ends,omitempty"`
	// Ready is true while the member serves and is connected to its peers. Since is when Ready last changed, and Lapses how often it was lost.
	Ready  bool      `json:"ready,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	Lapses int       `json:"lapses,omitempty"`
	// Served and Wrote are true once the member has served a read, and has taken a test write.
	Served bool `json:"served,omitempty"`
	Wrote  bool `json:"wrote,omitempty"`
}

// Rollback is kept on the host with a configuration that was put back.
type Rollback struct {
	// From is the Digest of the configuration that failed.
	From string `json:"from"`
	// At is zero in a plan.
	At time.Time `json:"at"`
}

// StartedAt returns the configuration as it is stored for a start at that time.
func (c MemberConfig) StartedAt(now time.Time) MemberConfig {
	if c.Pending != nil && c.Pending.Began.IsZero() {
		c.Pending = &PendingConfig{Former: c.Pending.Former, Began: now, Repeats: c.Pending.Repeats}
	}
	if c.Rollback != nil {
		c.Rollback = &Rollback{From: c.Rollback.From, At: now}
	}
	return c
}

// WithConfig returns the host with its stored configuration. It moves the secret values of the former configuration to FormerSecrets.
func (h Host) WithConfig(stored *MemberConfig) Host {
	if h.Config = stored; stored == nil || stored.Pending == nil {
		return h
	}
	config, pending := *stored, *stored.Pending
	pending.Former.Settings, h.FormerSecrets = maps.Clone(pending.Former.Settings), map[string]string{}
	for flag, value := range pending.Former.Settings {
		if IsSecret(flag, value) {
			pending.Former.Settings[flag], h.FormerSecrets[flag] = "(hidden)", value
		}
	}
	h.Config, config.Pending = &config, &pending
	return h
}

// Former returns the whole of the configuration that a rollback would go back to.
func (h Host) Former() MemberConfig {
	former := h.Config.Pending.Former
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
		[][]string{c.PeerURLs, c.Advertised(), c.ListenPeerURLs, c.ListenClientURLs}, c.Settings, []CertFiles{c.TLS.Server, c.TLS.Peer}, c.Probe.orZero()))
}

// StartsLike reports whether the two have the same Digest, without the cost of working that out.
func (c MemberConfig) StartsLike(o MemberConfig) bool {
	return c.Binary == o.Binary && c.Image == o.Image && (c.Binary == "" || c.Version == o.Version) && c.Name == o.Name && c.MetricsURL == o.MetricsURL &&
		slices.Equal(c.PeerURLs, o.PeerURLs) && slices.Equal(c.Advertised(), o.Advertised()) &&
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

// Authorities is a digest that changes when an authority is added to the CA files, taken out or renewed. It is "" if a file is of no use.
func (s MemberCertificates) Authorities() string {
	var lists [][]string
	for _, c := range []*Certificate{s.Server, s.Peer} {
		if c == nil || c.Files.CAFile == "" {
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
