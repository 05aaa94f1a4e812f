package source

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// GitOptions say which branch to follow, and how.
type GitOptions struct {
	// URL is anything that git can fetch from. An empty Branch is the remote's HEAD. Path is the configuration's subfolder.
	URL, Branch, Path string
	// Poll is the time between fetches. Zero means 30 seconds.
	Poll time.Duration
	// RequireSigned takes only commits with a good signature by a key that the user's git trusts.
	RequireSigned bool
	// Cache is the folder for the clone. It serves one URL, branch and path, and one process at a time.
	Cache string
	Admit Admit
}

// CacheName is a short, stable folder name for the URL, branch and path. Credentials play no part in it.
func CacheName(opts GitOptions) string {
	location := strings.TrimRight(parseRemote(opts.URL).location, "/")
	sum := sha256.Sum256([]byte(location + "\x00" + opts.Branch + "\x00" + cleanPath(opts.Path)))
	name := path.Base(strings.TrimSuffix(location, ".git"))
	name = strings.Trim(unsafeInName.ReplaceAllString(name, "-"), "-")
	return fmt.Sprintf("%.24s-%x", cmp.Or(name, "git"), sum[:6])
}

var (
	unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_]+`)
	userInURL    = regexp.MustCompile(`(https?://)[^/\s]*@`)
)

// cleanPath gives the top of the repository as "".
func cleanPath(name string) string {
	if name = path.Clean(strings.TrimLeft(name, "/")); name == "." {
		return ""
	}
	return name
}

func (o GitOptions) check() error {
	switch {
	case o.URL == "" || strings.HasPrefix(o.URL, "-"):
		return errors.New("--git is empty or begins with a dash. Give the URL or the path of a repository")
	case !filepath.IsLocal(cmp.Or(cleanPath(o.Path), ".")):
		return fmt.Errorf("--path %q leads out of the repository. Name a folder in it, relative to its top", o.Path)
	case o.Poll < 0:
		return fmt.Errorf("--poll %s is negative. Give a time such as 30s", o.Poll)
	case o.Cache == "":
		return errors.New("there is no folder for the clone. Name a state folder with --state-dir")
	}
	return nil
}

// remote is where commits come from.
type remote struct {
	// url may hold credentials, and is given only to git. location has none, and may be shown and stored.
	url, location string
	// folder is set if the repository is on this machine.
	folder  string
	secrets []string
}

func parseRemote(text string) remote {
	scheme, rest, isURL := strings.Cut(text, "://")
	if !isURL {
		// As in git, a colon before any slash makes it host:path.
		if host, _, ok := strings.Cut(text, ":"); ok && !strings.Contains(host, "/") {
			return remote{url: text, location: text}
		}
		if abs, err := filepath.Abs(text); err == nil {
			text = abs
		}
		return remote{url: text, location: text, folder: text}
	}
	r := remote{url: text}
	parsed, err := url.Parse(text)
	if scheme == "file" {
		if r.location = text; err == nil {
			r.folder = filepath.Clean(parsed.Path)
		}
		return r
	}
	authority, _, _ := strings.Cut(rest, "/")
	if err != nil {
		// A password with a slash in it runs past what looks like the host.
		authority = rest
	}
	login := ""
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		user, password, _ := strings.Cut(rest[:at], ":")
		rest = rest[at+1:]
		// An SSH login is part of the address. Elsewhere the user name is often a token.
		if r.secrets = []string{password}; strings.Contains(scheme, "ssh") {
			login = user + "@"
		} else {
			r.secrets = append(r.secrets, user)
		}
	}
	rest, query, _ := strings.Cut(rest, "?")
	r.secrets = append(r.secrets, query)
	r.location = scheme + "://" + login + rest
	return r
}

// scrub takes the credentials out of what git said.
func (r remote) scrub(text string) string {
	text = userInURL.ReplaceAllString(strings.ReplaceAll(text, r.url, r.location), "$1")
	for _, secret := range r.secrets {
		decoded, _ := url.PathUnescape(secret)
		for _, form := range []string{secret, decoded} {
			// A word of the location, such as the user name "git", is no secret.
			if form != "" && !strings.Contains(r.location, form) {
				text = strings.ReplaceAll(text, form, "***")
			}
		}
	}
	return text
}

// workTree returns the checkout of a repository on this machine. It returns "" for a repository that is remote, bare or missing.
func (r remote) workTree() string {
	if r.folder == "" {
		return ""
	}
	top := r.folder
	if filepath.Base(top) == ".git" {
		top = filepath.Dir(top)
	}
	if _, err := os.Stat(filepath.Join(top, ".git")); err != nil {
		return ""
	}
	return top
}
