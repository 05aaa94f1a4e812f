package schema

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// recordsSuffix is added to the path of a data dir to name the folder in which Quorate keeps its records of that host.
const recordsSuffix = ".quorate"

var (
	// sharedFolders hold other programs' files, so etcd must not be given one of them whole. A folder inside one is fine.
	sharedFolders = []string{
		"/", "/etc", "/home", "/media", "/mnt", "/opt", "/root", "/run", "/srv", "/tmp", "/usr", "/usr/local",
		"/var", "/var/backups", "/var/cache", "/var/lib", "/var/local", "/var/log", "/var/opt", "/var/run",
		"/var/spool", "/var/tmp", "/dev/shm", "/Users", "/private", "/private/tmp", "/private/var",
		"/etc/kubernetes", "/var/lib/kubelet", "/var/lib/docker", "/var/lib/containerd",
		"/etc/kubernetes/manifests", "/etc/default", "/etc/sysconfig", "/etc/ssh", "/etc/ssl", "/etc/pki",
		"/etc/systemd", "/etc/systemd/system",
	}
	// systemTrees belong to the operating system, with every folder inside them.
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

// abs makes a path absolute. It expands nothing, since the files must mean the same to every user.
func (d *decoder) abs(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(d.dir, path)
}

// path reads a path on the management host. It returns "" if the field has no value.
func (d *decoder) path(f field) string {
	if f.text() == "" {
		return ""
	}
	if privateKey.MatchString(f.text()) {
		d.refuse(f.at, invalid("is a private key, where the path of a file belongs", "Put the key in a file that git ignores, and write that file's path. Make a new key if this key was committed."))
		return ""
	}
	return d.abs(f.text())
}

// hostPath reads a path on a member's host, where only local access gives a relative path a meaning.
func (d *decoder) hostPath(access Access, f field) string {
	if f.text() != "" && f.ok() && access != AccessLocal && !filepath.IsAbs(f.text()) {
		d.refuse(f.at, invalid("is relative, but names a place on a host that is reached over SSH", "Write an absolute path."))
	}
	return d.path(f)
}

func parseFile(text string) (string, *flaw) {
	if slices.Contains(sharedFolders, filepath.Clean(text)) {
		return "", invalid("is a folder", "Name a file, and not its folder.")
	}
	return text, nil
}

func (d *decoder) parseStateDir(text string) (string, *flaw) {
	path := d.abs(text)
	if what := cmp.Or(belongsToSystem(path), d.belongsToOperator(path)); what != "" {
		return "", &flaw{"dangerous-dir", what, `Give Quorate a folder of its own, such as ".quorate".`}
	}
	return path, nil
}

// checkDisposable checks the paths of an `etcd` struct whose content gets moved and deleted, and so must be nobody else's.
// If local is false, it leaves out what is true only of the management host.
func (d *decoder) checkDisposable(block field, local bool) {
	check := func(f field, because, remedy string) {
		if f.ok() && (local || filepath.IsAbs(f.text())) {
			if what := d.whyNotDisposable(d.path(f), local); what != "" {
				d.refuse(f.at, &flaw{"dangerous-dir", what + ", and " + because, remedy})
			}
		}
	}
	for _, name := range []string{"dataDir", "walDir"} {
		check(block.get(name), "etcd's folders get emptied and set aside", `Give the member a folder of its own, such as "/var/lib/etcd".`)
	}
	for _, path := range block.get("cleanup").get("paths").items() {
		check(path, "cleanup sets a path aside whole", `Name only the vendor's own files and folders, such as "/var/opt/vendor/kube".`)
	}
}

func (d *decoder) whyNotDisposable(path string, local bool) string {
	what := belongsToSystem(path)
	if local {
		what = cmp.Or(what, d.belongsToOperator(path))
		if i := slices.IndexFunc(d.stateDirs, func(dir string) bool { return within(dir, path) }); i >= 0 {
			what = cmp.Or(what, "is or holds the state folder "+d.stateDirs[i])
		}
	}
	if strings.HasSuffix(path, recordsSuffix) {
		what = cmp.Or(what, "ends in "+recordsSuffix+", as the folders of Quorate's own records do")
	}
	return what
}

// belongsToOperator says why a folder of the management host holds the user's own files and must not be emptied, or returns "".
func (d *decoder) belongsToOperator(path string) string {
	if home, err := os.UserHomeDir(); err == nil && within(filepath.Clean(home), path) {
		return "is or holds a home folder"
	}
	if within(d.dir, path) {
		return "is or holds the configuration folder " + d.dir
	}
	return ""
}

// belongsToSystem says why a folder must not be emptied on any host, or returns "".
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
