package manifest

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const metricsFlag = "listen-metrics-urls"

// kubeadmTiming is for a new manifest whose probe was left open.
var kubeadmTiming = world.Probe{TimeoutSeconds: 15, FailureThreshold: 8}

// editProbes runs after the flags are set. before is the pod as it was.
func (e *editor) editProbes(before *pod, change Change, fresh bool) error {
	timing := change.Probe
	if timing == nil && fresh && len(e.pod.listeners(metricsFlag)) > 0 {
		timing = &kubeadmTiming
	}
	old := before.etcd
	// Without a version, a probe that worked with this image is the best evidence.
	proven := change.Version == "" && cmp.Or(change.Image, old.Image) == old.Image && old.Liveness != nil &&
		old.Liveness.HTTP != nil && before.found(old.Liveness).MemberOnly && before.listens(metricsFlag, before.port(old.Liveness.HTTP))
	for _, p := range []struct {
		key      string
		old      *probe
		replaced bool
	}{
		{"livenessProbe", old.Liveness, timing != nil && !proven},
		{"readinessProbe", old.Readiness, false},
		// The kubelet restarts a container whose startup probe fails, too.
		{"startupProbe", old.Startup, timing != nil && (fresh || old.Startup != nil && !before.found(old.Startup).MemberOnly)},
	} {
		var err error
		if p.replaced {
			err = e.install(p.key, change.Version)
		} else if p.old != nil {
			err = e.follow(p.key, p.old, before)
		}
		if err != nil {
			return err
		}
	}
	if timing != nil {
		if timing.TimeoutSeconds < 1 || timing.FailureThreshold < 1 {
			return errors.New("a probe's timeoutSeconds and failureThreshold are at least 1; correct etcd.probe")
		}
		e.container.get("livenessProbe").set("timeoutSeconds", number(timing.TimeoutSeconds)).set("failureThreshold", number(timing.FailureThreshold))
	}
	return nil
}

// install makes the probe at key ask the member alone. An existing one keeps its timing.
func (e *editor) install(key, version string) error {
	urls := e.pod.listeners(metricsFlag)
	if len(urls) == 0 {
		return errors.New("a probe of the member alone needs a listener for metrics, and the member has no such listener; set etcd.metricsPort")
	}
	u := urls[max(0, slices.IndexFunc(urls, func(u *url.URL) bool { return u.Scheme == "http" }))]
	if old := e.container.get(key); old.Node == nil || len(old.Content) == 0 {
		e.container.set(key, mapping().set("failureThreshold", number(24)).set("initialDelaySeconds", number(10)).
			set("periodSeconds", number(10)).set("timeoutSeconds", number(kubeadmTiming.TimeoutSeconds)))
	}
	// The kubelet has no client certificate, so with TLS it can only connect.
	entry, handler := e.container.get(key), "tcpSocket"
	if u.Scheme == "http" {
		handler = "httpGet"
	}
	for _, other := range []string{"exec", "grpc", "httpGet", "tcpSocket"} {
		if other != handler {
			entry.remove(other)
		}
	}
	if len(entry.get(handler).items()) == 0 {
		entry.set(handler, mapping())
	}
	request := entry.get(handler).set("host", text(probeHost(u)))
	if port := request.get("port"); port.Node == nil || e.pod.port(&target{Port: port.Value}) != u.Port() {
		request.set("port", scalar("!!int", u.Port()))
	}
	if handler == "httpGet" {
		route := "/metrics"
		if slices.Compare(parseVersion(version), []int{3, 5, 11}) >= 0 {
			route = "/livez"
		}
		request.set("path", text(route)).set("scheme", text("HTTP"))
	}
	return nil
}

func isWildcard(u *url.URL) bool {
	address, err := netip.ParseAddr(u.Hostname())
	return u.Hostname() == "" || err == nil && address.IsUnspecified()
}

// probeHost is where the kubelet reaches a listener of a pod on the host's network.
func probeHost(u *url.URL) string {
	if isWildcard(u) || u.Hostname() == "localhost" {
		return "127.0.0.1"
	}
	return u.Hostname()
}

// successor returns the listener in now that takes the place of was: itself, or else the likest.
func successor(was *url.URL, now []*url.URL) *url.URL {
	likeness := func(u *url.URL) int {
		score := 0
		for weight, alike := range []bool{u.Port() == was.Port(), u.Scheme == was.Scheme, probeHost(u) == probeHost(was) || isWildcard(u)} {
			if alike {
				score += 1 << weight
			}
		}
		return score
	}
	return slices.MaxFunc(now, func(a, b *url.URL) int { return likeness(a) - likeness(b) })
}

// follow keeps the probe at key on the listener that it asked before.
func (e *editor) follow(key string, old *probe, before *pod) error {
	handler, t := old.target()
	if t == nil {
		e.followCommand(key, before)
		return nil
	}
	for _, flag := range []string{metricsFlag, "listen-client-http-urls", "listen-client-urls", "listen-peer-urls"} {
		asked := slices.DeleteFunc(before.listeners(flag), func(u *url.URL) bool { return u.Port() != before.port(t) })
		if len(asked) == 0 {
			continue
		}
		now := e.pod.listeners(flag)
		if len(now) == 0 {
			return fmt.Errorf("the pod's %s asks the listener in --%s, which would be gone; keep that listener, or remove the probe", key, flag)
		}
		was := asked[max(0, slices.IndexFunc(asked, func(u *url.URL) bool { return probeHost(u) == t.Host }))]
		e.aim(e.container.get(key).get(handler), handler, was, successor(was, now))
		break
	}
	return nil
}

func (e *editor) aim(request node, handler string, was, now *url.URL) {
	if was.Hostname() != now.Hostname() && !isWildcard(now) && handler != "grpc" {
		request.set("host", text(probeHost(now)))
	}
	if was.Scheme != now.Scheme && handler == "httpGet" {
		request.set("scheme", text(strings.ToUpper(now.Scheme)))
	}
	if was.Port() == now.Port() {
		return
	}
	port := scalar("!!int", now.Port())
	for i, declared := range e.pod.etcd.Ports {
		if declared.Name != "" && declared.Name == request.get("port").Value {
			entry := node{e.container.get("ports").Content[i]}.set("containerPort", port)
			// On the host's network, Kubernetes wants the two equal.
			if entry.get("hostPort").Node != nil {
				entry.set("hostPort", port)
			}
			return
		}
	}
	request.set("port", port)
}

// followCommand rewrites the endpoints in a probe that runs etcdctl, as older kubeadm wrote them.
func (e *editor) followCommand(key string, before *pod) {
	now := e.pod.listeners("listen-client-urls")
	var pairs []string
	for _, was := range before.listeners("listen-client-urls") {
		if len(now) == 0 || successor(was, now).String() == was.String() {
			continue
		}
		next := *successor(was, now)
		if isWildcard(&next) {
			next.Host = probeHost(&next) + ":" + next.Port()
		}
		bracketed := was.Scheme + "://[" + probeHost(was) + "]:" + was.Port()
		pairs = append(pairs, was.String(), next.String(), bracketed, next.String(), was.Scheme+"://"+probeHost(was)+":"+was.Port(), next.String())
	}
	for _, word := range e.container.get(key).get("exec").get("command").items() {
		word.Value = strings.NewReplacer(pairs...).Replace(word.Value)
	}
}
