package host_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

func TestHostsLifeOfAMemberWithoutAUnit(t *testing.T) {
	etcdtest.VariantOf(t, "TestHostsBecomeAClusterAndOneThatDiesIsReplaced")
	t.Parallel()
	l := onTestHost(t, schema.RunnerSystemd)
	h := l.host
	const odd = `/srv/a b'c"d$e%f\g`
	h.Run(`rm /lib/systemd/system/etcd.service; userdel etcd; systemctl daemon-reload; mkdir '/opt/a b$c%d'; cp /usr/bin/etcd '/opt/a b$c%d/server'`)
	l.at.DataDir, l.at.WALDir, l.at.EnvFile = odd+"\n/data", odd+"/log/wal", `/etc/a b'c"d$e%f/env`
	l.config.Binary, l.config.Name = "/opt/a b$c%d/server", `m "$1" %H`
	l.at.TLS = world.TLS{Issued: true, Peer: world.CertFiles{CAFile: "/etc/pki/e/ca", CertFile: "/etc/pki/e/crt", KeyFile: "/etc/pki/e/key"}}
	l.expect("a clean host", cleaned)
	if got := l.driver.Binary(t.Context(), l.at, l.config.Binary); !strings.HasPrefix(got.Version, "3.4.") {
		t.Errorf("the binary is %+v", got)
	}

	l.do(put(world.File{Path: "/etc/pki/e/key", Content: []byte("secret"), Secret: true}), l.found())
	l.expect("a managed etcd at once", managed)
	l.etcdctl("put k v")
	l.expect("its setup", func(h world.Host) bool {
		return managed(h) && h.Armed && h.Setup.Flags["name"] == l.config.Name && h.Setup.Flags["initial-cluster-state"] == "new"
	})
	if got := h.Run(`stat -c '%U %a' /etc/pki/e/key; ps -o user= -C server; grep -rl first-token /etc /run/quorate /srv/*/*.quorate 2>/dev/null || true`); got != "etcd 600\netcd" {
		t.Errorf("the key's owner, etcd's user and the files with the token are %q", got)
	}
	if found := l.discover(); found.HostSpec.Unit != l.at.Unit || found.HostSpec.EnvFile != l.at.EnvFile || found.HostSpec.DataDir != l.at.DataDir || found.HostSpec.WALDir != l.at.WALDir {
		t.Errorf("found %+v", found)
	}
	wantError(t, l.try(l.restart()), "stop it first")

	l.reboot()
	l.wantKey()
	l.expect("a restart's setup", func(h world.Host) bool { return managed(h) && h.Setup.Flags["initial-cluster-state"] == "existing" })
	h.Run("systemctl kill -s STOP etcd")
	l.await("the freeze", func(h world.Host) bool { return h.Process.Suspended })
	l.do(stop)
	l.await("the end of the log", func(h world.Host) bool {
		return stopped(h) && h.Disk.LastIndex > 0 && h.Process.LastWords == "" && h.Setup.Flags["data-dir"] == l.at.DataDir
	})

	l.clean()
	h.Run(`printf '[Unit]\nRequires=etcd.service\n[Service]\nExecStart=/bin/sleep 99\n' >/etc/systemd/system/user-of-etcd.service
		systemctl daemon-reload; systemctl start user-of-etcd`)
	l.expect("no key and no etcd", func(h world.Host) bool { return cleaned(h) && h.TLSFiles["/etc/pki/e/key"].Missing })
	l.reboot()
	h.Run("systemctl is-system-running --wait || true")
	kept := l.expect("a clean host", cleaned).Quarantined
	l.do(purge(kept...), l.found())
	if got := l.etcdctl("get k"); got != "" || len(kept) != 2 {
		t.Errorf("the new cluster has %q, and what was set aside is %q", got, kept)
	}
	l.expect("a managed etcd", managed)
}

func TestHostsDebiansUnit(t *testing.T) {
	t.Parallel()
	l := onTestHost(t, schema.RunnerSystemd)
	h := l.host
	const defaults = "# Mine.\nETCD_NAME=m1\nGOMAXPROCS=1\nDAEMON_ARGS=\"--snapshot-count 77\"\n"
	h.WriteFile("/etc/default/etcd", defaults, 0o640)
	h.Run("systemctl enable --now etcd")
	l.etcdctl("put k v")

	l.expect("an etcd that is not the host's", func(h world.Host) bool {
		return strings.Contains(h.Process.Unknown, "/var/lib/etcd/default") && strings.Contains(h.Remedy, "systemctl disable --now etcd.service") && !h.Armed
	})
	wantError(t, l.try(l.found()), "/var/lib/etcd/default")
	l.do(stop, disarm)
	if got := h.Run("systemctl is-active etcd; systemctl is-enabled etcd"); got != "active\nenabled" || h.ReadFile("/etc/default/etcd") != defaults {
		t.Fatalf("another etcd's unit is now %q", got)
	}

	h.Run("systemctl disable --now etcd")
	l.expect("a clean host", cleaned)
	l.at.DataDir = "/var/lib/etcd/default"
	hasSetup := func(h world.Host) bool {
		return h.Armed && h.Setup != nil && h.Setup.Binary == "/usr/bin/etcd" && h.Setup.Flags["snapshot-count"] == "77" && h.Setup.Flags["name"] == "m1"
	}
	l.expect("the unit's setup", hasSetup)
	h.Run("systemctl enable --now etcd")
	l.expect("the process's setup", func(h world.Host) bool { return adopted(h) && hasSetup(h) })
	want := l.at
	want.EnvFile = "/etc/default/etcd"
	if found := l.discover(); found.HostSpec != want {
		t.Errorf("found %+v, want %+v", found.HostSpec, want)
	}

	l.do(stop, l.restart())
	l.wantKey()
	l.expect("Quorate's settings beside the unit's own", func(h world.Host) bool {
		return managed(h) && h.Setup.Flags["snapshot-count"] == "77" && h.Setup.Flags["election-timeout"] == "200" && h.UnitFiles.Edited() && !h.Next.MayFound
	})
	h.Run(`grep -qz ^GOMAXPROCS=1 /proc/$(pidof etcd)/environ
		echo ETCD_MAX_WALS=9 >>/etc/default/etcd; systemctl restart etcd`)
	l.await("a hand's edit to show", adopted)

	l.clean()
	if got := h.Run(`grep -hv '^#' /etc/default/etcd; stat -c %a /etc/default/etcd; systemctl is-enabled etcd || true`); got != "GOMAXPROCS=1\n640\ndisabled" {
		t.Errorf("what is left is %q", got)
	}
	if got := h.Run("cat $(grep -L TIMEOUT /var/lib/etcd/default.quorate/originals/*default*)"); got+"\n" != defaults {
		t.Errorf("the original is %q", got)
	}

	l.at.DataDir = "/var/lib/etcd"
	l.do(l.found())
	l.etcdctl("put k v")
	l.expect("the unit to be taken over", func(h world.Host) bool { return managed(h) && h.UnitFiles == nil })
	h.Run("echo ETCD_MAX_WALS=9 >>/etc/default/etcd")
	l.expect("a file that is not read", func(h world.Host) bool { return h.UnitFiles != nil && h.UnitFiles.Use == world.Unread })
	l.do(stop, l.restart())
	l.expect("no such file", func(h world.Host) bool { return h.UnitFiles == nil })
	h.Run("head -n 1 /etc/default/etcd | grep 'no longer reads.*/etc/etcd/etcd.env'")
}

func TestHostsAConfigurationFileIsEditedUntilASettingDoesNotFit(t *testing.T) {
	t.Parallel()
	l := onTestHost(t, schema.RunnerSystemd)
	h := l.host
	h.Install(etcdtest.Binary(t, "3.5"), "/usr/local/bin/etcd")
	h.WriteFile("/etc/etcd.yaml", "# Mine.\nname: m1\ndata-dir: /var/lib/etcd\n", 0o644)
	h.WriteFile("/etc/systemd/system/etcd.service", "[Service]\nUser=etcd\nExecStart=/usr/local/bin/etcd --config-file /etc/etcd.yaml\n", 0o644)
	h.Run("systemctl daemon-reload")
	l.config.Settings["auto-compaction-retention"], l.config.Settings["log-outputs"] = "1h", "/var/log/etcd/server.log"
	l.do(l.found())
	l.etcdctl("put k v")
	l.expect("an edited file", func(h world.Host) bool {
		return managed(h) && h.UnitFiles.Use == world.EditConfigFile && h.Process.Log == "/var/log/etcd/server.log"
	})

	l.config.Settings["auth-token"] = "nonsense"
	l.do(stop, l.restart())
	l.await("etcd's complaint from its log file", says("invalid auth options"))
	delete(l.config.Settings, "auth-token")
	l.config.Settings["raft-read-timeout"] = "7s"
	l.do(stop, l.restart())
	l.wantKey()
	l.expect("a takeover", func(h world.Host) bool {
		return managed(h) && h.UnitFiles == nil && h.Setup.Flags["raft-read-timeout"] == "7s"
	})
	h.Run("head -n 1 /etc/etcd.yaml | grep 'no longer reads'")
}

func TestHostsHandWrittenUnits(t *testing.T) {
	t.Parallel()
	l := onTestHost(t, schema.RunnerSystemd)
	h := l.host
	h.WriteFile("/etc/etcd.yaml", "name: m1\ndata-dir: /srv/my data\nsnapshot-count: 77\n", 0o644)
	l.at.DataDir = "/srv/my data"
	for name, service := range map[string]string{
		"flags":     "ExecStart=/usr/bin/etcd --name m1 \\\n --data-dir '/srv/my data' --snapshot-count=77",
		"variables": `Environment=ETCD_NAME=m1 "ETCD_DATA_DIR=/srv/my data" N=77` + "\nExecStart=/usr/bin/etcd --snapshot-count=${N}",
		"file":      "ExecStart=/usr/bin/etcd --config-file /etc/etcd.yaml",
		"shell":     `ExecStart=/bin/sh -c "GOMAXPROCS=1 /usr/bin/etcd --name=m1 --data-dir=\"/srv/my data\" --snapshot-count=77"`,
	} {
		t.Log(name)
		l.at.Unit, l.at.EnvFile = name+".service", "/etc/etcd/"+name
		h.WriteFile("/etc/systemd/system/"+l.at.Unit, "[Service]\nRestart=always\n"+service+"\n", 0o644)
		h.Run("systemctl daemon-reload")
		hasSetup := func(h world.Host) bool {
			return h.Setup != nil && h.Setup.Flags["snapshot-count"] == "77" && h.Setup.Flags["data-dir"] == l.at.DataDir
		}
		l.expect("the unit's setup", hasSetup)
		h.Run("systemctl start " + name)
		l.etcdctl("put k v")
		l.expect("the process's setup", func(h world.Host) bool { return adopted(h) && hasSetup(h) })
		l.do(stop, l.restart())
		l.wantKey()
		l.expect("a managed etcd", managed)
		h.Run("test -L /etc/systemd/system/multi-user.target.wants/" + l.at.Unit)
		if name == "flags" {
			file := "/etc/systemd/system/flags.service"
			before := h.ReadFile(file)
			h.Run("sed -i 's/--snapshot-count=77/--snapshot-count=78 --force-new-cluster/' " + file)
			l.expect("an edit that systemd has not loaded", func(h world.Host) bool {
				return slices.Contains(h.Edited, "snapshot-count") && len(h.Next.ForcedByOthers) == 1
			})
			h.WriteFile(file, before, 0o644)
			l.expect("no edit", func(h world.Host) bool { return len(h.Edited)+len(h.Next.ForcedByOthers) == 0 })
		}
		l.clean()
		h.Run("test ! -L /etc/systemd/system/multi-user.target.wants/" + l.at.Unit)
	}
}

func TestHostsAUnitThatFails(t *testing.T) {
	t.Parallel()
	l := onTestHost(t, schema.RunnerSystemd)
	h := l.host
	l.config.Settings["election-timeout"] = "21"
	l.do(l.found())
	l.await("etcd's complaint", says("should be at least as 5 times"))
	l.config.Settings["election-timeout"] = "200"

	// A first start is not repeated, so neither systemd nor a reboot makes a cluster out of nothing.
	h.Run("sed -i s/21/200/ /etc/etcd/etcd.env; systemctl restart etcd")
	l.await("etcd's refusal", says("cannot fetch cluster info"))
	l.do(stop)
	if got := h.Run("systemctl show -p SubState etcd"); got != "SubState=dead" && got != "SubState=failed" {
		t.Errorf("after a stop the unit has %s", got)
	}
	l.do(setAway, l.found())
	l.etcdctl("put k v")
	l.do(stop)

	h.Run("systemctl mask etcd")
	wantError(t, l.try(l.restart()), "systemctl unmask etcd.service")
	h.Run("systemctl unmask etcd; install -m 700 /usr/bin/etcd /usr/local/bin/etcd")
	l.do(l.restart())
	l.await("systemd's complaint", says("Permission denied"))
	l.config.Binary = "/usr/bin/etcd"
	l.do(l.restart())
	l.wantKey()

	l.at.SSH.Sudo = false
	if found := l.driver.Inspect(t.Context(), l.at); !strings.Contains(found.Unreachable, "permission denied") || !strings.Contains(found.Remedy, "ssh.sudo") {
		t.Errorf("without sudo the host is %+v", found)
	}
	_, err := host.Discover(t.Context(), l.shell, l.at.SSH)
	wantError(t, err, "use sudo")
}

func TestHostsAVolumeThatIsNotMounted(t *testing.T) {
	t.Parallel()
	l := onTestHost(t, schema.RunnerSystemd)
	h := l.host
	h.AddDisk("/mnt/my disk")
	h.Run("ln -s '/mnt/my disk' /data")
	l.at.DataDir = "/data"
	l.do(l.found())
	l.etcdctl("put k v")
	l.expect("the volume", func(h world.Host) bool { return managed(h) && h.Disk.Mount == "/mnt/my disk" })
	l.do(stop)

	h.Run("umount '/mnt/my disk'")
	l.expect("a missing volume", func(h world.Host) bool { return h.Disk.State == world.DiskNotMounted && h.Disk.Mount == "/" })
	wantError(t, l.try(l.restart()), "/mnt/my disk, which is not mounted")
	l.reboot()
	l.wantKey()

	// The log and the vendor's files each have to cross from one file system to another.
	h.Run("mkdir /data/vendor; echo x >/data/vendor/file")
	l.at.Cleanup = &world.Cleanup{Paths: []string{"/data/vendor"}}
	l.clean()
	h.Run("test ! -e /data/vendor; test -s /data.quorate/aside/old/data/vendor/file")
	h.Run(`test "$(ls -A /data/)" = lost+found`)
	const kept = "cd '/mnt/my disk.quarantine'; "
	h.Run(kept + "mkdir old/member/in; mount -t tmpfs none old/member/in")
	wantError(t, l.try(purge("/mnt/my disk.quarantine/old")), "unmount that volume")

	h.Run(kept + "mkdir /data/member; mount -t tmpfs none /data/member; cp -a old/member/snap old/member/wal /data/member")
	l.do(setAway)
	h.Run(kept + `cmp old/member/snap/db old-2/member/snap/db; test -z "$(ls -A /data/member)"`)
}

func TestHostsAnAgentThatKeepsStartingEtcd(t *testing.T) {
	t.Parallel()
	l := onTestHost(t, schema.RunnerExternal)
	h := l.host
	h.WriteFile("/opt/agent", "#!/bin/sh\nwhile :; do etcd --data-dir /var/lib/etcd; sleep 0.2; done\n", 0o755)
	h.WriteFile("/etc/systemd/system/agent.service", "[Service]\nExecStart=/opt/agent\n", 0o644)
	h.WriteFile("/etc/systemd/system/slow.service", "[Service]\nExecStart=/usr/bin/etcd --data-dir /var/lib/etcd\nRestart=always\nRestartSec=99\n", 0o644)
	h.Run("systemctl daemon-reload; systemctl start agent")
	l.etcdctl("put k v")
	if found := l.discover(); found.HostSpec != l.at || found.ManagedBy != "agent.service" {
		t.Errorf("found %+v", found)
	}
	wantError(t, l.try(stop), "agent.service, so add that unit to cleanup.stopUnits")
	h.Run("systemctl stop agent; systemctl start slow")
	l.wantKey()
	wantError(t, l.try(stop), "slow.service, so add that unit to cleanup.stopUnits")

	h.Run("systemctl start agent")
	l.wantKey()
	l.at.Cleanup = &world.Cleanup{StopUnits: []string{"agent.service", "slow.service", "no-such.service"}}
	l.clean()
	wantError(t, l.try(l.found()), "never starts the member")
}
