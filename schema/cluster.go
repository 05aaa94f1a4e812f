package schema

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

// config decodes the whole configuration, then checks its parts against each other.
func (d *decoder) config(result eval.Result) *Config {
	root := result.Root
	if root.Pos.Line == 0 {
		root.Pos = eval.Pos{File: result.Loaded[0], Line: 1, Column: 1}
	}
	if !d.object(root, rootFields) {
		return nil
	}
	d.partial = len(result.Faults) > 0
	d.checkSkipped(root.Field("cluster"), result)

	config := &Config{Cluster: d.cluster(root), Policy: d.policy(root.Field("policy"))}
	network := d.network(root.Field("network"))
	nodes := d.nodes(root, d.shared(root))

	d.checkAddresses(nodes, network)
	d.checkMembers(root, nodes)
	d.checkSubnets(root, nodes, network)
	config.Client = d.client(nodes)
	config.Backup, config.Defrag = d.backup(root.Field("backup"), nodes), d.defrag(root.Field("defrag"))
	d.checkBMCs(nodes)
	config.Kubernetes, config.Remediation = d.kubernetes(root.Field("kubernetes")), d.remediation(root, nodes)

	if network != nil {
		d.checkStore(root, network)
		// A pointer into network would keep every evaluated value alive.
		config.Network = new(network.Network)
	}
	config.Nodes = make([]Node, len(nodes))
	for i, n := range nodes {
		config.Nodes[i] = n.Node
	}
	slices.SortFunc(config.Nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	return config
}

func (d *decoder) cluster(root *eval.Value) Cluster {
	var cluster Cluster
	v := root.Field("cluster")
	if v == nil && !d.partial {
		d.require(root, "cluster", `name: "prod"`)
	}
	if !d.object(v, clusterFields) {
		return cluster
	}
	cluster.Name, _ = parse(d, d.require(v, "name", `"prod"`), parseName)
	cluster.StateDir, _ = parse(d, v.Field("stateDir"), d.parseStateDir)
	d.stateDirs = stateDirsOf(cluster)
	return cluster
}

// checkSkipped reports the files that were not loaded, unless cluster.ignore excuses them.
func (d *decoder) checkSkipped(cluster *eval.Value, result eval.Result) {
	skipped := result.Skipped
	items, _ := d.list(cluster.Field("ignore"))
	for _, item := range items {
		pattern, ok := parse(d, item, parsePattern)
		if !ok {
			continue
		}
		skipped = slices.DeleteFunc(skipped, func(f eval.Fault) bool { return matches(pattern, f.File) })
		if i := slices.IndexFunc(result.Loaded, func(name string) bool { return matches(pattern, name) }); i >= 0 {
			d.warn(item, "ignored-file-loaded", fmt.Sprintf("%s matches, but is part of the package and is loaded all the same", result.Loaded[i]),
				"To leave it out, move it to a subfolder or begin its name with _.")
		}
	}
	for _, fault := range skipped {
		d.errors = append(d.errors, Problem(fault))
		d.partial = true
	}
}

func parsePattern(text string) (string, *flaw) {
	pattern := path.Clean(text)
	if _, err := path.Match(pattern, ""); err != nil || text == "" || path.IsAbs(pattern) || strings.HasPrefix(pattern+"/", "../") {
		return "", invalid("is not a pattern for files in this folder", `Write a relative one, such as "drafts/*.cue".`)
	}
	return pattern, nil
}

// matches reports whether a pattern names the file, or a folder that holds it.
// The element ** stands for any number of folders.
func matches(pattern, name string) bool {
	// rests are the remainders of name that the elements so far can leave.
	elements := strings.Split(name, "/")
	rests := []int{0}
	for want := range strings.SplitSeq(pattern, "/") {
		var next []int
		for i := range len(elements) + 1 {
			if want == "**" && len(rests) > 0 && i >= rests[0] {
				next = append(next, i)
			} else if slices.Contains(rests, i-1) {
				if ok, err := path.Match(want, elements[i-1]); ok && err == nil {
					next = append(next, i)
				}
			}
		}
		rests = next
	}
	return len(rests) > 0
}
