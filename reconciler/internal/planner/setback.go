package planner

import (
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// retryAfter is how long a watcher leaves a roll stopped, if it was not there to see it fail.
const retryAfter = time.Hour

func triedNew(s world.Step) bool {
	return s.Host != nil && s.Host.Launch != nil && s.Host.Launch.Config.Trial != nil
}

// proven is world.Member.Proven. An observation that began before a trial may have been answered by the old etcd.
func (m *model) proven(x *member) time.Time {
	if p := x.home; p != nil && p.configuredFor(x) && x.serving && !x.foreseen {
		if trial := p.host.Config.Trial; trial != nil && m.obs.At.After(trial.Began) {
			return trial.Began
		}
	}
	if i := slices.IndexFunc(m.obs.Memory.Roster, func(r world.Member) bool { return r.ID == x.ID }); i >= 0 {
		return m.obs.Memory.Roster[i].Proven
	}
	return time.Time{}
}

// openTrial returns the member's trial if it has never been seen to serve in that, or nil.
func (m *model) openTrial(x *member) *world.Trial {
	if x.fate != kept || x.serving || x.home == nil || !x.home.configuredFor(x) {
		return nil
	}
	if trial := x.home.host.Config.Trial; trial != nil && !m.proven(x).Equal(trial.Began) {
		return trial
	}
	return nil
}

// setbackOf returns the record that the member has failed with what the files still say, or nil.
func (m *model) setbackOf(x *member) *world.Setback {
	if x.fate != kept || x.home == nil || !x.home.configuredFor(x) {
		return nil
	}
	if setback := x.home.host.Config.Setback; setback != nil && setback.From == m.declaredConfig(x).Digest() {
		return setback
	}
	return nil
}

// rollStopped reports whether a member has failed to come back. What did that to one may well do it to the next.
func (m *model) rollStopped() bool {
	stops := func(s world.Step) bool {
		return (s.Action == world.EtcdRestart && !s.Join || triedNew(s)) && !m.disproved(s)
	}
	if f := m.failure(stops); f != nil {
		problem := m.failed(f)
		if x := m.memberByID(f.Step.Member); x != nil && x.serving && m.setbackOf(x) != nil && !x.foreseen {
			problem.Remedy = "It serves as it ran before, and no other member is restarted. " + problem.Remedy
		}
		m.report(problem)
		return true
	}
	for _, x := range m.members {
		setback := m.setbackOf(x)
		failed := "it did not come back as the files say, so it was set back, and no other member is restarted"
		if x.foreseen {
			failed = "it did not come back as the files say, so it is to be set back, and no other member is restarted"
		}
		remedy := fmt.Sprintf("Find the cause in its log (%s), and correct the files or the host. To try again, run %s.", x.log(), m.command("apply"))
		switch {
		case m.openTrial(x) != nil:
			if slices.ContainsFunc(m.members, func(o *member) bool { return o != x && len(m.retuning(o)) > 0 }) {
				m.block(world.RollStopped, x.node, "it has not served since its configuration changed, so no other member is restarted", "Clear what is reported for "+x.node+".")
				return true
			}
		case setback == nil:
		// Each try of an upgrade takes a snapshot, so that hourly ones would soon have rotated out all that are older.
		case m.opts.Unattended != nil && m.changesVersion(x):
			m.block(world.RollStopped, x.node, failed+"; watch does not try a change of version again", remedy)
			return true
		case m.opts.Unattended != nil && setback.At.Add(retryAfter).After(m.obs.At):
			m.wakeAt(setback.At.Add(retryAfter))
			m.block(world.RollStopped, x.node, failed+"; watch tries again at "+clock(setback.At.Add(retryAfter)), remedy)
			return true
		case setback.At.IsZero() || m.opts.Unattended == nil && !m.opts.Began.IsZero() && setback.At.After(m.opts.Began):
			m.block(world.RollStopped, x.node, failed, remedy)
			return true
		}
	}
	return false
}

// disproved reports whether a watcher has replaced the member that failed in this launch,
// and sees its successor serve with the very same configuration, which was therefore not the cause.
func (m *model) disproved(s world.Step) bool {
	if m.opts.Unattended == nil || s.Host == nil || s.Host.Launch == nil || m.memberByID(s.Member) != nil {
		return false
	}
	return slices.ContainsFunc(m.members, func(x *member) bool {
		return x.node == s.Node && x.serving && !x.foreseen && x.home != nil && x.home.configuredFor(x) && x.home.host.Config.StartsLike(s.Host.Launch.Config)
	})
}

// warnOfSetbacks tells a person that the roll in this plan has failed before. It must run before any prediction.
func (m *model) warnOfSetbacks() {
	for _, x := range m.members {
		if setback := m.setbackOf(x); setback != nil && m.opts.Began.IsZero() {
			m.warn(world.RollStopped, x.node, "it failed with what the files say, and was set back at "+clock(setback.At)+"; apply tries that again",
				fmt.Sprintf("First find the cause in its log (%s), and correct the files or the host.", x.log()))
		}
	}
}

func (x *member) log() string {
	if x.home == nil || x.home.host.Process.Log == "" {
		return "on its host"
	}
	return x.home.there() + x.home.host.Process.Log
}

// failedWith returns the failure in this run of a start or restart with that configuration, or nil.
func (m *model) failedWith(x *member, config world.MemberConfig) *Failure {
	return m.failure(func(s world.Step) bool {
		return s.Member == x.ID && s.Host != nil && s.Host.Launch != nil && s.Host.Launch.Config.StartsLike(config)
	})
}

// untried returns the configurations that a stopped voter could be started with, the best first.
func (m *model) untried(x *member) []world.MemberConfig {
	var configs []world.MemberConfig
	declared := m.declaredConfig(x)
	if m.launchProblem(x.seat) == nil {
		configs = append(configs, declared)
	}
	if former := m.lastGood(x); former != nil && !former.StartsLike(declared) && m.canRun(x, *former) {
		switch from := m.failedTrial(x); {
		case from != "":
			former.Setback = &world.Setback{From: from}
			configs = slices.Insert(configs, 0, *former)
		// An upgrade waits for a snapshot and for its turn, and a repair must not. Nor does it risk what has failed on another member.
		// And only a member that runs tells whether the database fits a smaller quota.
		case former.Version != declared.Version && m.changesVersion(x),
			!m.quorum && quotaIn(declared.Settings) < quotaIn(former.Settings),
			slices.ContainsFunc(m.members, func(o *member) bool { return o != x && m.failedTrial(o) != "" }):
			configs = slices.Insert(configs, 0, *former)
		default:
			configs = append(configs, *former)
		}
	}
	return filter(configs, func(config world.MemberConfig) bool {
		// A restart that failed with nothing to go back to may have failed for a reason that has passed.
		f := m.failedWith(x, config)
		return f == nil || f.Step.Action == world.EtcdRestart && len(configs) == 1 && !m.startFailed(x)
	})
}

// failedTrial returns the digest of the configuration that a member which is down has failed with, or "".
func (m *model) failedTrial(x *member) string {
	if f := m.failure(func(s world.Step) bool { return s.Member == x.ID && triedNew(s) }); f != nil {
		return f.Step.Host.Launch.Config.Digest()
	}
	if m.openTrial(x) != nil {
		return x.home.host.Config.Digest()
	}
	if setback := m.setbackOf(x); setback != nil {
		return setback.From
	}
	return ""
}

func (m *model) nextConfig(x *member) world.MemberConfig {
	if x.condition == stopped {
		if configs := m.untried(x); len(configs) > 0 {
			return configs[0]
		}
	}
	return m.declaredConfig(x)
}

func (m *model) isDeclared(x *member, config world.MemberConfig) bool {
	return config.StartsLike(m.declaredConfig(x))
}

func (m *model) whyAsBefore(x *member) string {
	switch words := x.home.host.Process.LastWords; {
	case m.failedTrial(x) != "" && m.openTrial(x) != nil && words != "":
		return fmt.Sprintf("it failed with its new configuration (%s)", words)
	case m.failedTrial(x) != "":
		return "it failed with its new configuration"
	case m.launchProblem(x.seat) != nil:
		return "it is stopped, and cannot run as the files say"
	}
	return "it is stopped, and what the files change can wait"
}

func (m *model) reportFailedStarts(x *member) {
	for i, f := range m.opts.Failed {
		if f.Step.Action == world.EtcdStart && f.Step.Member == x.ID {
			m.report(m.failed(&m.opts.Failed[i]))
		}
	}
}

// addLaunch is add, but holds nothing against the step that has only failed with another configuration.
func (m *model) addLaunch(step world.Step) bool {
	all := m.opts.Failed
	defer func() { m.opts.Failed = all }()
	m.opts.Failed = filter(all, func(f Failure) bool {
		if f.Step.Key() != step.Key() || step.Join || f.Step.Host == nil || f.Step.Host.Launch == nil {
			return true
		}
		return f.Step.Host.Launch.Config.StartsLike(step.Host.Launch.Config)
	})
	return m.add(step)
}

// setBackHung restarts a voter as it ran before, if it runs with a new configuration and has never served.
func (m *model) setBackHung() bool {
	voters := m.voters()
	if !m.quorum {
		// Nothing is restarted for lack of a quorum, unless only the trials can explain that.
		otherCause := func(x *member) bool { return x.condition != running || x.frozen() || !m.askedWhereItListens(x) }
		if len(m.settledVoters()) >= world.Quorum(len(voters)) || slices.ContainsFunc(voters, otherCause) {
			return false
		}
	}
	for _, x := range voters {
		if trial := m.openTrial(x); trial != nil && x.condition == running && !x.foreseen && m.setBack(x, trial) {
			return true
		}
	}
	return false
}

// askedWhereItListens is false for a member at an address that neither the files nor the memory have. That may serve unseen.
func (m *model) askedWhereItListens(x *member) bool {
	return !x.home.configuredFor(x) || slices.ContainsFunc(m.obs.Clients, func(a world.ClientAnswer) bool {
		return slices.Contains(x.home.host.Config.ClientURLs, a.URL)
	})
}

func (m *model) settledVoters() []*member {
	return filter(m.voters(), func(x *member) bool { return m.openTrial(x) == nil })
}

func (m *model) setBack(x *member, trial *world.Trial) bool {
	failed := m.failedWith(x, *x.home.host.Config) != nil
	config := *m.lastGood(x)
	config.Setback = &world.Setback{From: x.home.host.Config.Digest()}
	// This run awaits its own launch, and one that began after the observation has had no chance.
	awaited := !m.opts.Began.IsZero() && trial.Began.After(m.opts.Began) && m.opts.Unattended == nil || !m.obs.At.After(trial.Began)
	deadline := trial.Began.Add(m.cfg.Policy.JoinTimeout)
	if !failed && awaited || !m.canRun(x, config) || !m.canListen(x, config) {
		return false
	}
	step := world.Step{
		Action: world.EtcdRestart, Lane: world.LaneMembership, Node: x.node, Member: x.ID, Disruptive: true,
		Reason: "it does not serve with its new configuration, so it is restarted as it ran before",
		Host:   m.launchAt(x, &world.Launch{Config: config}),
	}
	// It may be reading a large database.
	if !failed && deadline.After(m.obs.At) {
		if m.opts.Unattended != nil {
			m.wakeAt(deadline)
			return false
		}
		step.Waiting = fmt.Sprintf("until %s (policy.joinTimeout), in case it serves after all; it is %s", clock(deadline), m.state(x))
		step.Progress = uint64(m.obs.At.Sub(trial.Began)) //nolint:gosec // It is positive.
	}
	// It may vote, although it serves no client.
	if m.quorum {
		if step.Downtime = m.restartMeansDowntime(); step.Downtime && !m.mayCauseDowntime(x) || !step.Downtime && !m.restHoldsQuorum(x, "restarting", len(m.voters())) {
			return false
		}
		if !step.Downtime {
			step.Proof = m.proof(x, world.Quorum(len(m.voters())))
			step.Proof.Target = ""
		}
	} else if step.Downtime = true; m.refused && !m.mayCauseDowntime(x) {
		return false
	}
	if !m.addLaunch(step) {
		return false
	}
	m.predictRunning(x, config)
	if settled := m.settledVoters(); !m.quorum && len(settled) >= world.Quorum(len(m.voters())) {
		for _, o := range settled {
			o.alive, o.serving = true, true
		}
		m.quorum = true
	}
	return true
}
