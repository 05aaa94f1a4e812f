package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// This file turns ssh's log into a cause and a remedy. The log only words a failure and never decides whether
// a host is trusted, so a message that a later OpenSSH changes costs no more than the advice.

// logLine matches from the start of a line of the log.
func logLine(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?m)^(?:` + pattern + `)`) }

var (
	debugLine            = logLine(`debug\d: .*\n?`)
	loggedIn             = logLine(`Authenticated to .*\n`)
	keepalivesUnanswered = logLine(`Timeout, server .* not responding`)
)

// messages returns the lines that ssh would have shown to a person.
func messages(log string) string { return strings.TrimSpace(debugLine.ReplaceAllString(log, "")) }

// found returns what the pattern's last group matches in the log, or "".
func found(pattern *regexp.Regexp, log string) string {
	if groups := pattern.FindStringSubmatch(log); groups != nil {
		return groups[len(groups)-1]
	}
	return ""
}

// explain says why ssh has ended without a login.
func (r route) explain(log string) *UnreachableError {
	return r.blame(log, func(h hop, log string) *UnreachableError {
		h.to.KnownHostsFile = r.target().to.KnownHostsFile
		return cmp.Or(h.hostKeyFailure(log), h.loginFailure(log), h.connectFailure(log))
	})
}

// unfinished names the hop that ssh was waiting for when ctx ended.
func (r route) unfinished(ctx context.Context, log string) *UnreachableError {
	return r.blame(log, func(h hop, _ string) *UnreachableError { return interrupted(ctx, h.name()) })
}

// blame has describe word the failure of the first hop that ssh has not logged in to, from that hop's part of the log.
func (r route) blame(log string, describe func(h hop, log string) *UnreachableError) *UnreachableError {
	parts := loggedIn.Split(log, len(r))
	failure := describe(r[len(parts)-1], parts[len(parts)-1])
	if len(parts) == len(r) {
		return failure
	}
	// Without a remedy of its own, the failure would get the advice for a dead host, which is to replace it.
	return &UnreachableError{
		Cause:  r.target().name() + ": jump host: " + failure.Cause,
		Remedy: cmp.Or(failure.Remedy, "Bring the jump host back, or name another jump host. Nothing is known of the host behind the jump host."),
	}
}

var (
	shownKey           = logLine(`debug1: Server host (?:key|certificate): (\S+ [^\s,]+)`)
	revokedByFile      = logLine(`Host key .* revoked by file (.*)`)
	revokedByMarker    = logLine(`The .* host key for .* is marked as revoked`)
	revocationsUnread  = logLine(`Error checking host key .* in revoked keys file (.*)`)
	invalidCertificate = logLine(`Certificate invalid: (.*)`)
	otherKey           = logLine(`Offending \S+ key in (.*)`)
	unknownKey         = logLine(`No .*host key is known for`)
	knownHostsUnread   = logLine(`debug1: load_hostkeys: fopen (.*: Permission denied)`)
)

func (h hop) hostKeyFailure(log string) *UnreachableError {
	subject := strings.TrimSpace(h.name() + ": host key " + found(shownKey, log))
	const newKey = "Give the host a new key or certificate."
	switch {
	case revokedByFile.MatchString(log):
		return &UnreachableError{Cause: subject + " is revoked in " + found(revokedByFile, log), Remedy: newKey}
	case revokedByMarker.MatchString(log):
		return &UnreachableError{Cause: subject + " is revoked by an @revoked line in known_hosts", Remedy: newKey}
	case revocationsUnread.MatchString(log):
		return &UnreachableError{
			Cause:  subject + " cannot be checked against " + found(revocationsUnread, log),
			Remedy: "Repair that file, which RevokedHostKeys names in your OpenSSH configuration.",
		}
	case otherKey.MatchString(log):
		return &UnreachableError{
			Cause:  fmt.Sprintf("%s has changed: %s has another key", subject, found(otherKey, log)),
			Remedy: "The host was reinstalled, or another host answers in its place. " + h.howToTrust("delete that line. Then "),
		}
	case !unknownKey.MatchString(log):
		return nil
	case invalidCertificate.MatchString(log):
		return &UnreachableError{
			Cause:  subject + " has an invalid certificate: " + found(invalidCertificate, log),
			Remedy: fmt.Sprintf("Give the host a current certificate for the name %s.", cmp.Or(h.settings["hostkeyalias"], h.settings["hostname"])),
		}
	case knownHostsUnread.MatchString(log):
		return &UnreachableError{Cause: subject + " cannot be checked against " + found(knownHostsUnread, log), Remedy: "Make that file readable."}
	}
	return &UnreachableError{Cause: subject + " is not in " + cmp.Or(h.to.KnownHostsFile, h.settings["userknownhostsfile"]), Remedy: h.howToTrust("")}
}

// howToTrust has ssh itself record the key, which works behind jump hosts too. When ssh is answered
// with a fingerprint, it records only a key that has that fingerprint, which ssh-keyscan would not check.
func (h hop) howToTrust(first string) string {
	remedy := "If `ssh-keygen -lf` on the host's own key shows this fingerprint, " + first
	if files := cmp.Or(h.to.KnownHostsFile, h.settings["userknownhostsfile"]); files == os.DevNull || files == "none" {
		return remedy + "set ssh.knownHostsFile to a file that has the key."
	}
	command := "ssh -S none -o StrictHostKeyChecking=ask"
	for _, word := range arguments(h.to) {
		if !plainWord.MatchString(word) {
			word = Quote(word)
		}
		command += " " + word
	}
	return remedy + "give the fingerprint as the answer when you run: " + command + " true"
}

var (
	plainWord      = regexp.MustCompile(`^[\w.,:@=/+-]+$`)
	deniedMethods  = logLine(`(?:\S+: )?Permission denied \((.*)\)`)
	tooManyKeys    = logLine(`Received disconnect .*Too many authentication failures`)
	partialSuccess = logLine(`Authenticated (?:using .* )?with partial success`)
	// offeredKey has the key's file or comment, and where ssh has the key from.
	offeredKey  = logLine(`debug1: (?:Offering public key|Trying private key): (.*?)(?: \S+ (?:SHA256|MD5):\S+(.*))?$`)
	unusableKey = logLine(`(?:no such identity: |Load key ")(.*?)"?: ([^:\n]*)$`)
)

func (h hop) loginFailure(log string) *UnreachableError {
	refused := h.name() + ": login refused: "
	const onlyKeys = "Set PubkeyAuthentication yes in the host's sshd_config, and ask for no other method."
	switch {
	case tooManyKeys.MatchString(log):
		return &UnreachableError{Cause: refused + "the host stopped listening after too many keys", Remedy: "Name the right key in ssh.identityFile."}
	case !deniedMethods.MatchString(log):
		return nil
	case partialSuccess.MatchString(log):
		return &UnreachableError{Cause: refused + "the host also asks for " + found(deniedMethods, log), Remedy: onlyKeys}
	case !strings.Contains(found(deniedMethods, log), "publickey"):
		return &UnreachableError{Cause: refused + "the host does not take keys", Remedy: onlyKeys}
	}

	var offered, locked, facts []string
	for _, key := range offeredKey.FindAllStringSubmatch(log, -1) {
		content, err := os.ReadFile(key[1])
		if err == nil {
			_, err = ssh.ParsePrivateKey(content)
		}
		switch {
		case strings.Contains(key[2], "agent"):
			offered = append(offered, "the agent's "+key[1])
		case errors.As(err, new(*ssh.PassphraseMissingError)):
			locked, facts = append(locked, key[1]), append(facts, key[1]+" has a passphrase and is not in the agent")
		case key[2] != "" || err == nil:
			offered = append(offered, key[1])
		}
	}
	for _, key := range unusableKey.FindAllStringSubmatch(log, -1) {
		problem := key[1] + ": " + strings.ToLower(key[2])
		if key[1] == h.to.IdentityFile && len(locked) == 0 {
			return &UnreachableError{
				Cause:  h.name() + ": cannot use identityFile " + problem,
				Remedy: "Set ssh.identityFile to a private key that this user can read, and that no other user can (chmod 600).",
			}
		}
		offered, facts = slices.DeleteFunc(offered, func(file string) bool { return file == key[1] }), append(facts, problem)
	}
	summary, remedy := "no key to offer", "Set ssh.identityFile, or add a key to the agent with ssh-add."
	if len(offered) > 0 {
		summary = "offered " + strings.Join(slices.Compact(offered), ", ")
		remedy = fmt.Sprintf("Check ssh.user and ssh.identityFile, or add one of these keys to %s's authorized_keys on the host.", h.settings["user"])
	}
	if len(locked) > 0 {
		remedy = "Quorate never asks for a passphrase. With an agent in SSH_AUTH_SOCK, run: ssh-add " + Quote(locked[0])
	}
	if agentSilent.MatchString(log) {
		facts = append(facts, "the agent does not answer")
	}
	return &UnreachableError{Cause: refused + strings.Join(slices.Insert(facts, 0, summary), "; "), Remedy: remedy}
}

var (
	agentSilent = logLine(`debug1: \w+: ssh_(?:get_authentication_socket|fetch_identitylist): .*(?:No such file|refused|communication with agent failed)`)
	timedOut    = logLine(`(?:ssh: connect to host .*: )?(?:Connection|Operation) (?:to .* )?timed out`)
	// hungUp matches all that ssh says when the other end closes the connection, whether that is a host or a proxy.
	hungUp = logLine(`(?:Connection (?:closed|reset) by|\w+_exchange_identification:|banner exchange:|ssh_dispatch_run_fatal: .*(?:Broken pipe|reset by peer)).*\n?`)
)

// connectFailures is tried in order. A cause may have $1 and $2 for the pattern's groups.
var connectFailures = []struct {
	message       *regexp.Regexp
	cause, remedy string
}{
	{
		logLine(`ssh: Could not resolve hostname .*: (?:Name or service not known|Name does not resolve|No address associated|nodename nor servname)`),
		"name not found", "Correct the host's name, or use its address.",
	},
	{logLine(`ssh: Could not resolve hostname .*: (.*)`), "name lookup failed: $1", "Check this host's DNS, or use the host's address."},
	{logLine(`ssh: connect to host .* port \d+: (.*)`), "$1", ""},
	{logLine(`channel \d+: open failed: connect failed: (.*)`), "the jump host cannot connect: $1", ""},
	{
		logLine(`channel \d+: open failed: administratively prohibited`),
		"the jump host does not forward connections", "Allow it with AllowTcpForwarding and PermitOpen in the jump host's sshd_config.",
	},
	{
		logLine(`Unable to negotiate with .*: no matching (.*) found. Their offer: (.{0,300})`),
		"no common algorithm for $1; the host offers $2", "Enable an algorithm that both the host's sshd_config and your OpenSSH configuration allow.",
	},
}

func (h hop) connectFailure(log string) *UnreachableError {
	if timedOut.MatchString(log) {
		return &UnreachableError{Cause: h.name() + " timed out"}
	}
	for _, f := range connectFailures {
		if match := f.message.FindStringSubmatchIndex(log); match != nil {
			cause := string(f.message.ExpandString(nil, f.cause, log, match))
			return &UnreachableError{Cause: h.name() + ": " + strings.ToLower(cause), Remedy: f.remedy}
		}
	}
	rest := lastWords(messages(hungUp.ReplaceAllString(log, "")))
	switch {
	case !hungUp.MatchString(log):
		return &UnreachableError{Cause: h.name() + ": ssh has ended" + rest, Remedy: "See what `ssh -v " + h.to.Host + "` says."}
	case h.settings["proxycommand"] != "":
		return &UnreachableError{Cause: h.name() + ": ProxyCommand ended" + rest}
	}
	return &UnreachableError{Cause: h.name() + ": the host closed the connection before login"}
}
