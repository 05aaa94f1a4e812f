package acceptance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
)

// moment is when, in a step, Quorate is killed.
type moment string

const (
	// beforeStep: the step is recorded, and not begun. Members that start together are all begun with the first.
	beforeStep moment = "before"
	// withinStep: up to a quarter of a second later.
	withinStep moment = "within"
	// afterStep: it has had its effect, which is not yet in the memory.
	afterStep moment = "after"
)

type crashPoint struct {
	moment moment
	step   string
}

// operation is something to crash in.
type operation struct {
	name, verb string
	members    int
	// prepare takes a lab with nothing started to where the verb is due. It may return a check of the outcome.
	prepare func(l *lab) (check func())
	// steps must be among those that are planned.
	steps []string
}

var operations = []operation{
	{"bootstrap", "apply", 3, func(*lab) func() { return nil }, []string{"cluster.bootstrap", "etcd.start cp3"}},
	{"grow", "apply", 1, func(l *lab) func() {
		l.found()
		l.member("cp2")
		l.member("cp3")
		return l.staysTheCluster("cp1")
	}, slices.Concat(joins("cp2"), joins("cp3"))},
	{"replace the leader", "apply", 3, func(l *lab) func() {
		l.found()
		check := l.retireLeader("cp1", "cp2")
		l.member("cp4")
		return check
	}, slices.Concat(joins("cp4"), leavesAlive("cp1"))},
	{"replace a wiped member", "apply", 3, func(l *lab) func() {
		l.found()
		id, same := l.id("cp3"), l.staysTheCluster("cp1")
		l.kill("cp3")
		l.wipe("cp3")
		return func() {
			if same(); l.id("cp3") == id {
				l.Fatal("a member that lost its log returned under its old ID")
			}
		}
	}, append([]string{"member.remove cp3", "etcd.clear cp3"}, joins("cp3")...)},
	{"retire", "apply", 3, func(l *lab) func() {
		l.found()
		return l.retireLeader("cp1", "cp2")
	}, leavesAlive("cp1")},
	{"roll", "apply", 3, func(l *lab) func() {
		l.found()
		l.extra = `etcd: settings: "snapshot-count": 4321`
		same := l.staysTheCluster("cp1")
		return func() {
			for _, name := range l.wanted() {
				l.wantSetting(name, "snapshot-count", 4321)
			}
			same()
		}
	}, each("etcd.restart", "cp1", "cp2", "cp3")},
	{"install a release", "apply", 1, upgradeByRelease, []string{"etcd.install cp1", "etcd.restart cp1"}},
	{"maintain", "maintain", 3, func(l *lab) func() {
		l.found()
		l.lead("cp1")
		l.hostCommand = []string{"true"}
		return l.staysTheCluster("cp1")
	}, slices.Concat(turnOf("cp2"), turnOf("cp1"))},
	{"move the leader", "apply", 3, func(l *lab) func() {
		l.found()
		l.lead("cp3")
		l.nodes["cp3"].state = "maintenance"
		return func() { l.same("the leader", []string{l.leaderIn(l.status(report.Healthy))}, []string{"cp1"}) }
	}, []string{"leader.move cp1"}},
	{"turn TLS on", "apply", 3, func(l *lab) func() {
		l.found()
		same := l.staysTheCluster("cp1")
		l.withIssuer()
		l.extra = `clients: app: {dir: "../app", reload: "true", certificate: {}}`
		l.run(0, "accept", "--lost-clients", "plain-http", "--yes")
		return func() {
			same()
			l.wantAdmitted("plain http", nil, false)
			l.connectsFrom(l.root + "/app")
		}
	}, slices.Concat(issues("cp1"), moves("cp1"), reloads("app"))},
	{"replace the authority", "apply", 3, func(l *lab) func() {
		old, next := l.withIssuer(), l.newAuthority("next")
		l.extra = `clients: app: {dir: "../app", reload: "true", certificate: {}}`
		l.found()
		l.rotate(old, next)
		l.run(0, "accept", "--lost-clients", "old-authority", "--yes")
		return func() {
			l.onlyTrusts(next, old)
			l.connectsFrom(l.root + "/app")
		}
	}, slices.Concat(trustUpdates("cp1"), issues("", "cp1"), reloads("app"))},
	// A crash point is the first step of its name, so the last stage of a replacement is an operation of its own.
	{"drop an authority", "apply", 1, func(l *lab) func() {
		issuer, other := l.withIssuer(), l.newAuthority("other")
		l.extra = fmt.Sprintf("etcd: tls: trust: [%q]", other.files.CertFile)
		l.found()
		l.extra = ""
		l.run(0, "accept", "--lost-clients", "old-authority", "--yes")
		return func() { l.onlyTrusts(issuer, other) }
	}, []string{"trust.update cp1", "etcd.restart cp1"}},
	{"recover from a survivor", "recover", 3, func(l *lab) func() {
		l.found()
		old, survivor := l.clusterID("cp1"), l.id("cp3")
		l.checkKeys()
		l.kill("cp1", "cp2")
		l.wipe("cp1", "cp2")
		return func() {
			l.quarantined("cp3", survivor)
			l.recovered(old)
		}
	}, append([]string{"cluster.recover", "etcd.stop cp3", "datadir.install cp1", "datadir.quarantine cp3"}, joins("cp3")...)},
	{"recover from a snapshot", "recover", 1, func(l *lab) func() {
		l.found()
		old := l.clusterID("cp1")
		l.run(0, "snapshot")
		l.kill("cp1")
		l.wipe("cp1")
		return func() { l.recovered(old) }
	}, []string{"cluster.recover", "datadir.install cp1", "etcd.start cp1"}},
}

// found is bootstrap without its checks.
func (l *lab) found() {
	l.Helper()
	l.change(0, "apply")
	l.writeKey()
}

func (l *lab) staysTheCluster(name string) (check func()) {
	id := l.clusterID(name)
	return func() { l.same("the cluster", []string{l.clusterID(name)}, []string{id}) }
}

func (l *lab) retireLeader(name, stays string) (check func()) {
	id, same := l.id(name), l.staysTheCluster(stays)
	l.lead(name)
	l.retire(name)
	return func() {
		same()
		l.quarantined(name, id)
		l.wantRetired(name)
	}
}

// In make test-long, this is every point on every version. Otherwise it is a sample of the points on the builtin etcd.
func TestRunningAgainAfterACrashConverges(t *testing.T) {
	t.Parallel()
	crashEverywhere(t, localLab, sampledEtcds())
}

// The same over SSH, with members under systemd. The builtin etcd does not run there.
func TestHostsRunningAgainAfterACrashConverges(t *testing.T) {
	etcdtest.VariantOf(t, "TestRunningAgainAfterACrashConverges")
	t.Parallel()
	crashEverywhere(t, labOverSSH, []string{"3.4", "3.5", "3.6"})
}

func crashEverywhere(t *testing.T, makeLab labMaker, versions []string) {
	seeds := seeded(t, 1)
	for _, version := range versions {
		for _, op := range operations {
			random := rand.New(rand.NewPCG(seeds.Uint64(), 0))
			t.Run(version+"/"+op.name, func(t *testing.T) {
				t.Parallel()
				c := crashes{operation: op, makeLab: makeLab, version: version, random: random, sampled: !etcdtest.Long()}
				// A crash can carry a step past its other points, which then need a cluster of their own.
				for life := 1; life == 1 || len(c.left) > 0; life++ {
					if !t.Run(fmt.Sprint(life), c.live) || c.hit == 0 {
						return
					}
				}
				t.Logf("killed at %d points", c.hit)
			})
		}
	}
}

const sampleSize = 4

// crashes works through the points of one operation.
type crashes struct {
	operation
	makeLab labMaker
	version string
	random  *rand.Rand
	sampled bool
	left    []crashPoint
	hit     int
}

// live does the operation on a new cluster, under a client's writes, and crashes at each point that is left as it comes.
func (c *crashes) live(t *testing.T) {
	// No operation needs a member beyond cp4.
	l := c.makeLab(t, c.members, 4, c.version)
	check := c.prepare(l)
	if c.hit == 0 {
		c.draw(l)
	}
	client, hit := l.startLoad(200*time.Millisecond), c.hit
	for left := slices.Clone(c.left); l.killAt(c.choose, c.verb); left = slices.Clone(c.left) {
		c.hit++
		t.Log("killed", slices.DeleteFunc(left, func(p crashPoint) bool { return slices.Contains(c.left, p) }))
	}
	if c.hit == hit {
		t.Fatalf("these points never came: %v", c.left)
	}
	client.checkNew()
	client.end()
	client.check(0)
	l.runsVersion(c.version, l.wanted()...)
	if l.settled(); check != nil {
		check()
	}
}

// draw takes the points from the plan, so that a new kind of step is covered unasked.
func (c *crashes) draw(l *lab) {
	plan := l.plan
	if c.verb == "recover" {
		plan = func(...string) report.Plan { return l.recoveryPlan() }
	}
	// maintain prints its plan only as text.
	steps := slices.Clone(c.steps)
	if c.verb != "maintain" {
		steps = planned(plan())
	}
	for _, step := range c.steps {
		if !slices.Contains(steps, step) {
			l.Fatalf("%s is not among the steps %q", step, steps)
		}
	}
	slices.Sort(steps)
	for _, step := range slices.Compact(steps) {
		c.left = append(c.left, crashPoint{beforeStep, step}, crashPoint{withinStep, step}, crashPoint{afterStep, step})
	}
	if c.sampled {
		c.random.Shuffle(len(c.left), func(i, j int) { c.left[i], c.left[j] = c.left[j], c.left[i] })
		c.left = c.left[:min(sampleSize, len(c.left))]
	}
}

func (c *crashes) choose(e report.Event) (time.Duration, bool) {
	take := func(m moment) bool {
		n := len(c.left)
		c.left = slices.DeleteFunc(c.left, func(p crashPoint) bool { return p == crashPoint{m, label(e.Action, e.Node)} })
		return len(c.left) < n
	}
	switch {
	case e.Result == report.Started && take(beforeStep), e.Result == report.Done && take(afterStep):
		return 0, true
	case e.Result == report.Started && take(withinStep):
		return time.Millisecond << c.random.IntN(9), true
	}
	return 0, false
}
