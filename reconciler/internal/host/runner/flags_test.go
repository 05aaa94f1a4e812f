package runner

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

var must, wantError = etcdtest.Must, etcdtest.WantError

func resolveForTests(_ context.Context, _, name string) ([]netip.Addr, error) {
	here, elsewhere := netip.MustParseAddr("::ffff:127.0.0.1"), netip.MustParseAddr("192.0.2.1")
	switch name {
	case "here.test":
		return []netip.Addr{elsewhere, here, here}, nil
	case "elsewhere.test":
		return []netip.Addr{elsewhere}, nil
	}
	return nil, errors.New("no such host")
}

func restart() world.Launch {
	return world.Launch{Config: world.MemberConfig{
		Name: "a", PeerURLs: []string{"http://here.test:2"}, ListenPeerURLs: []string{"http://here.test:2"},
		ClientURLs: []string{"http://[::1]:1"}, ListenClientURLs: []string{"http://[::1]:1"},
		Settings: map[string]string{"log-level": "warn"},
	}}
}

func TestOnlyAFounderIsToldToMakeACluster(t *testing.T) {
	t.Parallel()
	dir, launch := datadir.Dir{Data: "/d d"}, restart()
	got, err := Flags(t.Context(), Network{Lookup: resolveForTests, Has: isLocal}, dir, launch)
	must(t, err)
	if diff := cmp.Diff([]string{
		"--advertise-client-urls=http://[::1]:1",
		"--data-dir=/d d",
		"--initial-advertise-peer-urls=http://here.test:2",
		"--initial-cluster=a=http://here.test:2",
		"--initial-cluster-state=existing",
		"--listen-client-urls=http://[::1]:1",
		"--listen-peer-urls=http://127.0.0.1:2",
		"--name=a",
		"--log-level=warn",
	}, got); diff != "" {
		t.Errorf("flags of a restart (-want +got):\n%s", diff)
	}

	launch.Peers = []world.Peer{{Name: "a", URLs: []string{"u1", "u2"}}, {Name: "b", URLs: []string{"u3"}}}
	for token, want := range map[string][]string{
		"":  {"--initial-cluster=a=u1,a=u2,b=u3", "--initial-cluster-state=existing"},
		"t": {"--initial-cluster=a=u1,a=u2,b=u3", "--initial-cluster-state=new", "--initial-cluster-token=t"},
	} {
		launch.Token = token
		got, err := Flags(t.Context(), Network{Lookup: resolveForTests, Has: isLocal}, dir, launch)
		must(t, err)
		for _, flag := range want {
			if !slices.Contains(got, flag) {
				t.Errorf("with token %q, %s is not among %q", token, flag, got)
			}
		}
	}
}

func TestLaunchesThatAreRefused(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*world.Launch){
		`"force-new-cluster" would override`: func(l *world.Launch) { l.Config.Settings["force-new-cluster"] = "true" },
		`"wal-dir" would override`:           func(l *world.Launch) { l.Config.Settings["wal-dir"] = "/w" },
		"is not the name of a flag":          func(l *world.Launch) { l.Config.Settings["data-dir=/x"] = "" },
		"without its members":                func(l *world.Launch) { l.Token = "t" },
		"a name without commas":              func(l *world.Launch) { l.Config.Name = "a,b" },
		"has none of its addresses":          func(l *world.Launch) { l.Config.MetricsURL = "http://elsewhere.test:3" },
		"make the name resolve":              func(l *world.Launch) { l.Config.MetricsURL = "http://nowhere.test:3" },
	} {
		launch := restart()
		change(&launch)
		_, err := Flags(t.Context(), Network{Lookup: resolveForTests, Has: isLocal}, datadir.Dir{Data: "/d"}, launch)
		wantError(t, err, want)
	}
}
