package main

import (
	"fmt"
	"syscall"

	"github.com/quorate/quorate/reconciler/report"
)

const (
	exitOK          = 0
	exitError       = 1
	exitUnavailable = 4
)

func (d *demo) begin() {
	d.heading("A cluster from a git repository")
	d.say("Three members and a worker, all on this machine. A person creates the cluster, and then a watcher keeps it.\n" +
		"Five failures follow, each of which has caused outages with other tools. A watcher's line says \"waiting\" for news, and \"failed\" for a problem.")
	d.do(d.setUp)
	d.edit(d.files())
	d.commit("Declare the lab")
	d.run(exitOK, "apply", "lab", "--yes")
	d.do(d.watch)
	d.awaitHealth(report.Healthy)
}

func (d *demo) lostSubnet() {
	d.heading("1 of 5: a lost subnet")
	d.say("Someone deletes the subnet record of w1. With other tools, the node then cannot start until a controller is restarted.")
	d.do(d.deleteSubnet)
	d.awaitDone("subnet.restore", "w1")
	d.awaitHealth(report.Healthy)
}

func (d *demo) staleDataDir() {
	d.heading("2 of 5: a stale data dir")
	d.say("One commit replaces cp3. The new member joins first, and the old one's data is set aside.")
	d.edit(absent("cp3") + d.member("cp4"))
	d.commit("Replace cp3 with cp4")
	d.awaitDone("datadir.quarantine", "cp3")
	d.awaitHealth(report.Healthy)

	d.say("Later its machine is reused as cp5, with the old data dir back in place. Started on that, etcd would crash for ever.")
	d.do(func() error { return d.putOldDataBack("cp3", "cp5") })
	d.edit(absent("cp4") + d.member("cp5"))
	d.run(exitOK, "plan", "lab")
	d.commit("Replace cp4 with cp5")
	d.awaitDone("datadir.quarantine", "cp4")
	d.awaitHealth(report.Healthy)
}

func (d *demo) probeCascade() {
	d.heading("3 of 5: a probe cascade")
	d.say("cp2 and cp5 freeze. A liveness probe that tests the cluster would now have cp1 restarted too.")
	before := d.pids()
	d.signal(syscall.SIGSTOP, "cp2", "cp5")
	d.awaitHealth(report.Unavailable)
	d.run(exitOK, "probe", "--endpoint", d.peerURL("cp1"))
	d.run(exitError, "probe", "--endpoint", d.peerURL("cp2"), "--timeout", "2s")

	d.say("They thaw, and take a moment to elect a leader.")
	d.signal(syscall.SIGCONT, "cp2", "cp5")
	d.awaitHealth(report.Healthy)
	after := d.pids()
	d.check(after == before, fmt.Sprintf("Nothing was restarted: the members were the processes %v, and are %v.", before, after))
}

func (d *demo) stuckRemediation() {
	d.heading("4 of 5: a stuck remediation")
	d.say("w1 hangs, and is power-cycled through a fence agent. With other tools it comes back, and stays marked for ever.")
	d.do(d.hangWorker)
	d.awaitDone("machine.clear", "w1")
	d.awaitHealth(report.Healthy)
	d.run(exitOK, "status", "lab")
}

func (d *demo) staleStatus() {
	d.heading("5 of 5: a stale status")
	d.say("cp2 and cp5 lose their disks, so the cluster must be recovered. Other tools miss that in their caches, and go on saying that all is well.")
	var revision int64
	d.do(func() (err error) {
		revision, err = d.putKey()
		return err
	})
	d.loseDisks("cp2", "cp5")
	d.awaitHealth(report.Unavailable)
	d.run(exitUnavailable, "status", "lab")

	d.say("The watcher leaves a recovery to a person.")
	d.run(exitOK, "recover", "lab", "--yes")
	d.say("The same watcher has followed, with no restart. So will every client, since its old revision is gone.")
	d.awaitHealth(report.Healthy)
	d.do(func() error { return d.showRelist(revision) })
}

func (d *demo) end() {
	d.heading("What was done to w1, and for which commit")
	d.run(exitOK, "history", "lab", "--node", "w1", "--limit", "10")
}
