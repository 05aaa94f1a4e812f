package remote

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/setup"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// task is a process of the host.
type task struct {
	survey *survey
	pid    string
	args   []string
	// started tells it from a later process with the same pid.
	started string
	frozen  bool
}

// tasks returns the processes that the survey describes, but for those that were ending.
func (s *survey) tasks() []*task {
	const state, startTime = 0, 19
	var tasks []*task
	for _, pid := range s.subjects("use") {
		// The name is in parentheses, and may itself contain anything.
		stat := s.text("stat", pid)
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		line := strings.TrimRight(s.text("cmdline", pid), "\x00")
		if line == "" && s.has("recorded", pid) {
			// It is in the middle of an exec.
			line = "etcd"
		}
		if line != "" && len(fields) > startTime {
			tasks = append(tasks, &task{
				survey: s, pid: pid, args: strings.Split(line, "\x00"),
				started: fields[startTime], frozen: strings.EqualFold(fields[state], "T"),
			})
		}
	}
	return tasks
}

// String leaves the arguments out, as they may hold secrets.
func (t *task) String() string {
	return fmt.Sprintf("%s (pid %s)", runner.OneLine(path.Base(t.args[0])), t.pid)
}

func (t *task) number() int {
	n, _ := strconv.Atoi(t.pid)
	return n
}

// isEtcd also knows one of any name that has all its configuration in variables, as Quorate's units do.
func (t *task) isEtcd() bool {
	return runner.IsEtcd(t.args) || len(t.args) == 1 && strings.Contains("\n"+t.survey.text("environ", t.pid), "\nETCD_ADVERTISE_CLIENT_URLS=")
}

// embedsEtcd is true of k3s, which is much more than etcd and is never signalled.
func (t *task) embedsEtcd() bool {
	return strings.HasPrefix(path.Base(t.args[0]), "k3s") && strings.Contains(strings.Join(t.args, " "), "server")
}

// usesSite is true if it has the site's db or log open, or had until they were deleted.
func (t *task) usesSite() bool {
	use := t.survey.text("use", t.pid)
	return use == "open" || use == "deleted"
}

func (t *task) hidden() bool    { return t.survey.text("use", t.pid) == "hidden" }
func (t *task) recorded() bool  { return t.survey.has("recorded", t.pid) }
func (t *task) contained() bool { return t.survey.has("container", t.pid) }

// cgroup returns the path that systemd gives a process.
func (s *survey) cgroup(pid string) string {
	var found string
	for _, line := range s.lines("cgroup", pid) {
		fields := strings.SplitN(line, ":", 3)
		if len(fields) == 3 && (fields[1] == "name=systemd" || fields[1] == "" && found == "") {
			found = fields[2]
		}
	}
	return found
}

// unit returns the system service that the process belongs to, if any.
func (t *task) unit() string {
	cgroup := t.survey.cgroup(t.pid)
	if strings.Contains(cgroup, "/user@") {
		return ""
	}
	for _, above := range lineage(cgroup) {
		name := strings.TrimPrefix(path.Base(above), "_")
		if strings.HasSuffix(name, ".scope") {
			break
		}
		if strings.HasSuffix(name, ".service") {
			return name
		}
	}
	return ""
}

// isPath is true of the flags whose value is a file or a folder.
func isPath(flag string) bool {
	return strings.HasSuffix(flag, "-dir") || strings.HasSuffix(flag, "-file")
}

// merged returns the flags that etcd would run with. root is where the process has its root folder.
func (s *survey) merged(args []string, env map[string]string, root, cwd string) (map[string]string, error) {
	absolute := func(name string) string {
		if path.IsAbs(name) {
			return path.Clean(name)
		}
		return path.Join(cmp.Or(cwd, "/"), name)
	}
	flags := setup.Flags(args, env)
	if name := flags["config-file"]; name != "" {
		s.need("file", root+absolute(name))
		content, err := s.readFile(root + absolute(name))
		if err == nil {
			flags, err = setup.ConfigFile(content)
		}
		if err != nil {
			return nil, err
		}
	}
	if flags == nil {
		flags = map[string]string{}
	}
	flags["data-dir"] = cmp.Or(flags["data-dir"], cmp.Or(flags["name"], "default")+".etcd")
	for flag, value := range flags {
		if isPath(flag) && value != "" {
			flags[flag] = absolute(value)
		}
	}
	return flags, nil
}

// setup is nil if it cannot be told.
func (t *task) setup() *world.Setup {
	s, args := t.survey, t.args[1:]
	if t.hidden() {
		return nil
	}
	found := &world.Setup{Binary: strings.TrimSuffix(s.line("exe", t.pid), " (deleted)")}
	switch {
	case t.embedsEtcd():
		// k3s writes out what it gives its etcd.
		args, found.Binary = []string{"--config-file", path.Join(t.dataDir(), "config")}, ""
	case len(args) > 0 && args[0] == builtinCommand:
		args, found.Binary = args[1:], builtinBinary
	case path.IsAbs(t.args[0]):
		// A link to the program is the name that outlasts an upgrade.
		found.Binary = t.args[0]
	}
	env := map[string]string{}
	for _, line := range s.lines("environ", t.pid) {
		name, value, _ := strings.Cut(line, "=")
		env[name] = strings.ReplaceAll(value, "\x01", "\n")
	}
	var err error
	if found.Flags, err = s.merged(args, env, "/proc/"+t.pid+"/root", s.line("cwd", t.pid)); err != nil {
		return nil
	}
	if t.contained() {
		found.Binary = ""
		for flag, value := range found.Flags {
			if isPath(flag) && value != "" {
				found.Flags[flag] = t.hostPath(value)
			}
		}
	}
	return found
}

// dataDir is the process's own name for the folder whose db it has open, or "".
func (t *task) dataDir() string { return t.survey.text("data-dir", t.pid) }

// mount is a line of mountinfo: the folder root of a device, shown at point.
type mount struct{ device, root, point string }

func under(name, folder string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(name+"/", strings.TrimSuffix(folder, "/")+"/")
	return rest, ok
}

// hostPath returns the host's name for a path in the process's container. One that is only in its image stays as it is.
func (t *task) hostPath(name string) string {
	var (
		inner mount
		outer []mount
	)
	for _, line := range t.survey.lines("container", t.pid) {
		fields := strings.Fields(line)
		if len(fields) != 4 {
			continue
		}
		m := mount{fields[1], unescape(fields[2]), unescape(fields[3])}
		if fields[0] == "outer" {
			outer = append(outer, m)
		} else if _, ok := under(name, m.point); ok && m.point != "/" && len(m.point) >= len(inner.point) {
			inner = m
		}
	}
	rest, _ := under(name, inner.point)
	var names []string
	for _, m := range outer {
		if rest, ok := under(path.Join(inner.root, rest), m.root); ok && m.device == inner.device {
			names = append(names, path.Join(m.point, rest))
		}
	}
	if len(names) == 0 || slices.Contains(names, name) {
		return name
	}
	// The longer names are those of the container runtime's own mounts.
	return slices.MinFunc(names, func(a, b string) int { return cmp.Compare(len(a), len(b)) })
}

// leader is true of the very process that Quorate started, which leads its group.
func (t *task) leader() bool { return t.recorded() && t.survey.text("recorded", t.pid) == t.pid }
