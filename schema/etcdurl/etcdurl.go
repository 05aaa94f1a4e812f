// Package etcdurl reads the URLs of a member, some of which may make sense only on that member's own host.
// In this package, home is the address or the name at which other machines reach that host.
package etcdurl

import (
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// List returns the URLs in the value of a flag, in canonical form.
func List(value string) []string {
	return Canonical(strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' }))
}

// Canonical sorts and spells URLs as the schema does, so that equal addresses compare equal.
func Canonical(urls []string) []string {
	var out []string
	for _, u := range urls {
		if !IsSocket(u) {
			u = strings.TrimSuffix(strings.ToLower(u), "/")
		}
		out = append(out, u)
	}
	slices.Sort(out)
	return slices.Compact(out)
}

// IsSocket reports whether the URL names a unix socket.
func IsSocket(text string) bool { return strings.HasPrefix(text, "unix") }

// Host returns the host of an http or https URL, or "".
func Host(text string) string {
	if u, err := url.Parse(text); err == nil && !IsSocket(text) {
		return u.Hostname()
	}
	return ""
}

// IsLoopback reports whether a host name or an IP address names the machine that uses it.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || err == nil && address.IsLoopback()
}

// IsWildcard reports whether the host stands for every address of a machine, as 0.0.0.0 does.
func IsWildcard(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsUnspecified()
}

// IsLocal reports whether the URL leads to the member only from the member's own host. If home is itself a
// loopback address, then the member is on the machine that asks, and a loopback URL is as good as any.
func IsLocal(text, home string) bool {
	host := Host(text)
	return IsSocket(text) || IsWildcard(host) || IsLoopback(host) && !IsLoopback(home)
}

// Reachable returns the URLs by which others know a member that advertises the given ones. Local URLs are
// left out. If the member advertises no others, home takes the place of their hosts.
func Reachable(advertised []string, home string) []string {
	reachable := slices.DeleteFunc(slices.Clone(advertised), func(u string) bool { return IsLocal(u, home) })
	if len(reachable) > 0 {
		return reachable
	}
	for _, text := range advertised {
		if u, err := url.Parse(text); err == nil && !IsSocket(text) {
			reachable = append(reachable, AtHost(u, home))
		}
	}
	return Canonical(reachable)
}

// LoopbackListener returns the loopback URL at which a member must be dialled from its own host, because
// the member does not listen at the host and port of the reachable URL. Otherwise it returns "".
func LoopbackListener(reachable string, listening []string) string {
	target, err := url.Parse(reachable)
	loopback := ""
	for _, text := range listening {
		switch u, bad := url.Parse(text); {
		case err != nil || bad != nil || IsSocket(text) || u.Port() != target.Port():
		case IsWildcard(u.Hostname()) || u.Host == target.Host:
			return ""
		case IsLoopback(u.Hostname()):
			loopback = text
		}
	}
	return loopback
}

// AtHost returns the URL with that scheme and port on another host.
func AtHost(u *url.URL, host string) string {
	return u.Scheme + "://" + net.JoinHostPort(host, u.Port())
}
