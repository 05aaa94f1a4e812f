package power

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// The exit statuses of the fence-agents project.
const (
	agentSuccess     = 0
	agentOff         = 2
	agentLoginDenied = 3
)

var (
	agentOption = regexp.MustCompile(`^(?:--([a-zA-Z][\w-]*)(?:=(.*))?|([a-zA-Z][\w-]*)=(.*))$`)
	// reservedOptions include the older names of the action and the password.
	reservedOptions = []string{"action", "option", "password", "passwd"}
	// namingOptions tell one machine's agent from another's. The rest may hold secrets.
	namingOptions = []string{"ip", "ipaddr", "plug", "port"}
)

// agent drives a fence agent.
//
// It never passes an argument. An agent that gets one ignores its input, where the action
// and the password are, and does its default action, which is to reboot the machine.
type agent struct {
	path string
	// settings are the lines of the agent's input, without the action.
	settings string
}

func newAgent(command []string, login login) (agent, error) {
	a := agent{path: command[0]}
	for i, argument := range command[1:] {
		option, value, ok := parseOption(argument)
		if !ok {
			return agent{}, &failure{
				cause:  fmt.Sprintf("argument %d is not a long option", i+1),
				remedy: `Write each argument as "--name=value" or "--flag". To run the agent through another program, name a script that does so.`,
			}
		}
		if slices.Contains(reservedOptions, option) {
			return agent{}, &failure{cause: "the command sets " + option, remedy: "Remove that option. Quorate itself sends the action, and the password from passwordFile."}
		}
		a.settings += setting(option, value)
	}
	if login.user != "" {
		a.settings += setting("username", login.user)
	}
	if login.password != "" {
		a.settings += setting("password", login.password)
	}
	return a, nil
}

// parseOption turns a command-line argument into the option and value that an agent reads from its input.
func parseOption(argument string) (option, value string, ok bool) {
	m := agentOption.FindStringSubmatch(argument)
	if m == nil {
		return "", "", false
	}
	option, value = strings.ReplaceAll(m[1]+m[3], "-", "_"), m[2]+m[4]
	if !strings.Contains(argument, "=") {
		value = "1"
	}
	return option, value, true
}

// setting returns one line of the agent's input. The agent trims the line and then
// drops one pair of quotes, so the value may need quotes to survive.
func setting(option, value string) string {
	if value != strings.TrimSpace(value) || strings.HasPrefix(value, `"`) && strings.HasSuffix(value, `"`) {
		value = `"` + value + `"`
	}
	return option + "=" + value + "\n"
}

func agentName(command []string) string {
	words := []string{"fence agent", command[0]}
	for _, argument := range command[1:] {
		if option, value, _ := parseOption(argument); slices.Contains(namingOptions, option) {
			words = append(words, strings.TrimSuffix(argument, value)+secrets(embeddedSecrets(value)).hide(value))
		}
	}
	return strings.Join(words, " ")
}

func (a agent) read(ctx context.Context) (world.Power, error) {
	out, err := a.run(ctx, "status")
	switch {
	case err != nil:
		return "", err
	case strings.Contains(out.stderr, "Ignoring unknown option"):
		// The agent ignores an option that is misspelt, and may then have looked at another machine.
		return "", &failure{cause: "the fence agent does not know an option", said: out.stderr, remedy: "Correct the command, or remove a user or passwordFile that the agent has no use for."}
	case out.status == agentSuccess:
		return world.PowerOn, nil
	case out.status == agentOff && (strings.TrimSpace(out.stderr) == "" || strings.Contains(out.stdout, "Status: OFF")):
		// The status 2 means off. A shell or a usage error exits with 2 as well, but also prints a complaint.
		return world.PowerOff, nil
	}
	return "", agentFailure("status", out)
}

func (a agent) request(ctx context.Context, to world.Power) error {
	out, err := a.run(ctx, string(to))
	if err == nil && out.status != agentSuccess {
		return agentFailure(string(to), out)
	}
	return err
}

func (a agent) run(ctx context.Context, action string) (outcome, error) {
	return program{
		path: a.path,
		// The action comes first. An agent that got only a part of its input, without the action, would reboot the machine.
		input:         setting("action", action) + a.settings,
		installRemedy: "Install the fence agent on the management host, and give its full path unless it is in PATH. Debian's fence-agents are in /usr/sbin.",
	}.run(ctx)
}

func agentFailure(action string, out outcome) *failure {
	f := &failure{
		cause:  fmt.Sprintf("the action %s ended with exit status %d", action, out.status),
		said:   cmp.Or(strings.TrimSpace(out.stderr), out.stdout),
		remedy: "Check the command's options, the user and the passwordFile, and that the management host can reach the device.",
	}
	if out.status == agentLoginDenied {
		f.remedy = loginRemedy
	}
	return f
}
