package schema

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/quorate/quorate/schema/etcdurl"
)

var labelPattern = regexp.MustCompile(`^[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?$`)

// parseHost returns the canonical form of an IP address or host name.
func parseHost(text string) (string, *flaw) {
	bare := text
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		bare = text[1 : len(text)-1]
	}
	if ip, err := netip.ParseAddr(bare); err == nil {
		if ip.Zone() != "" {
			return "", invalid("has a zone, which means nothing to other hosts", "Use an address that needs no zone.")
		}
		return ip.Unmap().String(), nil
	}
	if _, err := netip.ParsePrefix(text); err == nil {
		return "", invalid("is a network, not an address", "Remove the slash and what follows it.")
	}
	if _, _, err := net.SplitHostPort(text); err == nil || strings.Contains(text, "://") {
		return "", invalid("is more than an address", "Give only the IP address or host name. Ports and URLs go under the node's `etcd`.")
	}
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	labels := strings.Split(name, ".")
	valid := len(name) <= 253
	for _, label := range labels {
		valid = valid && labelPattern.MatchString(label)
	}
	if !valid {
		return "", invalid("is neither an IP address nor a host name", `Write an address such as "10.0.0.11", "fd00::11" or "cp1.example.com", in ASCII and without spaces.`)
	}
	// No top-level domain is a number, so this is a mistyped IP address.
	if strings.Trim(labels[len(labels)-1], "0123456789") == "" {
		return "", invalid("is not a valid IP address", "Write four numbers from 0 to 255, without leading zeros.")
	}
	return name, nil
}

// parseAddress is parseHost for an address that others must be able to reach.
func parseAddress(text string) (string, *flaw) {
	host, bad := parseHost(text)
	if ip, err := netip.ParseAddr(host); err == nil && (ip.IsUnspecified() || ip.IsMulticast() || host == "255.255.255.255") {
		return "", invalid("is not the address of one machine", "Give the address at which other hosts reach this node. To listen on every address, set listenPeerURLs or listenClientURLs.")
	}
	return host, bad
}

// sameHost maps the names of 127.0.0.1 to it, so that equal hosts compare equal.
func sameHost(host string) string {
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return loopbackHost
	}
	return host
}

// ownAddress stands for the node's address, as the host of a URL.
const ownAddress = "{address}"

// endpoint is an http or https URL with a canonical host, or a unix socket.
type endpoint struct {
	host   string
	port   int
	secure bool
	// unix is the whole URL of a unix socket, which has no host and no port.
	unix string
}

func (e endpoint) String() string {
	if e.unix != "" {
		return e.unix
	}
	scheme := "http://"
	if e.secure {
		scheme = "https://"
	}
	return scheme + net.JoinHostPort(e.host, strconv.Itoa(e.port))
}

// socket is equal for URLs that name one host and port.
func (e endpoint) socket() endpoint {
	return endpoint{host: sameHost(e.host), port: e.port}
}

// parseClientURL is parseURL for the client port, which may also be a unix socket.
func parseClientURL(text string) (endpoint, *flaw) {
	if etcdurl.IsSocket(text) {
		return endpoint{unix: text, secure: strings.HasPrefix(text, "unixs")}, nil
	}
	return parseURL(text)
}

func parseURL(text string) (endpoint, *flaw) {
	if before, after, found := strings.Cut(text, "://"+ownAddress); found && (after == "" || after[0] == ':') {
		parsed, bad := parseURL(before + "://" + loopbackHost + after)
		parsed.host = ownAddress
		return parsed, bad
	}
	const remedy = `Write one URL that has only a scheme, a host and a port, such as "https://10.0.0.11:2379" or "http://[::1]:2380". The host {address} stands for each node's own address.`
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "":
		return endpoint{}, invalid("is not an http or https URL", remedy)
	case u.User != nil || strings.TrimPrefix(u.Path, "/") != "" || strings.ContainsAny(text, "?#"):
		return endpoint{}, invalid("has a user, path, query or fragment", remedy)
	}
	hostText, portText, err := net.SplitHostPort(u.Host)
	port, portErr := strconv.Atoi(portText)
	if err != nil || portErr != nil || port < 1 || port > maxPort {
		return endpoint{}, invalid("has no port from 1 to 65535", remedy)
	}
	host, bad := parseHost(hostText)
	if bad != nil {
		return endpoint{}, invalid("has a host that "+bad.predicate, bad.remedy)
	}
	return endpoint{host: host, port: port, secure: u.Scheme == "https"}, nil
}

// parseCIDR accepts a network that has no host bits set.
func parseCIDR(text string) (netip.Prefix, *flaw) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		return netip.Prefix{}, invalid("is not a network in CIDR notation", `Write a network such as "10.128.0.0/14" or "fd00:10::/48".`)
	}
	if prefix != prefix.Masked() {
		return netip.Prefix{}, invalid("has host bits set", fmt.Sprintf("Did you mean %q?", prefix.Masked()))
	}
	return prefix, nil
}
