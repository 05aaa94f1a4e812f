package schema

import (
	"fmt"
	"path/filepath"
	"strings"
)

// folder is a data dir, a WAL dir, or the folder of Quorate's records or of its quarantine. Each belongs to one member alone.
type folder struct {
	placed[string]
	node *node
	kind string
}

// checkDirs keeps the folders of one machine apart, since each is emptied or set aside whole.
func (d *decoder) checkDirs(hosts []*node) {
	var folders []folder
	for _, n := range hosts {
		data, wal := placed[string]{n.Etcd.DataDir, n.placeOf("dataDir")}, placed[string]{n.Etcd.WALDir, n.placeOf("walDir")}
		if data.value != "" {
			folders = append(folders, folder{data, n, "dataDir"}, folder{placed[string]{data.value + recordsSuffix, data.at}, n, "records"},
				folder{placed[string]{data.value + ".quarantine", data.at}, n, "quarantine"})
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
		if outer, found := enclosing(f, byPath); found && f.kind != "records" && f.kind != "quarantine" {
			relation := "is inside"
			if outer.value == f.value {
				relation = "is also"
			}
			d.fail(f.at, "overlapping-dirs",
				fmt.Sprintf("%s's %s %s %s %s's %s %s (%s)", f.node.Name, f.kind, f.value, relation, outer.node.Name, outer.kind, outer.value, outer.at.Pos),
				"These folders are on one host, so neither may be inside the other. Set separate folders under each node's own `etcd`.")
		}
	}
}

// enclosing finds a folder that conflicts with f. That is a folder above f, or the same folder where it is declared before f.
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
		// etcd keeps member/ in its data dir, and earlier releases of Quorate kept quarantine/ there.
		first, _, _ := strings.Cut(strings.TrimPrefix(inner.value, outer.value+"/"), "/")
		return outer.kind == "dataDir" && inner.value != outer.value && first != "member" && first != "quarantine"
	case outer.node.isMember() && inner.node.isMember():
		return false
	case !outer.node.isMember() && !inner.node.isMember():
		return true
	}
	// A member may reuse a retired node's data dir as its data dir, and likewise its WAL dir.
	if outer.value == inner.value {
		return outer.kind == inner.kind
	}
	return outer.kind == "dataDir" && inner.kind == "walDir" && outer.value == inner.node.Etcd.DataDir
}

// checkRunnerFiles checks that each member of one machine has its own unit, env file and manifest, and that no such file is inside
// a data dir or WAL dir, which get emptied.
func (d *decoder) checkRunnerFiles(hosts []*node) {
	owners := map[string]*node{}
	for _, n := range hosts {
		for name, value := range map[string]string{"unit": n.Etcd.Unit, "envFile": n.Etcd.EnvFile, "manifest": n.Etcd.Manifest} {
			p := placed[string]{value, n.placeOf(name)}
			if p.value == "" {
				continue
			}
			for _, dir := range []string{n.Etcd.DataDir, n.Etcd.WALDir} {
				if dir != "" && within(p.value, dir) {
					d.fail(p.at, "overlapping-dirs", fmt.Sprintf("the %s %s is inside %s, which holds etcd's data and nothing else", name, p.value, dir),
						"Put the "+name+" outside dataDir and walDir.")
					break
				}
			}
			if !n.isMember() {
				continue
			}
			if other := owners[p.value]; other != nil && other != n {
				d.fail(p.at, "duplicate-file", fmt.Sprintf("%s and %s are on one host and have the same %s, %s", other.Name, n.Name, name, p.value),
					fmt.Sprintf("Give each member its own %s, under the node's own `etcd`.", name))
			}
			owners[p.value] = n
		}
	}
}
