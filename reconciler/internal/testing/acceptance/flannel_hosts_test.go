package acceptance

import (
	"fmt"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/report"
)

const flannelIPv4 = `{cidr: "10.244.0.0/16", nodePrefix: 24}`

// overlayOn has Quorate start the members and give the last two hosts their subnets. Those get the two versions of flanneld, not yet started.
func overlayOn(t *testing.T, members []string, ranges, firstVersion, secondVersion string) (l hostLab, first, second flanneld) {
	t.Helper()
	l = labOn(t, testhosts.Up(t, len(members)+2), members...)
	a := l.withIssuer()
	for _, name := range members {
		l.nodes[name].more = "subnets: []"
	}
	hosts := l.group.Hosts[len(members):]
	for _, h := range hosts {
		l.nodes[h.Name] = &node{address: h.Address}
	}
	l.extra = `network: {store: "flannel", ranges: [` + ranges + `]}`
	l.change(0, "apply")
	first, second = l.installFlanneld(hosts[0].Name, firstVersion, a), l.installFlanneld(hosts[1].Name, secondVersion, a)
	l.putAsTold(l.problem(l.plan().Warnings, "network-unconfigured", ""))
	return l, first, second
}

func TestHostsOlderFlanneldFollowsARecoveryOnceRestarted(t *testing.T) {
	etcdtest.VariantOf(t, "TestAFlannelRecordIsReportedUntilItIsClaimed")
	t.Parallel()
	l, older, current := overlayOn(t, []string{"h1", "h2"}, flannelIPv4, olderFlanneld, currentFlanneld)
	older.restart()
	current.restart()
	stillFollow(older, current)
	l.change(0, "apply")

	l.host("h2").Run("systemctl stop etcd && rm -r /var/lib/etcd/member")
	advice := l.problem(l.recoveryPlan().Warnings, "flanneld-restart", "")
	l.change(0, "recover")

	const cidr = "10.244.9.0/24"
	current.announce(cidr)
	announced := time.Now()
	etcdtest.Within(t, 5*time.Minute, "the current flanneld to add a route", func() bool {
		_, err := current.Try(`timeout 10 sh -c 'until ip route | grep -q ^` + cidr + `; do sleep 0.5; done'`)
		return err == nil
	})
	t.Logf("the current flanneld has caught up after %s", time.Since(announced).Round(time.Second))
	older.awaitLog(`(?s)(subnets closed with error [^\n]*compacted.*){5}`)
	if older.routes(cidr) {
		t.Fatal("the older flanneld has listed again, so the advice is wrong")
	}
	older.Run(l.snippet(advice, "systemctl"))
	etcdtest.Eventually(t, "the older flanneld to add a route", func() bool { return older.routes(cidr) })

	t.Log("a compaction and then a member's restart have the same effect")
	l.writeKey()
	l.writeKey()
	older.etcdctl(fmt.Sprint("etcdctl compact ", l.checkKeys()))
	for _, name := range l.wanted() {
		l.host(name).Run("systemctl restart etcd")
	}
	older.awaitLog(`(?s)(subnets closed with error [^\n]*compacted.*){5}`)
}

func TestHostsFlanneldNeedsIPv4ToFindItsRecord(t *testing.T) {
	etcdtest.VariantOf(t, "TestAFlannelThatQuorateCannotServeIsRefused")
	t.Parallel()
	const ipv6 = `{cidr: "fd00:244::/48", nodePrefix: 64}`
	l, first, second := overlayOn(t, []string{"h1"}, flannelIPv4+", "+ipv6, currentFlanneld, currentFlanneld)
	for i, f := range []flanneld{first, second} {
		f.Run(fmt.Sprintf(`device=$(ip -o -4 addr show to %s | cut -d' ' -f2); ip addr add fd00:1::%d/64 dev $device nodad
			sed -i "s/^FLANNELD_IFACE=.*/FLANNELD_IFACE=$device/" /etc/default/flanneld`, f.Address, i+1))
		f.restart()
		if got, want := fmt.Sprint(f.ipv4(), f.subnet("FLANNEL_IPV6_SUBNET")), fmt.Sprintf("10.244.%d.0/24 fd00:244:0:%[1]d::/64", i+1); got != want {
			t.Fatalf("flanneld on %s has taken %s, and Quorate gave it %s", f.Name, got, want)
		}
	}
	first.awaitReach(second)
	l.status(report.Healthy)

	t.Log("with IPv6 alone, each node has a record at its own address, and flanneld takes the other's")
	first.Run("systemctl stop flanneld && rm /run/flannel/subnet.env")
	second.Run("systemctl stop flanneld && rm /run/flannel/subnet.env")
	l.deletePrefix(flannelRecords)
	l.put(flannelConfig, `{"EnableIPv4": false, "EnableIPv6": true, "IPv6Network": "fd00:244::/48", "Backend": {"Type": "vxlan"}}`)
	for i := 1; i <= 2; i++ {
		l.put(fmt.Sprintf("%s0.0.0.0-0&fd00:244:0:%d::-64", flannelRecords, i), fmt.Sprintf(`{"PublicIP":"0.0.0.0","PublicIPv6":"fd00:1::%d"}`, i))
	}
	first.restart()
	second.restart()
	if one, other := first.subnet("FLANNEL_IPV6_SUBNET"), second.subnet("FLANNEL_IPV6_SUBNET"); one != other {
		t.Fatalf("the nodes have %s and %s, so this flanneld works without IPv4 and need not be refused", one, other)
	}
	l.mentions(l.blocked("network-mismatch", "").Message, "only IPv6")
}
