package simulation

import (
	"testing"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// These histories are too rare for a default number of random ones to be sure to meet them.
func TestRareHistories(t *testing.T) {
	apply, firstFounderOnly := event{"apply", 0, 0}, event{"crash", 0, 2}
	for name, tc := range map[string]struct {
		nodes   []node
		history []event
		steps   []string
		blocked []world.Code
	}{
		"a member is not restarted at an address that another has yet to leave": {
			nodes: numbered(3), history: []event{apply, {"move", 2, 6}, {"move", 0, 3}},
			steps: []string{"member.update n3", "etcd.restart n3", "member.update n1", "etcd.restart n1"},
		},
		"a cold start does not put two members at one address": {
			nodes: numbered(2), history: []event{apply, {"retire", 0, 0}, {"move", 1, 1}, {"kill all", 0, 0}},
			steps: []string{"etcd.start n1", "etcd.start n2", "member.remove n1", "datadir.quarantine n1", "member.update n2", "etcd.restart n2"},
		},
		"a learner that has moved is restarted before it gets a vote": {
			nodes: numbered(1), history: []event{apply, {"add", 0, 0}, {"crash", 0, 2}, {"move", 1, 2}},
			steps: []string{"member.update n2", "etcd.restart n2", "member.promote n2"},
		},
		"the forecast of a cold start goes on when no version is known yet": {
			nodes: numbered(2), history: []event{firstFounderOnly, {"kill all", 0, 0}, {"retire", 0, 0}, {"crash", 0, 1}, {"add", 0, 0}},
			steps: []string{"etcd.start n1", "member.add n3", "etcd.start n3", "member.promote n3", "member.remove n1", "datadir.quarantine n1"},
		},
		"a founder stays with its node while that waits for another's data dir": {
			nodes: numbered(5), history: []event{firstFounderOnly, {"rename", 4, 6}, {"replace", 3, 4}},
			steps: []string{
				"etcd.start n2", "etcd.start n3", "member.remove n4", "member.remove n5",
				"member.add n5", "etcd.start n5", "member.promote n5", "member.add n6", "etcd.start n6", "member.promote n6",
			},
		},
		"a founder that was wiped before it announced itself is not restarted": {
			nodes: numbered(3), history: []event{firstFounderOnly, {"delete", 0, 0}, {"add", 0, 1}, {"freeze", 0, 0}, {"wipe running", 0, 0}},
			steps: []string{"etcd.start n2", "etcd.start n3", "member.update n1"}, blocked: []world.Code{world.MemberNotServing},
		},
		"a join does not settle an ambiguous match": {
			nodes: numbered(2), history: []event{apply, {"delete", 1, 0}, {"add", 0, 4}, {"add", 3, 2}},
			blocked: []world.Code{world.MemberAmbiguous},
		},
		"a node that takes only a deleted node's address does not take its member": {
			nodes: numbered(3), history: []event{apply, {"delete", 2, 0}, {"move", 0, 3}, {"wipe", 0, 0}},
			steps: []string{"member.remove n1", "etcd.clear n1"}, blocked: []world.Code{world.AddressTaken, world.MemberHeld},
		},
		"a held member is not retired by a node that names its data dir": {
			nodes: numbered(5), history: []event{apply, {"wipe", 0, 0}, {"retire", 0, 0}, {"delete", 1, 0}, {"change dir", 0, 2}},
			steps: []string{"etcd.clear n1", "member.remove n1"}, blocked: []world.Code{world.MemberHeld},
		},
		"the forecast goes on once a retired member has left the data dir of a wiped one": {
			nodes: numbered(5), history: []event{apply, {"wipe", 0, 0}, {"kill", 2, 0}, {"retire", 2, 0}, {"change dir", 0, 3}},
			steps: []string{"etcd.clear n1", "member.remove n3", "member.remove n1", "datadir.quarantine n1", "member.add n1", "etcd.start n1", "member.promote n1"},
		},
		"a wiped founder does not return under its ID in another data dir": {
			nodes: numbered(3), history: []event{firstFounderOnly, {"wipe", 0, 0}, {"change dir", 0, 4}},
			steps: []string{"etcd.start n2", "etcd.start n3", "member.remove n1", "etcd.clear n1", "member.add n1", "etcd.start n1", "member.promote n1"},
		},
		"a bootstrap is not void once a founder has run": {
			nodes: numbered(2), history: []event{firstFounderOnly, {"wipe", 0, 0}, {"change dir", 0, 4}, {"add", 0, 3}},
			blocked: []world.Code{world.BootstrapChanged},
		},
		"a founder that runs is not started a second time in another data dir": {
			nodes: numbered(4), history: []event{{"crash", 0, 3}, {"lose memory", 0, 0}, {"change dir", 0, 5}},
			steps: []string{"etcd.start n3", "etcd.start n4"}, blocked: []world.Code{world.DataDirMismatch},
		},
		"a cleanup does not stop a voter whose wiped data dir is declared for another": {
			nodes:   numbered(3),
			history: []event{apply, {"wipe", 0, 0}, {"wipe running", 2, 0}, {"delete", 2, 0}, {"change dir", 0, 3}, {"crash", 0, 0}, {"change dir", 0, 1}},
			steps:   []string{"member.remove n1", "etcd.clear n1", "member.add n1", "etcd.start n1", "member.promote n1"},
			blocked: []world.Code{world.MemberHeld},
		},
		"the forecast has both removals when a retired node fits two members": {
			nodes:   numbered(2),
			history: []event{apply, {"add", 0, 0}, {"delete", 0, 0}, apply, {"rename", 1, 1}, apply, {"retire", 1, 0}},
			steps:   []string{"member.remove n1", "datadir.quarantine n1", "member.remove n1", "datadir.quarantine n1"},
		},
		"a quarantine does not erase the only sign that a founder ran": {
			nodes:   numbered(2),
			history: []event{firstFounderOnly, {"foreign data", 0, 0}, {"change dir", 0, 4}, {"add", 0, 1}, {"release", 2, 0}},
			blocked: []world.Code{world.BootstrapChanged},
		},
		"two nodes that declare each other's data dirs are both ambiguous": {
			nodes: numbered(3), history: []event{apply, {"change dir", 1, 4}, {"change dir", 2, 2}, {"change dir", 1, 3}},
			blocked: []world.Code{world.MemberAmbiguous, world.MemberAmbiguous},
		},
		"a wiped member in maintenance is held for that": {
			nodes: numbered(2), history: []event{apply, {"wipe running", 1, 0}, {"maintenance", 1, 0}},
			blocked: []world.Code{world.NodeMaintenance, world.NodeMaintenance},
		},
		"a restart whose reply is lost is awaited, and set back if it hangs": {
			nodes: numbered(2), history: []event{apply, {"tune", 0, hangs}, {"lose reply", 0, 0}},
			steps: []string{"etcd.restart n2", "etcd.restart n2"}, blocked: []world.Code{world.StepFailed},
		},
		"no founder is started two versions ahead of one that runs": {
			nodes: numbered(3), history: []event{firstFounderOnly, {"upgrade", 0, 2}},
			blocked: []world.Code{world.BinaryUnusable, world.BinaryUnusable, world.QuorumLost},
		},
		"two members are not both given addresses at which they do not listen": {
			nodes: numbered(2), history: []event{apply, {"move", 0, 3}, {"move", 1, 6}, {"kill", 1, 0}},
			steps: []string{"etcd.start n2", "member.update n2", "member.update n1", "etcd.restart n1"},
		},
		"a learner is not taken for the wiped member that runs in its data dir": {
			nodes:   numbered(4),
			history: []event{apply, {"wipe running", 1, 0}, {"damage", 2, 0}, {"crash", 0, 3}, {"change dir", 1, 6}, {"change dir", 2, 2}},
			blocked: []world.Code{world.DataDirChanged, world.DataDirMismatch},
		},
		"a member is still known by its old data dir once another cluster's data is there": {
			nodes: numbered(3), history: []event{apply, {"retire", 1, 1}, {"rename", 1, 6}, {"retire", 5, 0}, {"add", 3, 3}, {"foreign data", 4, 0}},
			blocked: []world.Code{world.QuorumAtRisk, world.DataDirMismatch},
		},
		"a watcher does not set back a member that serves where nobody looks": {
			nodes:   numbered(1),
			history: []event{{"network", 0, 0}, apply, {"move", 1, 2}, {"kill all", 3, 2}, {"watch", 0, 0}, {"lose memory", 3, 2}, {"move", 1, 6}, {"watch", 0, 0}},
			blocked: []world.Code{world.QuorumLost},
		},
		"a cleanup without a quorum does not erase the only lasting sign that a founder ran": {
			nodes: numbered(5),
			history: []event{
				{"default dirs", 0, 0}, firstFounderOnly, {"change dir", 0, 5}, {"crash", 0, 2},
				{"wipe", 3, 4}, {"change dir", 2, 4}, {"unmount", 2, 6}, {"crash", 0, 2}, {"damage", 3, 6},
			},
			blocked: []world.Code{world.QuorumLost, world.DataDirChanged},
		},
		"a founder is not started anew while a member that has heard it announce itself answers": {
			nodes: numbered(5),
			history: []event{
				{"default dirs", 0, 0}, firstFounderOnly, {"freeze", 0, 3}, {"delete", 3, 2}, {"rename", 3, 6}, apply,
				{"damage", 4, 3}, {"lose memory", 0, 3}, {"kill", 2, 2}, {"kill", 1, 1}, {"crash", 0, 1}, {"mend", 0, 0},
			},
			steps:   []string{"etcd.start n3", "member.remove n6", "datadir.quarantine n6", "member.add n6", "etcd.start n6", "member.promote n6"},
			blocked: []world.Code{world.MemberHeld},
		},
		"a founder is not started anew while only the members that are down have heard of it": {
			nodes: numbered(5),
			history: []event{
				{"default dirs", 0, 0}, firstFounderOnly, {"freeze", 0, 3}, {"delete", 3, 2}, {"rename", 3, 6}, apply,
				{"damage", 4, 3}, {"lose memory", 0, 3}, {"kill", 2, 2}, {"kill", 1, 1}, {"mend", 0, 0},
			},
			steps:   []string{"etcd.start n2", "etcd.start n3", "member.remove n6", "datadir.quarantine n6", "member.add n6", "etcd.start n6", "member.promote n6"},
			blocked: []world.Code{world.MemberHeld},
		},
		"a founder is not started anew after another cluster has replaced its configuration": {
			nodes: numbered(5), history: []event{{"crash", 0, 4}, {"impostor", 2, 4}, {"wipe", 2, 1}, {"kill all", 2, 4}},
			steps: []string{"etcd.start n1", "etcd.start n2", "etcd.start n4", "etcd.start n5", "member.remove n3", "member.add n3", "etcd.start n3", "member.promote n3"},
		},
		"no founder is started two versions ahead of one whose host is away": {
			nodes: numbered(4), history: []event{firstFounderOnly, {"away", 4, 2}, {"upgrade", 4, 2}, {"crash", 0, 3}, {"tune", 5, hangs}, {"upgrade", 3, 3}},
			steps: []string{"etcd.start n2", "etcd.start n3", "etcd.start n4"}, blocked: []world.Code{world.QuorumLost, world.HostUnreachable},
		},
		"no member is rolled back to two versions ahead of another": {
			nodes: numbered(4),
			history: []event{
				firstFounderOnly, {"freeze", 0, 0}, {"away", 0, 0}, {"upgrade", 0, 2}, {"crash", 0, 3}, {"mend", 0, 0}, {"away", 0, 0}, {"tune", 0, hangs}, {"upgrade", 0, 0},
			},
			steps: []string{"etcd.restart n3"}, blocked: []world.Code{world.StepFailed, world.HostUnreachable, world.MemberNotServing},
		},
		"a restored subnet stays with its node although the run died before it saw the record": {
			nodes: numbered(2),
			history: []event{
				{"default dirs", 0, 0}, {"network", 0, 1}, apply, {"lose records", 5, 4}, {"crash", 0, 3},
				{"rename", 0, 6}, {"add", 1, 3}, {"crash", 0, 3}, {"lose record", 4, 4},
			},
			steps: []string{"subnet.restore n6"}, blocked: []world.Code{world.AddressTaken, world.DataDirChanged},
		},
		"a member keeps its record while another is only declared in its data dir": {
			nodes:   numbered(5),
			history: []event{firstFounderOnly, {"delete", 0, 2}, {"rename", 2, 1}, {"crash", 0, 3}, {"foreign data", 0, 1}, {"retire", 5, 6}, {"add", 5, 3}},
			steps:   []string{"member.remove n1"}, blocked: []world.Code{world.AddressTaken, world.ReplacementPending, world.DataDirMismatch},
		},
		"neither a move nor a prune settles an ambiguous match": {
			nodes: numbered(5), history: []event{apply, {"delete", 2, 3}, {"delete", 2, 5}, {"add", 0, 4}, {"change dir", 2, 3}, {"prune", 0, 1}},
			blocked: []world.Code{world.MemberAmbiguous, world.MemberAmbiguous, world.MemberAmbiguous},
		},
		"founders start in the order printed although one waits for a cleanup": {
			nodes: numbered(3), history: []event{firstFounderOnly, {"foreign data", 1, 0}, {"release", 1, 0}},
			steps: []string{"datadir.quarantine n2", "etcd.start n2", "etcd.start n3"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSim(t, tc.nodes...).live(tc.history...)
			expect(t, r.done, r.last.Blocked, tc.steps, tc.blocked...)
		})
	}
}
