package power

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const ipmiProgram = "ipmitool"

const (
	maxIPMIPassword = 20
	// noSession is in ipmitool's complaint whenever it failed before it could send the command.
	noSession = "Unable to establish"
)

// cipherSuites are tried in this order. Both sign and encrypt; a weaker one has to be named in the files.
// ipmitool can search too, but takes 10 s at each call where a BMC does not list its suites.
var cipherSuites = []int{17, 3}

// ipmi drives ipmitool.
type ipmi struct {
	bmc          schema.BMC
	login        login
	provenSuites *sync.Map
}

func (i ipmi) read(ctx context.Context) (world.Power, error) {
	answer, err := i.chassisPower(ctx, "status")
	if err != nil {
		return "", err
	}
	switch strings.TrimSpace(answer) {
	case "Chassis Power is on":
		return world.PowerOn, nil
	case "Chassis Power is off":
		return world.PowerOff, nil
	}
	return "", &failure{cause: "ipmitool did not report a power state", said: answer, remedy: "Run `ipmitool chassis power status` by hand."}
}

func (i ipmi) request(ctx context.Context, to world.Power) error {
	_, err := i.chassisPower(ctx, string(to))
	if err != nil {
		// Some BMCs refuse to enter the state that the machine has just reached.
		if state, _ := i.read(ctx); state == to {
			return nil
		}
	}
	return err
}

func (i ipmi) chassisPower(ctx context.Context, verb string) (string, error) {
	if len(i.login.password) > maxIPMIPassword {
		return "", &failure{cause: "the password is longer than the 20 bytes that IPMI allows", remedy: loginRemedy}
	}
	var last *failure
	for _, suite := range i.suites() {
		out, err := i.ipmitool(suite, verb).run(ctx)
		if err != nil {
			return "", err
		}
		if out.status == 0 {
			i.provenSuites.Store(name(i.bmc), suite)
			return out.stdout, nil
		}
		var suiteSuspected bool
		if last, suiteSuspected = diagnoseIPMI(out.stderr); !suiteSuspected {
			break
		}
	}
	return "", last
}

// suites lists the suite that last worked first. The others still follow, since new firmware may drop that suite.
func (i ipmi) suites() []int {
	if i.bmc.CipherSuite != 0 {
		return []int{i.bmc.CipherSuite}
	}
	suites := slices.Clone(cipherSuites)
	proven, _ := i.provenSuites.Load(name(i.bmc))
	if at := slices.IndexFunc(suites, func(suite int) bool { return proven == suite }); at > 0 {
		suites[0], suites[at] = suites[at], suites[0]
	}
	return suites
}

func (i ipmi) ipmitool(suite int, verb string) program {
	// Without -v, a wrong password and a silent BMC get the same complaint. Only -vv would print keys.
	args := []string{"-I", "lanplus", "-v", "-H", i.bmc.Host, "-p", strconv.Itoa(i.bmc.Port), "-U", i.login.user, "-E", "-C", strconv.Itoa(suite)}
	if i.bmc.Privilege != "" {
		args = append(args, "-L", i.bmc.Privilege)
	}
	return program{
		path: ipmiProgram,
		args: append(args, "chassis", "power", verb),
		// -E reads the password from either variable. Both are set, so that neither is inherited from Quorate's environment.
		env:           []string{"IPMITOOL_PASSWORD=" + i.login.password, "IPMI_PASSWORD=" + i.login.password},
		installRemedy: "Install ipmitool on the management host.",
	}
}

// diagnoseIPMI explains ipmitool's complaint, and says whether another cipher suite is worth a try.
// After a refused login it is not, since more tries would only lock the account sooner.
func diagnoseIPMI(stderr string) (f *failure, suiteSuspected bool) {
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(strings.ToLower(stderr), strings.ToLower(w)) })
	}
	const privilegeRemedy = "Let the user switch the power. For an operator, end the address with ?privilegelevel=OPERATOR."
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	verdict := lines[len(lines)-1]
	switch {
	case has("RAKP 2 HMAC is invalid", "unauthorized name"):
		return &failure{cause: "the user or the password was refused", remedy: loginRemedy}, false
	case has("Get Auth Capabilities error"):
		return &failure{cause: "no answer", remedy: "Check the address, that IPMI over LAN is enabled, and that UDP reaches the port."}, false
	case has("unauthorized role", "Set Session Privilege Level") || strings.Contains(verdict, "Insufficient privilege"):
		return &failure{cause: "the user lacks the privilege", remedy: privilegeRemedy}, false
	case has("insufficient resources"):
		return &failure{cause: "the BMC has no session to spare", remedy: "Wait for its sessions to expire, or reset the BMC."}, false
	case has(noSession):
		lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Loading IANA") })
		return &failure{cause: "cannot open a session", said: strings.Join(lines, " "), remedy: "Check the address, and set cipherSuite to a suite that the BMC accepts."}, true
	}
	return &failure{cause: "ipmitool failed", said: verdict, remedy: "Look at the BMC's event log."}, false
}
