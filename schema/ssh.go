package schema

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/quorate/quorate/schema/internal/eval"
)

const defaultSSHPort = 22

var (
	sshAliasPattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._+-]*$`)
	sshHopPattern   = regexp.MustCompile(`^(ssh://)?([^-@:,][^:,]*@)?([A-Za-z0-9_][A-Za-z0-9._+-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?$`)
)

// sshBlock is one `ssh` struct as it was written.
type sshBlock struct {
	at *eval.Value
	// faulty is set if a mistake hides which machine is meant.
	faulty bool

	host, user, identityFile, knownHostsFile, proxyJump placed[string]
	port                                                placed[int]
	sudo                                                placed[bool]
}

func (d *decoder) ssh(v *eval.Value, fields vocabulary) sshBlock {
	if v == nil {
		return sshBlock{}
	}
	before := len(d.errors)
	block := sshBlock{at: v}
	if d.object(v, fields) {
		block.user = read(d, v.Field("user"), parseSSHWord)
		block.port = d.number(v.Field("port"), maxPort)
		block.identityFile = read(d, v.Field("identityFile"), d.parseSSHPath)
		block.knownHostsFile = read(d, v.Field("knownHostsFile"), d.parseSSHPath)
		block.proxyJump = read(d, v.Field("proxyJump"), parseProxyJump)
		block.sudo = d.flag(v.Field("sudo"))
		if slices.Contains(fields.known, "host") {
			block.host = read(d, v.Field("host"), parseSSHHost)
		}
	}
	block.faulty = len(d.errors) > before || v.Broken()
	return block
}

// over lays a node's own block over the shared one.
func (b sshBlock) over(shared sshBlock, address string) *SSH {
	return &SSH{
		Host:           cmp.Or(b.host.value, address),
		User:           b.user.or(shared.user).value,
		Port:           b.port.or(shared.port).value,
		IdentityFile:   b.identityFile.or(shared.identityFile).value,
		KnownHostsFile: b.knownHostsFile.or(shared.knownHostsFile).value,
		ProxyJump:      b.proxyJump.or(shared.proxyJump).value,
		Sudo:           b.sudo.or(shared.sudo).value,
	}
}

// machine tells hosts apart, as far as the files can. Zero is the management host.
type machine struct {
	host string
	port int
}

func machineOf(ssh *SSH) machine {
	if ssh == nil {
		return machine{}
	}
	return machine{sameHost(strings.TrimSuffix(strings.ToLower(ssh.Host), ".")), cmp.Or(ssh.Port, defaultSSHPort)}
}

// parseSSHWord accepts what no program can take for an option or for two arguments.
func parseSSHWord(text string) (string, *flaw) {
	switch {
	case text == "":
		return "", invalid("is empty", "Write a value, or leave the field out.")
	case strings.HasPrefix(text, "-"):
		return "", invalid("begins with -, as an option does", "Write only the value. Other options go in your OpenSSH configuration.")
	case strings.ContainsFunc(text, unicode.IsControl) || strings.ContainsFunc(text, unicode.IsSpace):
		return "", invalid("holds a space or a control character", "Remove it.")
	}
	return text, nil
}

// parseSSHHost keeps a name as it is written, since it may be an alias in the user's OpenSSH configuration.
func parseSSHHost(text string) (string, *flaw) {
	if _, bad := parseSSHWord(text); bad != nil {
		return "", bad
	}
	if _, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return parseAddress(text)
	}
	if !sshAliasPattern.MatchString(text) {
		return "", invalid("is not an IP address, a host name or an OpenSSH alias", "Give only the host. The user and port have fields of their own.")
	}
	return text, nil
}

func parseProxyJump(text string) (string, *flaw) {
	if _, bad := parseSSHWord(text); bad != nil {
		return "", bad
	}
	for hop := range strings.SplitSeq(text, ",") {
		if !sshHopPattern.MatchString(hop) {
			return "", invalid("is not a list of jump hosts", `Write [user@]host[:port], several separated by commas, or "none".`)
		}
	}
	return text, nil
}

// parseSSHPath leaves a leading ~/ in place, for whichever user connects.
func (d *decoder) parseSSHPath(text string) (string, *flaw) {
	rest, inHome := strings.CutPrefix(text, "~/")
	switch {
	case strings.HasPrefix(text, "-"):
		return "", invalid("begins with -, as an option does", `Write only the path, such as "~/.ssh/id_ed25519".`)
	case !inHome:
		return d.parsePath(text)
	}
	path, bad := d.parsePath("/" + rest)
	return "~" + path, bad
}
