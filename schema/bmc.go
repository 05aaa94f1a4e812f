package schema

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	bmcAddressRemedy = `Write an address such as "redfish://10.0.2.3/redfish/v1/Systems/1" or "ipmi://10.0.2.3".`
	ipmiPort         = 623
)

var (
	// redfishSchemes include metal3's, so that the address of a BareMetalHost can be pasted.
	redfishSchemes = []string{
		"redfish", "redfish-virtualmedia", "redfish-uefihttp", "idrac-redfish", "idrac-virtualmedia", "ilo5-redfish", "ilo5-virtualmedia",
	}
	ipmiPrivileges = []string{"ADMINISTRATOR", "OPERATOR"}
)

func (d *decoder) bmc(f field) *BMC {
	if !f.ok() {
		return nil
	}
	var b BMC
	switch address, command := f.get("address"), f.get("command"); {
	case address.ok() && command.ok():
		d.fail(command.at, "conflicting-fields", "a bmc has an address or a command, not both", "Remove either address or command. A fence agent takes the device's address as one of its arguments.")
	case command.ok():
		b = BMC{Protocol: BMCCommand, Command: command.texts()}
		// A bare name is left to be looked up in PATH.
		if strings.Contains(b.Command[0], "/") {
			b.Command[0] = d.abs(b.Command[0])
		}
	case !command.set():
		d.require(f, "address")
		b, _ = parse(d, address, parseBMCAddress)
	}
	if b.Protocol == BMCRedfish || b.Protocol == BMCIPMI {
		d.require(f, "user")
		d.require(f, "passwordFile")
	}
	b.User, b.PasswordFile, b.CAFile = f.get("user").text(), d.path(f.get("passwordFile")), d.publicPath(f.get("caFile"))
	b.Insecure, b.CipherSuite = f.get("insecure").boolean(), f.get("cipherSuite").integer()
	b.RSAKeyExchange = f.get("rsaKeyExchange").boolean()
	if b.Protocol != "" {
		d.checkBMCFields(f, b)
	}
	return &b
}

func (d *decoder) checkBMCFields(f field, b BMC) {
	misplaced := func(name string, is bool, what string) {
		if is {
			d.fail(f.get(name).at, "conflicting-fields", "this field is only for "+what, "Remove the field.")
		}
	}
	secure := strings.HasPrefix(b.URL, "https:")
	misplaced("caFile", b.CAFile != "" && !secure, "Redfish over HTTPS")
	misplaced("insecure", b.Insecure && b.Protocol != BMCRedfish, "Redfish")
	misplaced("rsaKeyExchange", b.RSAKeyExchange && !secure, "Redfish over HTTPS")
	misplaced("cipherSuite", b.CipherSuite != 0 && b.Protocol != BMCIPMI, "IPMI")
	if secure && b.Insecure && b.CAFile != "" {
		d.fail(f.get("insecure").at, "conflicting-fields", "no certificate would be checked, although there is a caFile", "Remove either insecure or caFile.")
	}
}

func parseBMCAddress(text string) (BMC, *flaw) {
	if !strings.Contains(text, "://") {
		return BMC{}, invalid("does not say which protocol the BMC speaks", bmcAddressRemedy)
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Fragment != "" || strings.ContainsFunc(text, unicode.IsSpace):
		return BMC{}, invalid("is not the address of a BMC", bmcAddressRemedy)
	case u.User != nil:
		return BMC{}, invalid("holds a login", "Remove the login from the address, and set user and passwordFile.")
	}
	host, bad := parseAddress(u.Hostname())
	if bad != nil {
		return BMC{}, invalid("has no valid host", bmcAddressRemedy)
	}
	port, err := strconv.Atoi(cmp.Or(u.Port(), "0"))
	if err != nil || port > maxPort || port == 0 && u.Port() != "" {
		return BMC{}, invalid("has no valid port", "Write a port from 1 to 65535, or leave the port out.")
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
			`Write an address such as "ipmi://10.0.2.3:623?privilegelevel=OPERATOR".`)
	}
	return BMC{Protocol: BMCIPMI, Host: host, Port: port, Privilege: level}, nil
}

// checkBMCs refuses two nodes with the same BMC, since the remediation of one node would cut the other's power.
func (d *decoder) checkBMCs(nodes []*node) {
	owners := map[string]*node{}
	for _, n := range nodes {
		if n.BMC == nil || n.BMC.Protocol == "" || !n.present() {
			continue
		}
		key := switchOf(n.BMC)
		if other := owners[key]; other != nil {
			d.fail(n.at.Field("bmc"), "duplicate-bmc", fmt.Sprintf("this is also the bmc of %s (%s), so a remediation of this node would cut that machine's power", other.Name, other.at.Field("bmc").Pos),
				"Give each machine its own bmc. If one BMC serves several machines, name the system in the address, or the plug in the command.")
		}
		owners[key] = n
	}
}

// switchOf returns a key that is equal for two BMCs that are sure to switch the same machine.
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
