package shell

import (
	"cmp"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	defaultTimeout = 5 * time.Second
	maxJumps       = 8
)

// destination is what a connection is shared by. Its Sudo is always false.
type destination struct {
	world.SSH
	// alsoKnownHosts is set for a jump host, to the knownHostsFile of the host behind it.
	alsoKnownHosts string
}

// settings is a destination, completed from the OpenSSH configuration.
type settings struct {
	host, user string
	port       int
	timeout    time.Duration
	// At most one of these is set.
	jump         *destination
	proxyCommand string

	identities, certificates []string
	// defaultIdentities is true if nobody named a key, and identityRequired if the destination itself did.
	defaultIdentities, identityRequired, identitiesOnly bool
	agent                                               string

	hostKeyAlias                     string
	userKnownHosts, globalKnownHosts []string
}

func (s *settings) address() string { return net.JoinHostPort(s.host, strconv.Itoa(s.port)) }
func (s *settings) name() string    { return "ssh " + s.user + "@" + s.address() }

// route resolves a destination, and checks that its jump hosts do not wait for each other.
func (env environment) route(ctx context.Context, to destination) (*settings, error) {
	first, err := env.resolve(ctx, to)
	for s, jumps := first, 0; err == nil && s.jump != nil; jumps++ {
		if jumps == maxJumps {
			return nil, fmt.Errorf("ProxyJump goes round in a circle at %s, which needs `ProxyJump none`", s.jump.Host)
		}
		s, err = env.resolve(ctx, *s.jump)
	}
	return first, err
}

func (env environment) resolve(ctx context.Context, to destination) (*settings, error) {
	if to.Host == "" {
		return nil, errors.New("ssh.host is empty")
	}
	l := &lookup{env: env, alias: to.Host, options: map[string][]option{}}
	given := map[string]string{"user": to.User, "proxyjump": to.ProxyJump}
	if to.Port != 0 {
		given["port"] = strconv.Itoa(to.Port)
	}
	for keyword, value := range given {
		if value != "" {
			l.set(keyword, option{words: []string{value}, place: "the node's ssh settings"})
		}
	}
	if err := l.run(ctx); err != nil {
		return nil, err
	}

	s := &settings{
		host: l.hostName(), user: l.word("user", env.user), port: 22, timeout: defaultTimeout,
		hostKeyAlias: strings.ToLower(l.word("hostkeyalias", "")), agent: env.getenv("SSH_AUTH_SOCK"),
		userKnownHosts:   []string{l.tilde("~/.ssh/known_hosts"), l.tilde("~/.ssh/known_hosts2")},
		globalKnownHosts: []string{filepath.Join(env.systemDir, "ssh_known_hosts"), filepath.Join(env.systemDir, "ssh_known_hosts2")},
	}
	if _, err := os.Stat(s.userKnownHosts[1]); err != nil {
		s.userKnownHosts = s.userKnownHosts[:1]
	}
	for keyword, options := range l.options {
		for _, o := range options {
			if err := l.apply(s, keyword, o); err != nil {
				return nil, fmt.Errorf("%s: %w", o.place, err)
			}
		}
	}
	if to.IdentityFile != "" {
		s.identities, s.identityRequired = []string{l.tilde(to.IdentityFile)}, true
	} else if len(l.options["identityfile"]) == 0 {
		s.defaultIdentities = true
		for _, kind := range []string{"rsa", "ecdsa", "ecdsa_sk", "ed25519", "ed25519_sk"} {
			s.identities = append(s.identities, l.tilde("~/.ssh/id_"+kind))
		}
	}
	if to.KnownHostsFile != "" {
		s.userKnownHosts = []string{l.tilde(to.KnownHostsFile)}
	}
	if also := l.tilde(to.alsoKnownHosts); also != "" && !slices.Contains(s.userKnownHosts, also) {
		s.userKnownHosts = slices.Insert(s.userKnownHosts, 0, also)
	}
	if s.jump != nil {
		s.jump.alsoKnownHosts = cmp.Or(to.KnownHostsFile, to.alsoKnownHosts)
	}
	return s, nil
}

func (l *lookup) apply(s *settings, keyword string, o option) (err error) {
	var paths []string
	switch word := o.words[0]; keyword {
	case "port":
		s.port, err = parsePort(word)
	case "connecttimeout":
		s.timeout, err = parseTimeout(word)
	case "identitiesonly":
		s.identitiesOnly = strings.EqualFold(word, "yes") || strings.EqualFold(word, "true")
	case "identityfile":
		paths, err = l.paths(o)
		s.identities = append(s.identities, paths...)
	case "certificatefile":
		paths, err = l.paths(o)
		s.certificates = append(s.certificates, paths...)
	case "userknownhostsfile":
		s.userKnownHosts, err = l.paths(o)
	case "globalknownhostsfile":
		s.globalKnownHosts, err = l.paths(o)
	case "identityagent":
		switch {
		case word == "none":
			s.agent = ""
		case strings.HasPrefix(word, "$") && !strings.HasPrefix(word, "${"):
			s.agent = l.env.getenv(word[1:])
		case word != "SSH_AUTH_SOCK":
			s.agent, err = l.expandPath(word)
		}
	case "proxycommand":
		if !strings.EqualFold(word, "none") {
			s.proxyCommand, err = l.expand(o.rest, true)
		}
	case "proxyjump":
		if strings.EqualFold(word, "none") {
			break
		}
		if word, err = l.expand(word, false); err == nil {
			s.jump, err = parseJump(word)
		}
	}
	return err
}

func parsePort(text string) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port", text)
	}
	return int(port), nil
}

// parseTimeout never returns "no limit", which is what OpenSSH means by 0 and none.
func parseTimeout(text string) (time.Duration, error) {
	if text == "none" {
		return defaultTimeout, nil
	}
	timeout, err := time.ParseDuration(strings.ToLower(text))
	if err != nil {
		timeout, err = time.ParseDuration(strings.ToLower(text) + "s")
	}
	if err != nil || timeout < 0 {
		return 0, fmt.Errorf("ConnectTimeout %q is not a number of seconds", text)
	}
	return cmp.Or(timeout, defaultTimeout), nil
}

var jumpHost = regexp.MustCompile(`^(?:(.+),)?(?:ssh://)?(?:([^,]+)@)?(?:\[([^,\]]+)\]|([^,:@\[\]\s]+))(?::(\d+))?$`)

// parseJump returns the last host of a chain, which is reached through the others.
func parseJump(chain string) (*destination, error) {
	parts := jumpHost.FindStringSubmatch(chain)
	if parts == nil {
		return nil, fmt.Errorf("ProxyJump %q is not a list of [user@]host[:port]", chain)
	}
	to := &destination{SSH: world.SSH{ProxyJump: strings.ReplaceAll(parts[1], "%", "%%"), User: parts[2], Host: parts[3] + parts[4]}}
	var err error
	if parts[5] != "" {
		to.Port, err = parsePort(parts[5])
	}
	return to, err
}

func (l *lookup) paths(o option) ([]string, error) {
	var paths []string
	for _, word := range o.words {
		path, err := l.expandPath(word)
		if err != nil {
			return nil, err
		}
		if !strings.EqualFold(word, "none") {
			paths = append(paths, path)
		}
	}
	return paths, nil
}

func (l *lookup) tilde(path string) string {
	first, rest, _ := strings.Cut(path, "/")
	if first == "~" {
		return filepath.Join(l.env.home, rest)
	}
	if name, ok := strings.CutPrefix(first, "~"); ok {
		if other, err := user.Lookup(name); err == nil {
			return filepath.Join(other.HomeDir, rest)
		}
	}
	return path
}

var (
	variable = regexp.MustCompile(`\$\{\w+\}`)
	token    = regexp.MustCompile(`%.?`)
	// harmless is what a shell takes as plain text, in quotes or out, and no program as an option.
	harmless = regexp.MustCompile(`^([\w.:@/+,=%][\w.:@/+,=%-]*)?$`)
)

func (l *lookup) expandPath(text string) (string, error) {
	text, err := l.expand(text, false)
	return l.tilde(variable.ReplaceAllStringFunc(text, func(name string) string {
		value := l.env.getenv(name[2 : len(name)-1])
		if value == "" {
			err = fmt.Errorf("%s is not set", name)
		}
		return value
	})), err
}

// expand replaces OpenSSH's tokens. Hosts' and users' names come from a
// repository, so in a command it refuses those that a shell would interpret.
func (l *lookup) expand(text string, command bool) (string, error) {
	local, err := os.Hostname()
	short, _, _ := strings.Cut(local, ".")
	values := map[string]string{
		"%%": "%", "%d": l.env.home, "%u": l.env.user, "%i": strconv.Itoa(os.Getuid()), "%l": local, "%L": short,
		"%h": l.hostName(), "%n": l.alias, "%k": l.word("hostkeyalias", l.alias),
		"%p": l.word("port", "22"), "%r": l.word("user", l.env.user), "%j": l.word("proxyjump", ""),
	}
	values["%C"] = fmt.Sprintf("%x", sha1.Sum([]byte(local+values["%h"]+values["%p"]+values["%r"])))
	text = token.ReplaceAllStringFunc(text, func(name string) string {
		value, ok := values[name]
		if !ok {
			err = fmt.Errorf("%s is not a known token", name)
		} else if command && strings.ContainsAny(name, "hnkprj") && !harmless.MatchString(value) {
			err = fmt.Errorf("%q is not safe to put in a command as %s", value, name)
		}
		return value
	})
	return text, err
}
