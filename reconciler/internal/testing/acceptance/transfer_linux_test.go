package acceptance

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
)

var transferLine = regexp.MustCompile(`waiting .*receiving the leader's database: [\d.]+ [KM]iB of [\d.]+ MiB, [\d.]+ [KM]iB/s, \w+ left`)

// joinsSlowly has the second member join over a link on which the database takes longer than joinTimeout.
func (l *lab) joinsSlowly(first, second string, slowDown func()) {
	const joinTimeout = 10 * time.Second
	l.hosts += "\n" + `etcd: settings: {"snapshot-count": 100}`
	l.run(0, "apply", "--yes")
	l.fill(first, 16<<20)
	l.outliveTheLog(first)
	l.policy(fmt.Sprintf("joinTimeout: %q", joinTimeout))
	l.member(second)
	slowDown()
	began := time.Now()
	out := l.run(0, "apply", "--yes")
	if took := time.Since(began); took < joinTimeout || !transferLine.MatchString(out.String()) {
		l.Fatalf("after %s:\n%s", took, out)
	}
	l.hasTheWantedVoters()
}

func TestATransferThatOutlastsTheJoinTimeoutIsShownAndAwaited(t *testing.T) {
	etcdtest.VariantOf(t, "TestATransferOutlastsTheJoinTimeoutForAsLongAsItGrows")
	t.Parallel()
	l := newLab(t, 1)
	// The proxy passes on at most 32 kB at a time.
	l.joinsSlowly("cp1", "cp2", func() { l.proxyPeerPort("cp2").snapshotDelay.Store(int64(40 * time.Millisecond)) })
}

func TestHostsATransferIsShownOverSSH(t *testing.T) {
	etcdtest.VariantOf(t, "TestATransferOutlastsTheJoinTimeoutForAsLongAsItGrows")
	t.Parallel()
	l := labOn(t, testhosts.Up(t, 2), "h1")
	l.hosts += "\netcd: insecure: true"
	l.testHosts = map[string]*testhosts.Host{"h2": l.host("h2")}
	l.joinsSlowly("h1", "h2", func() {
		l.host("h2").Run(`nft 'add table ip slow; add chain ip slow in { type filter hook input priority 0; }; add rule ip slow in tcp dport 2380 limit rate over 800 kbytes/second burst 200 kbytes drop'`)
	})
}
