package runner

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Network resolves names and knows addresses as a member's host does.
type Network struct {
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	// Has reports whether the address is one of the host's own.
	Has func(netip.Addr) bool
}

// LocalNetwork is the Network of the machine that Quorate runs on.
func LocalNetwork() Network { return Network{Lookup: net.DefaultResolver.LookupNetIP, Has: isLocal} }

var flagName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)

// Flags returns etcd's arguments, each of them one --name=value.
func Flags(ctx context.Context, network Network, dir datadir.Dir, launch world.Launch) ([]string, error) {
	config := launch.Config
	cluster, err := initialCluster(launch)
	if err != nil {
		return nil, err
	}
	state := "existing"
	if launch.Token != "" {
		state = "new"
	}
	// A flag with an empty value is not passed to etcd, but a setting of that name is still refused.
	own := map[string]string{
		"name":                        config.Name,
		"data-dir":                    dir.Data,
		"wal-dir":                     dir.WAL,
		"initial-advertise-peer-urls": strings.Join(config.PeerURLs, ","),
		"advertise-client-urls":       strings.Join(config.Advertised(), ","),
		"initial-cluster":             cluster,
		"initial-cluster-state":       state,
		"initial-cluster-token":       launch.Token,
		"force-new-cluster":           "",
		"config-file":                 "",
	}
	for prefix, files := range map[string]world.CertFiles{"": config.TLS.Server, "peer-": config.TLS.Peer} {
		if files != (world.CertFiles{}) {
			own[prefix+"cert-file"], own[prefix+"key-file"] = files.CertFile, files.KeyFile
			own[prefix+"trusted-ca-file"] = files.CAFile
			// A setting may turn this off, because an adopted member's clients may have no certificates.
			if _, set := config.Settings[prefix+"client-cert-auth"]; !set && files.CAFile != "" {
				own[prefix+"client-cert-auth"] = "true"
			}
		}
	}
	for _, listener := range []struct {
		flag string
		urls []string
	}{
		{"listen-peer-urls", config.ListenPeerURLs},
		{"listen-client-urls", config.ListenClientURLs},
		{"listen-metrics-urls", strings.Fields(config.MetricsURL)},
	} {
		if own[listener.flag], err = listenURLs(ctx, network, listener.urls); err != nil {
			return nil, err
		}
	}

	var flags []string
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if own[name] != "" {
			flags = append(flags, "--"+name+"="+own[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Settings)) {
		if _, taken := own[name]; taken {
			return nil, fmt.Errorf("the setting %q would override what Quorate decides; remove that setting from etcd.settings", name)
		}
		if !flagName.MatchString(name) {
			return nil, fmt.Errorf("the setting %q is not the name of a flag; write the name in lower case, without the leading dashes", name)
		}
		flags = append(flags, "--"+name+"="+config.Settings[name])
	}
	return flags, nil
}

// initialCluster returns the value of --initial-cluster. For a restart it names only the member itself. etcd
// ignores the flag while it has a log. If the log is gone, etcd finds nobody to join and exits.
func initialCluster(launch world.Launch) (string, error) {
	peers := launch.Peers
	if len(peers) == 0 {
		if launch.Token != "" {
			return "", fmt.Errorf("a new cluster was asked for without its members; name the members, %s included", launch.Config.Name)
		}
		peers = []world.Peer{{Name: launch.Config.Name, URLs: launch.Config.PeerURLs}}
	}
	var entries []string
	for _, peer := range peers {
		if strings.ContainsAny(peer.Name, ",=") {
			return "", fmt.Errorf("etcd cannot be told of a member named %q; give the member a name without commas and equals signs", peer.Name)
		}
		for _, address := range peer.URLs {
			entries = append(entries, peer.Name+"="+address)
		}
	}
	return strings.Join(entries, ","), nil
}

// listenURLs joins urls with each host name replaced by its addresses on this
// host, since etcd binds only to an IP address or "localhost".
func listenURLs(ctx context.Context, network Network, urls []string) (string, error) {
	var bound []string
	for _, text := range urls {
		u, err := url.Parse(text)
		if err != nil {
			return "", fmt.Errorf("cannot listen: %w; correct the URL", err)
		}
		name := u.Hostname()
		if _, err := netip.ParseAddr(name); err == nil || name == "localhost" || strings.HasPrefix(u.Scheme, "unix") {
			bound = append(bound, text)
			continue
		}
		addresses, err := network.Lookup(ctx, "ip", name)
		if err != nil {
			return "", fmt.Errorf("cannot listen on %s: %w; make the name resolve on this host, or listen on an IP address", text, err)
		}
		port, before := u.Port(), len(bound)
		for _, address := range addresses {
			if address = address.Unmap(); network.Has(address) {
				u.Host = net.JoinHostPort(address.String(), port)
				bound = append(bound, u.String())
			}
		}
		if len(bound) == before {
			return "", fmt.Errorf("cannot listen on %s: this host has none of its addresses %v; correct the name, or listen on an IP address", text, addresses)
		}
	}
	// etcd would fail to bind an address for the second time.
	slices.Sort(bound)
	return strings.Join(slices.Compact(bound), ","), nil
}

// isLocal reports whether the address is this machine's. It binds a socket, because
// the list of interfaces leaves out most of 127.0.0.0/8. Nothing is sent.
func isLocal(address netip.Addr) bool {
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
	return err == nil && socket.Close() == nil
}
