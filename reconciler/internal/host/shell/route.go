package shell

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// defaultTimeout is how long a host may take to greet ssh, unless the user's configuration has a ConnectTimeout.
	defaultTimeout = 5 * time.Second
	maxJumps       = 8
)

// hop is one login on the way to a host.
type hop struct {
	// to is what ssh is asked for.
	to world.SSH
	// settings is what `ssh -G` prints for that: each option's value, by its name in lower case.
	settings map[string]string
}

func (h hop) name() string {
	return "ssh " + h.settings["user"] + "@" + net.JoinHostPort(h.settings["hostname"], h.settings["port"])
}

func (h hop) timeout() time.Duration {
	seconds, _ := strconv.Atoi(h.settings["connecttimeout"]) // "none" gives 0.
	return cmp.Or(time.Duration(seconds)*time.Second, defaultTimeout)
}

// route lists the jump hosts in the order in which ssh logs in to them, and then the host itself.
type route []hop

func (r route) target() hop { return r[len(r)-1] }

// connectTimeout is the ConnectTimeout for the last hop. The ssh for that hop starts its clock
// before the jump hosts are reached, so it must allow for their timeouts as well as its own.
func (r route) connectTimeout() (sum time.Duration) {
	for _, h := range r {
		sum += h.timeout()
	}
	return sum
}

// route asks ssh how it would reach a host. Quorate needs the answer to name the hop that fails, and
// to refuse jump hosts that lead to each other, for which ssh would start copies of itself without end.
func (o openssh) route(ctx context.Context, to world.SSH) (route, *UnreachableError) {
	to.IdentityFile, to.KnownHostsFile = o.inHome(to.IdentityFile), o.inHome(to.KnownHostsFile)
	name := "ssh " + to.Host
	var r route
	for len(r) <= maxJumps {
		settings, failure := o.resolve(ctx, to)
		if failure != nil {
			return nil, &UnreachableError{Cause: name + ": " + failure.Cause, Remedy: failure.Remedy}
		}
		r = slices.Insert(r, 0, hop{to, settings})
		if cmp.Or(settings["proxyjump"], "none") == "none" {
			return r, nil
		}
		to = lastJump(settings["proxyjump"])
	}
	return nil, &UnreachableError{
		Cause:  name + ": ProxyJump goes round in a circle at " + to.Host,
		Remedy: "Give the first jump host `ProxyJump none` in your OpenSSH configuration.",
	}
}

func (o openssh) inHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(o.home, rest)
	}
	return path
}

// resolve runs `ssh -G`, which reads the configuration and connects to nothing.
func (o openssh) resolve(ctx context.Context, to world.SSH) (map[string]string, *UnreachableError) {
	if failure := checkFields(to); failure != nil {
		return nil, failure
	}
	// A `Match exec` in the configuration may hang.
	ctx, cancel := context.WithTimeout(ctx, 2*defaultTimeout)
	defer cancel()
	p, failure := o.start(ctx, "", false, append([]string{"-G"}, arguments(to)...))
	if failure != nil {
		return nil, failure
	}
	printed, _ := io.ReadAll(p.stdout)
	p.stop()
	settings := map[string]string{}
	for line := range strings.Lines(string(printed)) {
		option, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[option] = value
	}
	switch {
	case ctx.Err() != nil:
		return nil, &UnreachableError{
			Cause:  interrupted(ctx, "reading the OpenSSH configuration").Cause,
			Remedy: "Check that `ssh -G " + to.Host + "` ends at once.",
		}
	case settings["hostname"] == "":
		// The first message names the faulty line. The others only sum up.
		first, _, _ := strings.Cut(messages(p.log.String()), "\n")
		return nil, &UnreachableError{
			Cause:  "ssh cannot use its configuration" + lastWords(first),
			Remedy: "Correct that mistake in your OpenSSH configuration, and check with `ssh -G " + to.Host + "`.",
		}
	}
	return settings, nil
}

// lastJump returns the last host of a ProxyJump list, which is reached through the others.
func lastJump(list string) (to world.SSH) {
	if i := strings.LastIndexByte(list, ','); i >= 0 {
		to.ProxyJump, list = list[:i], list[i+1:]
	}
	if i := strings.LastIndexByte(list, '@'); i >= 0 {
		to.User, list = list[:i], list[i+1:]
	}
	to.Host = strings.Trim(list, "[]")
	if host, port, err := net.SplitHostPort(list); err == nil {
		to.Host = host
		to.Port, _ = strconv.Atoi(port) // ssh has printed it.
	}
	return to
}

// A node's fields come from a repository. ssh puts names into shell commands without quotes, for ProxyJump,
// ProxyCommand and `Match exec`, so a name must mean nothing to a shell and must not begin as an option does.
const (
	jumpPattern = `(ssh://)?([\pL\pN_][\pL\pN_.@+-]*@)?(\w[\w.+-]*|\[[[:xdigit:]:.]+\])(:\d+)?`
	// Directory services have users such as CORP\ops and machine$.
	userPattern = `[\pL\pN_]([\pL\pN_.@+=/:-]|\\[\pL\pN])*\$?`
)

var (
	safeHost = regexp.MustCompile(`^[\w:][\w.:+%-]*$`)
	// The classes of Unicode letters take milliseconds to compile, which every start of the program would otherwise pay.
	safeUser  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(` + userPattern + `)?$`) })
	safeJumps = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(` + jumpPattern + `(,` + jumpPattern + `)*)?$`) })
	// ssh replaces ${NAME} in a path, and has no way to escape that.
	unsafePath = regexp.MustCompile(`[[:cntrl:]]|\$\{`)
)

func checkFields(to world.SSH) *UnreachableError {
	for _, field := range []struct {
		name, value string
		safe        bool
	}{
		{"host", to.Host, safeHost.MatchString(to.Host)},
		{"user", to.User, safeUser().MatchString(to.User)},
		{"proxyJump", to.ProxyJump, safeJumps().MatchString(to.ProxyJump)},
		{"identityFile", to.IdentityFile, !unsafePath.MatchString(to.IdentityFile)},
		{"knownHostsFile", to.KnownHostsFile, !unsafePath.MatchString(to.KnownHostsFile)},
	} {
		if !field.safe {
			return &UnreachableError{
				Cause:  fmt.Sprintf("%s %q is not safe to pass to ssh", field.name, field.value),
				Remedy: fmt.Sprintf("Correct ssh.%s, or leave the field out and set the value in your OpenSSH configuration.", field.name),
			}
		}
	}
	return nil
}

// arguments turns a node's fields, which checkFields has accepted, into the end of ssh's command line.
func arguments(to world.SSH) (args []string) {
	if to.User != "" {
		args = append(args, "-l", to.User)
	}
	if to.Port != 0 {
		args = append(args, "-p", strconv.Itoa(to.Port))
	}
	if to.ProxyJump == "none" {
		// Unlike ProxyJump=none, this turns off both kinds of proxy in every version.
		args = append(args, "-o", "ProxyCommand=none")
	} else if to.ProxyJump != "" {
		args = append(args, "-J", to.ProxyJump)
	}
	if to.IdentityFile != "" {
		// ssh would otherwise offer all of the agent's keys first, and a server listens to only a few.
		args = append(args, "-o", "IdentitiesOnly=yes", "-o", "IdentityFile="+pathWord(to.IdentityFile))
	}
	if to.KnownHostsFile != "" {
		args = append(args, "-o", "UserKnownHostsFile="+pathWord(to.KnownHostsFile))
	}
	return append(args, "--", to.Host)
}

// jumpConfig gives each jump host its timeout, and lets ssh find the
// jump host's key in the node's knownHostsFile as well as in the usual files.
func (r route) jumpConfig() (config string) {
	for i, jump := range r[:len(r)-1] {
		config += fmt.Sprintf("Host %s\nConnectTimeout %.0f\n", jump.to.Host, r[:i+1].connectTimeout().Seconds())
		if file := r.target().to.KnownHostsFile; file != "" {
			config += "GlobalKnownHostsFile " + configWord(file)
			if own := jump.settings["globalknownhostsfile"]; own != "none" {
				config += " " + own
			}
			config += "\n"
		}
	}
	return config
}

// configWord returns one word of an OpenSSH configuration that stands for text.
func configWord(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
}

// pathWord is configWord for the options in which ssh replaces tokens such as %h.
func pathWord(path string) string { return configWord(strings.ReplaceAll(path, "%", "%%")) }
