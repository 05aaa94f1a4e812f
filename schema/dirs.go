package schema

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

// placeOf blames a default on the node that leaves the field out.
func (n *node) placeOf(value string, at *eval.Value) placed[string] {
	return placed[string]{value, cmp.Or(at, n.at)}
}

// folder is one that a member's etcd, or Quorate on its behalf, has to itself.
type folder struct {
	placed[string]
	node *node
	kind string
}

// checkDirs keeps the folders of one machine apart, since each is emptied or set aside whole.
func (d *decoder) checkDirs(hosts []*node) {
	var folders []folder
	for _, n := range hosts {
		data, wal := n.placeOf(n.Etcd.DataDir, n.member.dataDir.at), n.placeOf(n.Etcd.WALDir, n.member.walDir.at)
		if data.value != "" {
			folders = append(folders, folder{data, n, "dataDir"}, folder{placed[string]{data.value + recordsSuffix, data.at}, n, "records"})
		}
		if wal.value != "" {
			folders = append(folders, folder{wal, n, "walDir"})
		}
	}
	byPath := map[string][]folder{}
	for _, f := range folders {
		byPath[f.value] = append(byPath[f.value], f)
	}
	for _, f := range folders {
		if outer, found := enclosing(f, byPath); found && f.kind != "records" {
			relation := "is inside"
			if outer.value == f.value {
				relation = "is also"
			}
			d.fail(f.at, "overlapping-dirs",
				fmt.Sprintf("%s's %s %s %s %s's %s %s (%s)", f.node.Name, f.kind, f.value, relation, outer.node.Name, outer.kind, outer.value, outer.at.Pos),
				"Give each its own folder, side by side, under the node's own `etcd`. They are on one host.")
		}
	}
}

// enclosing finds a folder that f must not be in: one above it, or an equal one declared before it.
func enclosing(f folder, byPath map[string][]folder) (folder, bool) {
	for path := f.value; path != "/"; path = filepath.Dir(path) {
		for _, outer := range byPath[path] {
			if outer == f {
				break
			}
			if !mayHold(outer, f) {
				return outer, true
			}
		}
	}
	return folder{}, false
}

func mayHold(outer, inner folder) bool {
	switch {
	case outer.node == inner.node:
		// etcd keeps member/ in its data dir, and Quorate keeps quarantine/ there.
		first, _, _ := strings.Cut(strings.TrimPrefix(inner.value, outer.value+"/"), "/")
		return outer.kind == "dataDir" && inner.value != outer.value && first != "member" && first != "quarantine"
	case outer.node.isMember() && inner.node.isMember():
		return false
	case !outer.node.isMember() && !inner.node.isMember():
		return true
	}
	// A retired node's folders may be reused, each for what it was.
	if outer.value == inner.value {
		return outer.kind == inner.kind
	}
	return outer.kind == "dataDir" && inner.kind == "walDir" && outer.value == inner.node.Etcd.DataDir
}

// checkRunnerFiles checks that each member of one machine has its own unit, env
// file and manifest, and that they outlast the folders that get emptied.
func (d *decoder) checkRunnerFiles(hosts []*node) {
	owners := map[string]*node{}
	for _, n := range hosts {
		run := n.member.run
		for field, p := range map[string]placed[string]{
			"unit":     n.placeOf(n.Etcd.Unit, run.unit.at),
			"envFile":  n.placeOf(n.Etcd.EnvFile, run.envFile.at),
			"manifest": n.placeOf(n.Etcd.Manifest, run.manifest.at),
		} {
			if p.value == "" {
				continue
			}
			for _, dir := range []string{n.Etcd.DataDir, n.Etcd.WALDir} {
				if dir != "" && within(p.value, dir) {
					d.fail(p.at, "overlapping-dirs", fmt.Sprintf("the %s %s is inside %s, which holds etcd's data and nothing else", field, p.value, dir),
						"Put it outside dataDir and walDir.")
					break
				}
			}
			if !n.isMember() {
				continue
			}
			if other := owners[p.value]; other != nil && other != n {
				d.fail(p.at, "duplicate-file", fmt.Sprintf("%s and %s are on one host and have the same %s, %s", other.Name, n.Name, field, p.value),
					fmt.Sprintf("Give each its own %s, under the node's own `etcd`.", field))
			}
			owners[p.value] = n
		}
	}
}
