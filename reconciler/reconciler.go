// Package reconciler keeps an etcd cluster, its data dirs and its subnets the way
// a configuration says. It has one method for each verb of the quorate command.
package reconciler

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/quorate/quorate/reconciler/internal/state/memory"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	stateDirVariable = "QUORATE_STATE_DIR"
	systemStateDirs  = "/var/lib/quorate"
	// labStateDir is the cluster.stateDir that `quorate init --local` writes.
	labStateDir = ".quorate"
)

// Options say where a Reconciler finds what is not in the files.
type Options struct {
	// StateDir is the state folder. If it is empty, the first of these is used: $QUORATE_STATE_DIR,
	// cluster.stateDir, /var/lib/quorate/<name> if that exists, $XDG_STATE_HOME/quorate/<name>.
	StateDir string
	// BuiltinEtcd is the quorate command, which has the builtin etcd. If it is empty, that is looked up in PATH.
	BuiltinEtcd string
}

// namedStateDir is the state folder that the caller has named, or "".
func (o Options) namedStateDir() string { return cmp.Or(o.StateDir, os.Getenv(stateDirVariable)) }

// Reconciler reconciles one cluster with one configuration. It keeps no state
// between calls, and holds locks only during those that change something.
type Reconciler struct {
	config                *schema.Config
	stateDir, builtinEtcd string
	// target is the shell words that name this cluster in a remedy's commands.
	target string
	// recalled is true if the files are those kept in the state folder, which no person has chosen.
	recalled bool
}

// New returns the Reconciler for a configuration that package schema has loaded.
func New(config *schema.Config, opts Options) (*Reconciler, error) {
	stateDir, err := findStateDir(opts, config.Cluster)
	if err != nil {
		return nil, err
	}
	return newReconciler(config, opts, stateDir, world.ShellWord(config.Files.Dir)), nil
}

// Recall returns the Reconciler for the files that were last used to change the named cluster, which its state folder keeps.
func Recall(name string, opts Options) (*Reconciler, error) {
	if name != filepath.Base(name) {
		return nil, fmt.Errorf("%q is not a cluster's name. Give --cluster the cluster.name from the files. To name a state folder, use --state-dir", name)
	}
	stateDir, err := findStateDir(opts, schema.Cluster{Name: name})
	if err != nil {
		return nil, err
	}
	files, err := memory.Folder(stateDir).LoadFiles()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no files of a cluster %q are kept in %s. Give the configuration's folder in place of --cluster, or name the cluster's state folder with --state-dir. %s", name, stateDir, stateDirHint(name))
	}
	if err != nil {
		return nil, err
	}
	config, err := schema.LoadFiles(files)
	if err != nil {
		return nil, fmt.Errorf("the files kept in %s do not load:\n%w", stateDir, err)
	}
	if config.Cluster.Name != name {
		return nil, fmt.Errorf("the files kept in %s are those of cluster %q, not %q. Correct --cluster or --state-dir", stateDir, config.Cluster.Name, name)
	}
	r := newReconciler(config, opts, stateDir, "--cluster "+name)
	r.recalled = true
	return r, nil
}

// stateDirHint points to the state folder of a cluster whose files were written by `quorate init --local`.
func stateDirHint(name string) string {
	for _, dir := range []string{filepath.Join(name, labStateDir), labStateDir} {
		files, err := memory.Folder(dir).LoadFiles()
		if err != nil {
			continue
		}
		if config, err := schema.LoadFiles(files); err == nil && config.Cluster.Name == name {
			return fmt.Sprintf("%s keeps that cluster's files, so this command works: %s", dir, world.Command("status", "--cluster "+name, "--state-dir", world.ShellWord(dir)))
		}
	}
	return "A relative cluster.stateDir is in the configuration's folder, as in DIR/" + labStateDir
}

// RecallDir is Recall for a folder whose files do not load now. It finds the state folder that has their last good version.
// That state folder must be named by the options or the environment, be dir/.quorate, or be in a default place.
// If the state folder is named and dir is empty, RecallDir takes whichever files the state folder has.
func RecallDir(dir string, opts Options) (*Reconciler, error) {
	whichever := dir == "" && opts.namedStateDir() != ""
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	var found *Reconciler
	for _, stateDir := range likelyStateDirs(dir, opts) {
		files, err := memory.Folder(stateDir).LoadFiles()
		if err != nil || files.Dir != dir && !whichever {
			continue
		}
		config, err := schema.LoadFiles(files)
		if err != nil {
			continue
		}
		// The kept files may have been used with --state-dir once. This state folder counts only if the files lead to it now.
		r, err := New(config, opts)
		if err != nil || r.stateDir != stateDir {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("both %s and %s keep files of %s. Choose the state folder with --state-dir", found.stateDir, stateDir, dir)
		}
		if found, r.recalled = r, true; whichever {
			r.target = r.KeptFlags()
		}
	}
	if found == nil {
		return nil, fmt.Errorf("no state folder was found that keeps the files of %s. Name the state folder with --state-dir", dir)
	}
	return found, nil
}

func likelyStateDirs(dir string, opts Options) []string {
	if named := opts.namedStateDir(); named != "" {
		named, _ = filepath.Abs(named)
		return []string{named}
	}
	dirs := []string{filepath.Join(dir, labStateDir)}
	user, _ := userStateDirs()
	for _, parent := range []string{systemStateDirs, user} {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	return dirs
}

// KeptFlags returns the flags with which a command names the files kept in the state folder.
// They include the folder unless it is the system's, because a person's shell may default to another.
func (r *Reconciler) KeptFlags() string {
	name := r.config.Cluster.Name
	if r.stateDir == filepath.Join(systemStateDirs, name) {
		return "--cluster " + name
	}
	return "--cluster " + name + " --state-dir " + world.ShellWord(r.stateDir)
}

func newReconciler(config *schema.Config, opts Options, stateDir, target string) *Reconciler {
	if opts.StateDir != "" {
		target += " --state-dir " + world.ShellWord(stateDir)
	}
	return &Reconciler{config: config, stateDir: stateDir, builtinEtcd: cmp.Or(opts.BuiltinEtcd, "quorate"), target: target}
}

func findStateDir(opts Options, cluster schema.Cluster) (string, error) {
	if dir := cmp.Or(opts.namedStateDir(), cluster.StateDir); dir != "" {
		return filepath.Abs(dir)
	}
	system := filepath.Join(systemStateDirs, cluster.Name)
	// A system folder that cannot be entered is still chosen, because a second state folder would not know the cluster.
	if _, err := os.Lstat(system); err == nil || errors.Is(err, fs.ErrPermission) {
		return system, nil
	}
	parent, err := userStateDirs()
	if err != nil {
		return "", fmt.Errorf("there is no place for the state folder: %w", err)
	}
	return filepath.Join(parent, cluster.Name), nil
}

// userStateDirs is the folder of this user's state folders.
func userStateDirs() (string, error) {
	base := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w. Name a state folder with --state-dir", err)
		}
		base = filepath.Join(home, ".local", "state")
	}
	return filepath.Abs(filepath.Join(base, "quorate"))
}
