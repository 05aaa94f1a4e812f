package schema

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/quorate/quorate/schema/internal/eval"
)

const (
	bmcAddressRemedy = `Write one such as "redfish://10.0.2.3/redfish/v1/Systems/1" or "ipmi://10.0.2.3".`
	ipmiPort         = 623
	maxCipherSuite   = 17
)

var (
	// redfishSchemes include metal3's, so that the address of a BareMetalHost can be pasted.
	redfishSchemes = []string{
		"redfish", "redfish-virtualmedia", "redfish-uefihttp", "idrac-redfish", "idrac-virtualmedia", "ilo5-redfish", "ilo5-virtualmedia",
	}
	ipmiPrivileges = []string{"ADMINISTRATOR", "OPERATOR"}
)

func (d *decoder) bmc(v *eval.Value) *BMC {
	if !d.object(v, bmcFields) {
		return nil
	}
	var b BMC
	switch address, command := v.Field("address"), v.Field("command"); {
	case address != nil && command != nil:
		d.fail(command, "conflicting-fields", "a bmc has an address or a command, not both", "Remove one. A fence agent takes its address as one of its arguments.")
	case command != nil:
		b = BMC{Protocol: BMCCommand, Command: d.fenceCommand(command)}
	case !misspelt(v, "command"):
		b, _ = parse(d, d.require(v, "address", `"redfish://10.0.2.3"`), parseBMCAddress)
	}
	if b.Protocol == BMCRedfish || b.Protocol == BMCIPMI {
		d.require(v, "user", `"admin"`)
		if v.Field("password") == nil {
			d.require(v, "passwordFile", `"/etc/quorate/bmc"`)
		}
	}
	b.User, _ = parse(d, v.Field("user"), parseLine)
	b.PasswordFile, _ = parse(d, v.Field("passwordFile"), d.parsePath)
	b.CAFile, _ = parse(d, v.Field("caFile"), d.parsePath)
	b.Insecure = d.boolean(v.Field("insecure"))
	b.CipherSuite, _ = d.integer(v.Field("cipherSuite"), 1, maxCipherSuite)
	if b.Protocol != "" {
		d.checkBMCFields(v, b)
	}
	return &b
}

func (d *decoder) checkBMCFields(v *eval.Value, b BMC) {
	misplaced := func(name string, is bool, what string) {
		if is {
			d.fail(v.Field(name), "conflicting-fields", "this is only for "+what, "Remove it.")
		}
	}
	secure := strings.HasPrefix(b.URL, "https:")
	misplaced("caFile", b.CAFile != "" && !secure, "Redfish over HTTPS")
	misplaced("insecure", b.Insecure && b.Protocol != BMCRedfish, "Redfish")
	misplaced("cipherSuite", b.CipherSuite != 0 && b.Protocol != BMCIPMI, "IPMI")
	if secure && b.Insecure && b.CAFile != "" {
		d.fail(v.Field("insecure"), "conflicting-fields", "no certificate would be checked, although there is a caFile", "Remove one of the two.")
	}
}

func (d *decoder) fenceCommand(v *eval.Value) []string {
	items, ok := d.list(v)
	if ok && len(items) == 0 {
		d.fail(v, "invalid-value", "the list is empty", `Name the program and its arguments, as in ["fence_apc", "--ip=10.0.2.9", "--plug=3"].`)
	}
	command := make([]string, len(items))
	for i, item := range items {
		if i == 0 {
			command[i], _ = parse(d, item, d.parseProgram)
		} else {
			command[i], _ = parse(d, item, parseAgentArgument)
		}
	}
	return command
}

// parseProgram leaves a bare name to be looked up in PATH.
func (d *decoder) parseProgram(text string) (string, *flaw) {
	path, bad := d.parsePath(text)
	switch {
	case bad != nil || strings.Contains(text, "/") && !strings.Contains(text, " -"):
		return path, bad
	case strings.ContainsFunc(text, unicode.IsSpace):
		return "", invalid("is more than a program, and no shell will split it", "Make each argument an element of the list.")
	}
	return text, nil
}

func parseAgentArgument(text string) (string, *flaw) {
	switch option, _, _ := strings.Cut(strings.TrimPrefix(text, "--"), "="); {
	case option == "-p" || option == "password" || option == "passwd":
		return "", invalid("would show a password to every user of the management host", "Remove it, and name a passwordFile: the agent gets that on its input.")
	case option == "-o" || option == "action" || option == "option":
		return "", invalid("would override the action that Quorate asks for", "Remove it.")
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", invalid("holds a control character", "Remove it.")
	case !agentOptionPattern.MatchString(text):
		return "", invalid("is not a long option, and only those can be given on an agent's input",
			`Write it as "--name=value" or "--flag". To run the agent through another program, name a script that does so.`)
	}
	return text, nil
}

var agentOptionPattern = regexp.MustCompile(`^(--[a-zA-Z][\w-]*(=|$)|[a-zA-Z][\w-]*=)`)

func parseBMCAddress(text string) (BMC, *flaw) {
	if !strings.Contains(text, "://") {
		return BMC{}, invalid("does not say which protocol the BMC speaks", bmcAddressRemedy)
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Fragment != "" || strings.ContainsFunc(text, unicode.IsSpace):
		return BMC{}, invalid("is not the address of a BMC", bmcAddressRemedy)
	case u.User != nil:
		return BMC{}, invalid("holds a login", "Remove it, and set user and passwordFile.")
	}
	host, bad := parseAddress(u.Hostname())
	if bad != nil {
		return BMC{}, invalid("has no valid host", bmcAddressRemedy)
	}
	port, err := strconv.Atoi(cmp.Or(u.Port(), "0"))
	if err != nil || port > math.MaxUint16 || port == 0 && u.Port() != "" {
		return BMC{}, invalid("has no valid port", "Write one from 1 to 65535, or none.")
	}
	switch scheme, transport, _ := strings.Cut(u.Scheme, "+"); {
	case u.Scheme == "ipmi":
		return ipmiAt(host, cmp.Or(port, ipmiPort), u)
	case !slices.Contains(redfishSchemes, scheme) || !slices.Contains([]string{"", "http", "https"}, transport):
		return BMC{}, invalid("begins with neither redfish://, redfish+http:// nor ipmi://", bmcAddressRemedy+" For anything else, name a fence agent in `command`.")
	case u.RawQuery != "":
		return BMC{}, invalid("has a query", "Remove the ? and what follows it.")
	default:
		authority := strings.TrimSuffix(net.JoinHostPort(host, strconv.Itoa(port)), ":0")
		return BMC{Protocol: BMCRedfish, URL: cmp.Or(transport, "https") + "://" + authority + strings.TrimRight(u.EscapedPath(), "/")}, nil
	}
}

func ipmiAt(host string, port int, u *url.URL) (BMC, *flaw) {
	level, named := strings.CutPrefix(strings.ToUpper(u.RawQuery), "PRIVILEGELEVEL=")
	if strings.Trim(u.Path, "/") != "" || u.RawQuery != "" && (!named || !slices.Contains(ipmiPrivileges, level)) {
		return BMC{}, invalid("has more than a host, a port and a privilege level that may switch the power",
			`Write one such as "ipmi://10.0.2.3:623?privilegelevel=OPERATOR".`)
	}
	return BMC{Protocol: BMCIPMI, Host: host, Port: port, Privilege: level}, nil
}

// checkBMCs refuses a BMC that was pasted twice: one node's failure would cut the other's power.
func (d *decoder) checkBMCs(nodes []*node) {
	owners := map[string]*node{}
	for _, n := range nodes {
		if n.BMC == nil || n.BMC.Protocol == "" || !n.present() {
			continue
		}
		key := switchOf(n.BMC)
		if other := owners[key]; other != nil {
			d.fail(n.at.Field("bmc"), "duplicate-bmc", fmt.Sprintf("this is also the bmc of %s (%s), whose power it would cut", other.Name, other.at.Field("bmc").Pos),
				"Give each machine its own. Where one BMC serves several, name the system in the address, or the plug in the command.")
		}
		owners[key] = n
	}
}

// switchOf is the same for two BMCs that are sure to switch the same machine.
func switchOf(b *BMC) string {
	if u, err := url.Parse(b.URL); err == nil && b.Protocol == BMCRedfish {
		port := u.Port()
		if u.Scheme+port == "https443" || u.Scheme+port == "http80" {
			port = ""
		}
		return fmt.Sprintf("%q", []string{u.Hostname(), port, strings.TrimPrefix(u.Path, "/redfish/v1")})
	}
	return fmt.Sprintf("%s %d %q", b.Host, b.Port, b.Command)
}
