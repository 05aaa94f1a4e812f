package schema

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// recordsSuffix names the sibling of a data dir that holds Quorate's records of the host.
const recordsSuffix = ".quorate"

var (
	// sharedFolders hold other programs' files. A folder below one may be etcd's own.
	sharedFolders = []string{
		"/", "/etc", "/home", "/media", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp", "/usr", "/usr/local",
		"/var", "/var/backups", "/var/cache", "/var/lib", "/var/local", "/var/log", "/var/opt", "/var/run",
		"/var/spool", "/var/tmp", "/dev/shm", "/Users", "/private", "/private/tmp", "/private/var",
		"/etc/kubernetes", "/var/lib/kubelet", "/var/lib/docker", "/var/lib/containerd",
		"/etc/kubernetes/manifests", "/etc/default", "/etc/sysconfig", "/etc/ssh", "/etc/ssl", "/etc/pki",
		"/etc/systemd", "/etc/systemd/system",
	}
	// systemTrees have no place for data at any depth.
	systemTrees = []string{
		"/bin", "/boot", "/dev", "/lib", "/lib32", "/lib64", "/proc", "/sbin", "/sys",
		"/usr/bin", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/sbin", "/usr/share",
		"/usr/local/bin", "/usr/local/lib", "/usr/local/sbin",
	}
)

// within reports whether the clean path is dir or lies below it.
func within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// parsePath makes a path absolute. It expands nothing, since the files must mean
// the same to every user, and refuses what a shell would have expanded.
func (d *decoder) parsePath(text string) (string, *flaw) {
	const remedy = "Write an absolute path, or one relative to the configuration folder."
	switch {
	case text == "":
		return "", invalid("is empty", "Write a path, or leave the field out.")
	case strings.HasPrefix(text, "~"):
		return "", invalid("begins with ~, which Quorate does not expand", remedy)
	case strings.HasPrefix(text, "$") || strings.Contains(text, "/$") || strings.Contains(text, "${"):
		return "", invalid("holds a variable, which Quorate does not expand", remedy)
	case strings.Contains(text, `\`):
		return "", invalid("holds a backslash", "Separate folders with /.")
	case strings.ContainsFunc(text, unicode.IsControl) || strings.TrimSpace(text) != text:
		return "", invalid("holds a control character, or begins or ends with a space", "Remove it.")
	case filepath.IsAbs(text):
		return filepath.Clean(text), nil
	}
	return filepath.Join(d.dir, text), nil
}

// hostPath is a path on a member's host. What it means, and whether it will
// do, depends on the access, which is known only once the blocks are overlaid.
type hostPath struct {
	text          string
	local, remote reading
}

type reading struct {
	path string
	bad  *flaw
}

// on returns a path as it reads on a host. It is empty if it was left out or has been reported.
func (d *decoder) on(access Access, p placed[hostPath]) placed[string] {
	r := p.value.remote
	if access == AccessLocal {
		r = p.value.local
	}
	if r.bad != nil {
		subject := quote(p.value.text)
		if isSecret(p.at) {
			subject = shown(p.at)
		}
		d.fail(p.at, r.bad.code, subject+" "+r.bad.predicate, r.bad.remedy)
		return placed[string]{at: p.at}
	}
	return placed[string]{r.path, p.at}
}

func (d *decoder) parseHostPath(text string) (hostPath, *flaw) {
	path, bad := d.parsePath(text)
	p := hostPath{text, reading{path: path}, reading{path: path}}
	if !filepath.IsAbs(text) {
		p.remote.bad = invalid("is relative, but names a place on a host that is reached over SSH", "Write an absolute path.")
	}
	if bad != nil {
		return hostPath{}, bad
	}
	return p, nil
}

func (d *decoder) parseHostFile(text string) (hostPath, *flaw) {
	if last := text[strings.LastIndex(text, "/")+1:]; text != "" && (last == "" || last == "." || last == "..") ||
		slices.Contains(sharedFolders, filepath.Clean(text)) {
		return hostPath{}, invalid("is a folder", "Name the file in it.")
	}
	return d.parseHostPath(text)
}

func (d *decoder) parseBinary(text string) (hostPath, *flaw) {
	path, bad := d.parseHostFile(text)
	switch {
	case bad != nil || strings.Contains(text, "/"):
		return path, bad
	case strings.HasPrefix(text, "-"):
		return hostPath{}, invalid("begins with -, as an option does", "Name the etcd program. Its flags go under `settings`.")
	}
	return hostPath{text, reading{path: text}, reading{path: text}}, nil
}

func (d *decoder) parseStateDir(text string) (string, *flaw) {
	path, bad := d.parsePath(text)
	if bad != nil {
		return "", bad
	}
	if what := cmp.Or(belongsToSystem(path), d.belongsToOperator(path)); what != "" {
		return "", &flaw{"dangerous-dir", what, `Give Quorate a folder of its own, such as ".quorate".`}
	}
	return path, nil
}

// parseEtcdDir reads a dataDir or walDir, whose content gets moved and deleted.
func (d *decoder) parseEtcdDir(text string) (hostPath, *flaw) {
	return d.parseDisposable(text, "etcd's folders get emptied and set aside", `Give the member a folder of its own, such as "/var/lib/etcd".`)
}

func (d *decoder) parseCleanupPath(text string) (hostPath, *flaw) {
	return d.parseDisposable(text, "cleanup sets a path aside whole", `Name only the vendor's own files and folders, such as "/var/opt/vendor/kube".`)
}

// parseDisposable reads a path that must hold nothing of anyone else's.
// What the management host keeps there says nothing about another host.
func (d *decoder) parseDisposable(text, because, remedy string) (hostPath, *flaw) {
	p, bad := d.parseHostPath(text)
	if bad != nil {
		return p, bad
	}
	danger := func(what string) *flaw {
		if what == "" {
			return nil
		}
		return &flaw{"dangerous-dir", what + ", and " + because, remedy}
	}
	path := p.local.path
	anywhere := belongsToSystem(path)
	here := cmp.Or(anywhere, d.belongsToOperator(path))
	for _, stateDir := range d.stateDirs {
		if here == "" && within(stateDir, path) {
			here = "is or holds the state folder " + stateDir
		}
	}
	if anywhere == "" && strings.HasSuffix(path, recordsSuffix) {
		anywhere = "ends in " + recordsSuffix + ", as the folders of Quorate's own records do"
	}
	if anywhere != "" && filepath.IsAbs(text) {
		return hostPath{}, danger(anywhere)
	}
	p.local.bad = danger(cmp.Or(here, anywhere))
	return p, nil
}

// belongsToOperator says why a folder of the management host cannot be given over whole, or returns "".
func (d *decoder) belongsToOperator(path string) string {
	if home, err := os.UserHomeDir(); err == nil && within(filepath.Clean(home), path) {
		return "is or holds a home folder"
	}
	if within(d.dir, path) {
		return "is or holds the configuration folder " + d.dir
	}
	return ""
}

// belongsToSystem says why a folder cannot be given over whole on any host, or returns "".
func belongsToSystem(path string) string {
	switch parent := filepath.Dir(path); {
	case slices.Contains(sharedFolders, path):
		return "is the system folder " + path
	case parent == "/home" || parent == "/Users":
		return "is or holds a home folder"
	}
	for _, tree := range systemTrees {
		if within(path, tree) && !within(path, "/dev/shm") {
			return "is in the system folder " + tree
		}
	}
	for element := range strings.SplitSeq(path, "/") {
		if element == ".git" || element == ".ssh" || element == "cue.mod" {
			return fmt.Sprintf("is in a %s folder", element)
		}
	}
	return ""
}

// stateDirsOf lists where the state folder may be, as far as the files can tell.
func stateDirsOf(cluster Cluster) []string {
	if cluster.StateDir != "" {
		return []string{cluster.StateDir}
	}
	dirs := []string{filepath.Join("/var/lib/quorate", cluster.Name)}
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		dirs = append(dirs, filepath.Join(base, "quorate", cluster.Name))
	} else if home, err := os.UserHomeDir(); err == nil {
		dirs = append(dirs, filepath.Join(home, ".local/state/quorate", cluster.Name))
	}
	return dirs
}
