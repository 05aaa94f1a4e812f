package shell

import (
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/testing/testhosts"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestHostsWithRealSudoAndAPowerCut(t *testing.T) {
	t.Parallel()
	group := testhosts.Up(t, 1)
	host, p := group.Hosts[0], newPool(t)
	target := world.SSH{Host: host.Address, User: group.User, IdentityFile: group.IdentityFile, KnownHostsFile: group.KnownHostsFile, Sudo: true}
	prints(t, p, target, `id -u; umask; echo "$LC_ALL"`, "0\n0077\nC\n")

	sudoers := func(text string) { host.Run("echo " + Quote(text) + " >/etc/sudoers") }
	rule := group.User + " ALL=(root) NOPASSWD: /bin/sh\n"
	sudoers(group.User + " ALL=(ALL) ALL")
	fails(t, p, target, "sudo needs a password")
	sudoers("Defaults requiretty\n" + rule)
	fails(t, p, target, "requiretty")
	sudoers("Defaults requiretty,use_pty\nDefaults:" + group.User + " !requiretty\n" + rule)
	prints(t, p, target, "id -u; "+Print(allBytes()), "0\n"+string(allBytes()))

	t.Log("a host that accepts no connection is given up on long before ssh would, and the login goes on")
	patient := newPool(t)
	configure(t, patient, "ConnectTimeout 600")
	host.CutFromManagement()
	if failure := patient.Connect(t.Context(), target); failure == nil || !strings.HasSuffix(failure.Cause, ":22 timed out") {
		t.Errorf("got %v", failure)
	}
	host.Heal()
	works(t, patient, target)

	host.Off()
	fails(t, p, target, host.Address+":22")
	host.On()
	recovers(t, p, target)
}
