package schema

import (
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

func (d *decoder) parseBinary(text string) (string, *flaw) {
	path, bad := d.parsePath(text)
	switch {
	case bad != nil:
		return "", bad
	case text == "." || text == ".." || strings.HasSuffix(text, "/"):
		return "", invalid("is a folder", "Name the etcd program in it.")
	case !strings.Contains(text, "/"):
		return text, nil
	}
	return path, nil
}

func (d *decoder) parseStateDir(text string) (string, *flaw) {
	path, bad := d.parsePath(text)
	if bad != nil {
		return "", bad
	}
	if what := d.belongsToOthers(path); what != "" {
		return "", &flaw{"dangerous-dir", what, `Give Quorate a folder of its own, such as ".quorate".`}
	}
	return path, nil
}

// parseEtcdDir reads a dataDir or walDir, whose content gets moved and deleted.
func (d *decoder) parseEtcdDir(text string) (string, *flaw) {
	path, bad := d.parsePath(text)
	if bad != nil {
		return "", bad
	}
	what := d.belongsToOthers(path)
	for _, stateDir := range d.stateDirs {
		if what == "" && within(stateDir, path) {
			what = "is or holds the state folder " + stateDir
		}
	}
	if what == "" && strings.HasSuffix(path, recordsSuffix) {
		what = "ends in " + recordsSuffix + ", as the folders of Quorate's own records do"
	}
	if what != "" {
		return "", &flaw{"dangerous-dir", what + ", and etcd's folders get emptied and set aside",
			`Give the member a folder of its own, such as "/var/lib/etcd".`}
	}
	return path, nil
}

// belongsToOthers says why a folder cannot be given over whole, or returns "".
func (d *decoder) belongsToOthers(path string) string {
	parent := filepath.Dir(path)
	home, err := os.UserHomeDir()
	switch {
	case slices.Contains(sharedFolders, path):
		return "is the system folder " + path
	case parent == "/home" || parent == "/Users" || err == nil && within(filepath.Clean(home), path):
		return "is or holds a home folder"
	case within(d.dir, path):
		return "is or holds the configuration folder " + d.dir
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
