package power_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/power"
	"github.com/quorate/quorate/reconciler/internal/power/powertest"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func command(words ...string) schema.BMC {
	return schema.BMC{Protocol: schema.BMCCommand, Command: words}
}

func script(t *testing.T, body string, options ...string) schema.BMC {
	t.Helper()
	return command(append([]string{file(t, "agent", "#!/bin/sh\n"+body+"\n")}, options...)...)
}

func TestRealAgentSwitchesASimulatedBMC(t *testing.T) {
	b := powertest.IPMI(t, &machine{})
	bmc := command(etcdtest.Program(t, "fence_ipmilan"),
		"--ip=127.0.0.1", "--ipport="+strconv.Itoa(b.Schema().Port), "--lanplus", "--cipher=3", "--power-wait=0")
	bmc.User, bmc.PasswordFile = b.Schema().User, b.Schema().PasswordFile
	for _, to := range []world.Power{world.PowerOff, world.PowerOn} {
		must(t, new(power.Client).Switch(t.Context(), bmc, to))
		wantState(t, bmc, to)
	}
	bmc.PasswordFile = file(t, "password", "wrong")
	wantError(t, readError(t, bmc), "fence_ipmilan --ip=127.0.0.1: ", "passwordFile")
	wantActions(t, b, "off", "on")
}

func TestRealAgentMustKnowEveryOption(t *testing.T) {
	state := file(t, "state", "on")
	bmc := command(etcdtest.Program(t, "fence_dummy"), "--status-file="+state)
	misspelt := command(append(bmc.Command, "--plgu=3")...)
	wantError(t, new(power.Client).Switch(t.Context(), misspelt, world.PowerOff), "does not know an option", "plgu=3")
	wantState(t, bmc, world.PowerOn)
	// This agent has no login, and repeats the line that it does not know.
	bmc.PasswordFile = file(t, "password", "hunter2\n")
	wantError(t, readError(t, bmc), "'password=***'")
}

func TestAgentGetsEverythingOnItsInput(t *testing.T) {
	log := file(t, "log", "")
	bmc := script(t, fmt.Sprintf(`{ echo "$# arguments"; cat; } >%q`, log), "--ssl-insecure", "--plug=a=b", "login_timeout=9", "--separator=")
	bmc.User, bmc.PasswordFile = "apc", file(t, "password", "ends in a space \n")
	must(t, new(power.Client).Switch(t.Context(), bmc, world.PowerOff))
	const want = "0 arguments\naction=off\nssl_insecure=1\nplug=a=b\nlogin_timeout=9\nseparator=\nusername=apc\npassword=\"ends in a space \"\n"
	if got, err := os.ReadFile(log); string(got) != want {
		t.Errorf("the agent got %q, %v; want %q", got, err, want)
	}
}

func TestAgentIsNotRunWithWhatItsInputCannotSay(t *testing.T) {
	for argument, words := range map[string]string{
		"-n":            "argument 1 is not a long option",
		"3":             "argument 1 is not a long option",
		"action=reboot": "the command sets action",
		"passwd=secret": "the command sets passwd",
	} {
		wantError(t, readError(t, script(t, "exit 0", argument)), words)
	}
	wantError(t, readError(t, command(filepath.Join(t.TempDir(), "absent"))), "cannot run", "Install the fence agent")
}

func TestAgentThatFailsIsNotOff(t *testing.T) {
	wantState(t, script(t, "exit 2"), world.PowerOff)
	wantState(t, script(t, "echo a warning >&2; echo Status: OFF; exit 2"), world.PowerOff)
	for body, words := range map[string]string{
		"echo usage >&2; exit 2":      "exit status 2: usage",
		"exit 3":                      "not locked",
		"kill -9 $$":                  "the action status ended",
		"yes | head -n 99999; exit 1": "y y ...",
	} {
		wantError(t, readError(t, script(t, body)), words)
	}
	wantError(t, new(power.Client).Switch(t.Context(), script(t, "grep -q action=status || exit 2"), world.PowerOff), "the action off ended with exit status 2")
}

func TestEchoedPasswordIsHidden(t *testing.T) {
	for body, words := range map[string]string{
		"cat >&2":                    "password=***",
		`printf 'is a\033"b c/d.'`:   "is ***",
		`printf '%s' 'is a\"b c/d.'`: "is ***",
		`echo 'is a%22b+c%2Fd.'`:     "is ***",
	} {
		bmc := script(t, body+"; exit 1")
		bmc.PasswordFile = file(t, "password", `a"b c/d`)
		wantError(t, readError(t, bmc), words)
	}
}

func TestSecretsInAnAgentsOptionsAreHidden(t *testing.T) {
	for _, c := range []struct{ option, echo, secret, shown string }{
		{"--snmp-priv-passwd=HUNTER2", "cat", "HUNTER2", "snmp_priv_passwd=***"},
		{"--community=xq", "cat", "xq", "community=***"},
		{"--vendor-phrase=open sesame", "cat", "sesame", "vendor_phrase=***"},
		{"--ssh-options=-o Word=HUNTER2", "echo refused HUNTER2", "HUNTER2", "refused ***"},
		{"api_token=a b/HUNTER2", "echo GET /a%20b%2FHUNTER2", "HUNTER2", "GET /***"},
		{"--ip=https://admin:HUNTER2@pdu.example/v1", "cat", "HUNTER2", "--ip=https://***@pdu.example/v1"},
		{"--ip=pdu.example/v1?key=HUNTER2", "echo bad key HUNTER2", "HUNTER2", "--ip=pdu.example/v1?***"},
		// The password begins with the end of this value.
		{"--token=HUNTER2", "echo HUNTER2-the-rest", "rest", "***"},
	} {
		bmc := script(t, c.echo+" >&2; exit 1", c.option, "--plug=3", "--login-timeout=9")
		bmc.PasswordFile = file(t, "password", "R2-the-rest")
		err := readError(t, bmc)
		wantError(t, err, c.shown, "--plug=3", "exit status 1")
		if said := strings.ReplaceAll(err.Error(), bmc.Command[0], ""); strings.Contains(said, c.secret) {
			t.Errorf("with %s, the error shows the secret: %s", c.option, said)
		}
	}
}

func TestInterruptedAgentLeavesNoProcess(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(pipe, 0o600))
	bmc := script(t, fmt.Sprintf(`trap '' INT TERM; { echo; exec sleep 3600; } >%q & wait`, pipe))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failed := make(chan error, 1)
	go func() { failed <- new(power.Client).Switch(ctx, bmc, world.PowerOff) }()
	child, err := os.Open(pipe)
	must(t, err)
	defer func() { _ = child.Close() }()
	cancel()
	if err := <-failed; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the cancellation", err)
	}
	// The pipe ends only with the agent's child.
	_, err = io.Copy(io.Discard, child)
	must(t, err)
}
