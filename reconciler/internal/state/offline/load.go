package offline

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/state/document"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// fetchTimeout covers the whole answer, so that a server that sends slowly cannot hold a CI job up either.
const fetchTimeout = 30 * time.Second

// Load reads the observation of the named cluster from a file, or from an http or https URL.
func Load(ctx context.Context, source, cluster string) (*Observation, error) {
	place, data, err := read(ctx, source, fetchTimeout)
	var o *Observation
	if err == nil {
		o, err = document.Decode[Observation](data, document.Observation, formatVersion)
	}
	if err == nil {
		err = o.check(cluster)
	}
	if err == nil {
		return o, nil
	}
	remedy := fmt.Sprintf("Give what `quorate observe DIR` printed for cluster %s, or the URL of its watcher's /observed", cluster)
	if errors.Is(err, versioned.ErrNewer) {
		remedy = "Use the version of Quorate that the management host has, or a newer version"
	}
	return nil, fmt.Errorf("cannot plan from %s: %w. %s", place, err, remedy)
}

func (o *Observation) check(cluster string) error {
	switch {
	case o.Scope == nil:
		return errors.New("it is damaged: it has no scope")
	case o.Scope.Cluster != cluster:
		return fmt.Errorf("it is an observation of cluster %q, and the files are those of %q", o.Scope.Cluster, cluster)
	case o.At.IsZero() || o.Hosts == nil:
		return errors.New("it is damaged: observedAt or hosts has no value")
	case !filepath.IsAbs(o.StateDir) || !filepath.IsAbs(o.Scope.Dir):
		return errors.New("it is damaged: stateDir or scope.dir is not an absolute path")
	}
	for key, host := range o.Hosts {
		if host.Unreachable == "" && host.Process.Unknown == "" && !understood(host.Disk) {
			return fmt.Errorf("it is damaged, or from a newer Quorate: the disk of %q has the state %q, which is unknown or lacks its IDs", key, host.Disk.State)
		}
	}
	return nil
}

// understood reports whether this release knows the disk's state. The planner would take any other disk for a removed member's.
func understood(disk world.Disk) bool {
	switch disk.State {
	case world.DiskIntact, world.DiskDamaged:
		return disk.Cluster != 0
	case world.DiskEmpty, world.DiskPartial, world.DiskCorrupt, world.DiskUnreadable, world.DiskNotMounted:
		return true
	}
	return false
}

// read returns the source's content, and its name in a form that is safe to show.
// A URL's user, password and query may all be credentials.
func read(ctx context.Context, source string, timeout time.Duration) (place string, data []byte, err error) {
	if !strings.Contains(source, "://") {
		data, err = document.ReadFile(source)
		// The path may be a URL with credentials whose scheme was forgotten.
		if place = source; err != nil && strings.Contains(source, ":") && strings.ContainsAny(source, "@?") {
			place = "the file (a URL must begin with http:// or https://)"
		}
		return place, data, err
	}
	u, err := url.Parse(strings.TrimSpace(source))
	// If a password has a slash or a question mark, the parser takes the first half of the password for the host.
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" || strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
		return "the URL", nil, errors.New("it is not a valid http or https URL, and is not shown in case it has a password. In a user, a password or a query, write such characters as @ / ? # % with percent signs")
	}
	data, err = fetch(ctx, u, timeout)
	return u.Scheme + "://" + u.Host + u.EscapedPath(), data, err
}

func fetch(ctx context.Context, u *url.URL, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the server did not finish its answer within %s", timeout))
	defer cancel()
	data, err := get(ctx, u)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return nil, withURL.Err
	}
	return data, err
}

func get(ctx context.Context, u *url.URL) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, u.String(), nil)
	if err != nil {
		return nil, err
	}
	// A redirect would hand the query to another server, as the referrer.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	// The server's own words are left out, since an error page may quote the request.
	if code := response.StatusCode; code != http.StatusOK {
		return nil, fmt.Errorf("the server answered %d %s%s", code, http.StatusText(code), meaning(code))
	}
	data, err := document.Read(response.Body)
	if err != nil {
		return nil, fmt.Errorf("its answer cannot be read to the end: %w", err)
	}
	return data, nil
}

func meaning(code int) string {
	switch {
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return "; check the URL's user and password"
	case code == http.StatusServiceUnavailable:
		return "; a watcher that has just started has no observation yet"
	case code/100 == 3:
		return ", and redirects are not followed"
	}
	return ""
}
