package schema

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
	"github.com/quorate/quorate/schema/internal/rules"
)

// decoder turns evaluated values into a Config, and collects every mistake on the way.
type decoder struct {
	findings
	schema *rules.Rule
	// dir is where relative paths start.
	dir string
	// copies are those of the Files, and localFiles the files that relative paths name. Both are keyed by the absolute path.
	copies     map[string]string
	localFiles map[string]LocalFile
	// maxNodes differs from the constant only in a benchmark.
	maxNodes int
	// stateDirs are the folders that are, or may turn out to be, the state folder.
	stateDirs []string
	// partial is set when some of the input is missing or broken. Anything that
	// seems undeclared may be in that part, so it is not reported.
	partial bool
	// unexplained are the values that fail a constraint for which schema.cue has no wording. Their parsers say what is wrong.
	unexplained []*eval.Value
	// sharedProfile is made at its first use, since a top-level `etcd` that every node overrides need not be complete.
	sharedProfile *profile
}

// config checks each field against schema.cue, decodes the fields, and then checks them against each other.
func (d *decoder) config(result eval.Result) *Config {
	d.schema = rules.Compile(source)
	root := field{rule: d.schema, at: result.Root}
	if root.at.Pos.Line == 0 {
		root.at.Pos = eval.Pos{File: result.Loaded[0], Line: 1, Column: 1}
	}
	d.partial = len(result.Faults) > 0 || len(result.Skipped) > 0 && !root.get("cluster").set()
	if d.conform(root.at, d.schema); !root.ok() {
		return nil
	}
	d.checkSkipped(root.get("cluster").get("ignore"), result)

	config := &Config{Cluster: d.cluster(root.get("cluster")), Policy: policyOf(root.get("policy"))}
	config.Limits = d.limits(root.get("warnings"))
	network := d.network(root.get("network"))
	d.checkEtcd(root.get("etcd"))
	nodes := d.nodes(root)

	d.checkAddresses(nodes, network)
	d.checkMembers(root, nodes)
	d.checkSubnets(nodes, network)
	config.Client = d.client(nodes)
	config.Backup, config.Defrag = d.backup(root.get("backup"), nodes), d.defrag(root.get("defrag"))
	d.checkBMCs(nodes)
	config.Clients = d.clients(root, nodes)
	config.Kubernetes, config.Remediation = d.kubernetes(root.get("kubernetes")), d.remediation(root.get("remediation"), nodes)
	if network != nil {
		d.checkStore(root, network)
		config.Network = new(network.Network)
	}
	d.reportUnexplained()
	config.LocalFiles = d.sortedLocalFiles()

	config.Nodes = make([]Node, len(nodes))
	for i, n := range nodes {
		config.Nodes[i] = n.Node
	}
	slices.SortFunc(config.Nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	return config
}

func (d *decoder) cluster(f field) Cluster {
	cluster := Cluster{Name: f.get("name").text()}
	cluster.StateDir, _ = parse(d, f.get("stateDir"), d.parseStateDir)
	d.stateDirs = stateDirsOf(cluster)
	return cluster
}

// checkSkipped reports the files that were not loaded, unless cluster.ignore excuses them.
func (d *decoder) checkSkipped(ignore field, result eval.Result) {
	skipped := result.Skipped
	for _, pattern := range parseEach(d, ignore, parsePattern) {
		skipped = slices.DeleteFunc(skipped, func(f eval.Fault) bool { return matches(pattern.value, f.File) })
		if i := slices.IndexFunc(result.Loaded, func(name string) bool { return matches(pattern.value, name) }); i >= 0 {
			d.warn(pattern.at, "ignored-file-loaded", fmt.Sprintf("%s matches, but is part of the package and is loaded all the same", result.Loaded[i]),
				"To leave the file out, move the file to a subfolder or begin its name with _.")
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
		return "", invalid("is not a pattern for files in this folder", `Write a relative pattern, such as "drafts/*.cue".`)
	}
	return pattern, nil
}

// matches reports whether a pattern names the file, or a folder that holds it.
// The element ** stands for any number of folders.
func matches(pattern, name string) bool {
	elements := strings.Split(name, "/")
	// matched lists, in rising order, how many leading elements of name the pattern so far can match.
	matched := []int{0}
	for want := range strings.SplitSeq(pattern, "/") {
		var next []int
		for i := range len(elements) + 1 {
			if want == "**" && len(matched) > 0 && i >= matched[0] {
				next = append(next, i)
			} else if slices.Contains(matched, i-1) {
				if ok, err := path.Match(want, elements[i-1]); ok && err == nil {
					next = append(next, i)
				}
			}
		}
		matched = next
	}
	return len(matched) > 0
}
