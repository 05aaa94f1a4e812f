package host

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host/envfile"
	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// header begins each file that Quorate writes for a unit. The unit's name follows.
	header = "# Written by Quorate for "
	// retiredMark begins the line of a drop-in that names the data dir whose member was retired.
	retiredMark = "# Retired: "
)

// retiredText disables a unit with a condition that never holds. A unit in /etc/systemd/system
// cannot be masked, and a mask would also fail the units that require this one.
const retiredText = `# To start etcd by other means than Quorate, delete this file and run systemctl daemon-reload.

[Unit]
ConditionPathExists=!/

[Service]
Environment=
EnvironmentFile=
ExecStart=
ExecStart=/bin/false
`

// systemd is an etcd that a service runs.
type systemd struct{}

func (p memberHost) unitFile() string { return "/etc/systemd/system/" + p.Unit }

// dropIn is the path of Quorate's drop-in. Its name sorts last, so that it overrides the other drop-ins.
func (p memberHost) dropIn() string { return p.unitFile() + ".d/zz-quorate.conf" }

// firstStartFile has the variables that only a first start may have. It is under /run, so that it cannot outlast a reboot.
func (p memberHost) firstStartFile() string { return "/run/quorate/" + p.Unit + ".first-start" }

func (p memberHost) header() string {
	return header + p.Unit + ". Changes are lost at its next start.\n"
}

func (p memberHost) retiredDropIn() []byte {
	return []byte(p.header() + retiredMark + strconv.Quote(p.dir.Data) + "\n" + retiredText)
}

func (s *survey) isOurs(file string) bool { return strings.HasPrefix(s.text("file", file), header) }

// wrote reports whether Quorate wrote the file for the member's own unit.
func (v *view) wrote(file string) bool {
	return strings.HasPrefix(v.survey.text("file", file), v.header())
}

func journalCommand(unit string) string { return "journalctl -u " + world.ShellWord(unit) }

func (systemd) calls(p memberHost) (before, after script) {
	return script{"all=1", call("unit", p.Unit), call("file", p.EnvFile), call("file", p.dropIn()), call("drop_ins", path.Dir(p.dropIn()))}, script{call("journal", p.Unit)}
}

func (systemd) owner(v *view) script { return script{call("owner_of_unit", v.Unit)} }

// retiredFor returns the data dir that the unit was retired for, if it was.
func (v *view) retiredFor() string {
	for _, line := range v.survey.lines("file", v.dropIn()) {
		if quoted, ok := strings.CutPrefix(line, retiredMark); ok {
			dir, _ := strconv.Unquote(quoted)
			return dir
		}
	}
	return ""
}

func (systemd) judge(v *view) {
	s, u := v.survey, v.survey.unit(v.Unit)
	if !s.has("unit", v.Unit) {
		v.unknown("systemd does not answer: "+runner.OneLine(s.text("error", v.Unit)), "Repair systemd on the host, or choose another etcd.runner.")
		return
	}
	configured := u.setup()
	v.host.UnitFiles = v.unitFiles()
	if dir := v.retiredFor(); dir != "" {
		v.isElsewhere(&world.Setup{Flags: map[string]string{"data-dir": dir}})
	}
	own := v.etcd != nil && u.owns(v.etcd)
	// If the unit runs an etcd now, that etcd's configuration counts, and not the one of the next start.
	tasks := s.tasks()
	if at := slices.IndexFunc(tasks, func(t *task) bool { return t.IsEtcd() && u.owns(t) }); at >= 0 && !own {
		configured = cmp.Or(tasks[at].setup(), configured)
	}
	if !own && v.isElsewhere(configured) || v.elsewhere != "" {
		if !u.idle() {
			v.unknown(fmt.Sprintf("%s runs an etcd with the data dir %s, not %s", v.Unit, v.elsewhere, v.DataDir),
				fmt.Sprintf("If that etcd is this node's member, set the node's etcd.dataDir to %q. If that etcd is not needed, run `systemctl disable --now %s` on the host.", v.elsewhere, world.ShellWord(v.Unit)))
		}
		return
	}
	v.host.Armed = len(v.activeEnvFiles(u)) > 0 || u.exists() && !u.masked() && (v.retiredFor() == "" || u.get("UnitFileState") == "enabled")
	v.host.Setup, v.host.MayBoot = cmp.Or(v.host.Setup, configured), v.mayBoot(u)
	found := &v.host.Process
	if u.exists() && (own || v.etcd == nil) {
		found.Log = cmp.Or(v.logFile(), journalCommand(v.Unit))
	}
	overrides := v.overrides(v.dropIn())
	v.host.Next = v.unitsNextStart(u)
	switch {
	case v.etcd != nil:
		found.Managed = own && v.launchedWith(v.host.Setup)
		if own {
			next := cmp.Or(v.unloadedSetup(), configured)
			v.host.Edited = edited(v.host.Setup, overridden(next, overrides))
			if running := v.host.Setup; v.keepsOwnFiles() && running != nil && next != nil && running.Binary != next.Binary {
				v.host.Edited = append(v.host.Edited, world.ProgramEdited)
			}
		}
	case u.idle() || u.waitingToRestart() || u.has("NRestarts"):
		// A unit in a crash loop counts as running only while etcd has its files open.
		found.Returning = !u.idle()
		if u.has("ExecMainStartTimestampMonotonic") && v.retiredFor() == "" {
			found.LastWords, v.ended = v.unitWords(u), u.get("ExecMainStartTimestampMonotonic")
		}
	case configured == nil && v.retiredFor() == "":
		v.unknown(fmt.Sprintf("%s is active, but no etcd uses %s, and the unit's command does not name a data dir", v.Unit, v.DataDir),
			fmt.Sprintf("Correct etcd.dataDir or etcd.unit, or run `systemctl disable --now %s` on the host.", world.ShellWord(v.Unit)))
	default:
		found.Running, found.Managed = true, v.launchedWith(configured)
		found.PID, _ = strconv.Atoi(u.get("MainPID"))
	}
}

func (v *view) launchedWith(found *world.Setup) bool {
	return found != nil && v.records.Config != nil && v.records.Launch != nil && maps.Equal(lasting(found.Flags), v.records.Launch.Flags)
}

// activeEnvFiles returns the unit's environment files that configure etcd, including those that a drop-in has put out of use. Clear
// edits these files, so once etcd has stopped, a file that another etcd reads too is left out unless Quorate wrote it.
func (v *view) activeEnvFiles(u unit) []document {
	files := u.everyEnvFile()
	if v.wrote(v.EnvFile) {
		files = append(files, v.EnvFile)
	}
	slices.Sort(files)
	var active []document
	for _, file := range slices.Compact(files) {
		if d, _ := v.survey.document(file); !bytes.Equal(disabled(d.content), d.content) && (v.etcd != nil || v.wrote(file) || v.otherReader(file) == "") {
			active = append(active, d)
		}
	}
	return active
}

func disabled(content []byte) []byte {
	values := envfile.Parse(content)
	return envfile.Disable(content, func(name string) bool { return configures(name, values[name]) })
}

// logFile returns the file that has etcd's log, or "" if the journal has it.
func (v *view) logFile() string {
	if v.host.Setup == nil {
		return ""
	}
	if files := logFiles(v.host.Setup.Flags); len(files) > 0 && strings.Join(files, ",") == v.host.Setup.Flags["log-outputs"] {
		return files[0]
	}
	return ""
}

// unitWords says why the unit's last process ended: in etcd's words, or else in systemd's.
func (v *view) unitWords(u unit) string {
	started, _ := strconv.ParseUint(u.get("ExecMainStartTimestampMonotonic"), 10, 64)
	words := v.lastWords(func(line string) (string, bool) {
		var entry struct {
			Message  string `json:"MESSAGE"`
			Priority int    `json:"PRIORITY,string"`
			Program  string `json:"SYSLOG_IDENTIFIER"`
			At       uint64 `json:"__MONOTONIC_TIMESTAMP,string"`
		}
		if json.Unmarshal([]byte(line), &entry) != nil || entry.Program == "systemd" {
			return "", false
		}
		// systemd notes the start time just after it forks, so its child's failure to execute can be logged before that time.
		if strings.HasPrefix(entry.Program, "(") {
			entry.At += 100_000
		}
		return runner.JournalLine(entry.Priority, entry.Message), entry.At >= started
	})
	if file := v.logFile(); file != "" && words == "" && u.get("ExecMainCode") == "1" && u.has("ExecMainStatus") {
		v.survey.need("log_file", file)
		words = runner.LastWords("\n" + v.survey.text("log-file", ""))
	}
	switch result := u.get("Result"); {
	case words != "" || result == "success":
		return words
	case u.get("ExecMainCode") == "1":
		return "it exited with status " + u.get("ExecMainStatus")
	case result == "signal" || result == "core-dump":
		return "it was killed by signal " + u.get("ExecMainStatus")
	default:
		return "systemd reports " + result
	}
}

// ownsUnit reports whether the unit runs the member's etcd rather than another. It fails if that cannot be told.
func (v *view) ownsUnit() (bool, error) {
	if why := v.host.Process.Unknown; why != "" && v.elsewhere == "" {
		return false, fmt.Errorf("%s. %s", why, v.host.Remedy)
	}
	return v.elsewhere == "", nil
}

func (systemd) stop(v *view, g grace) (script, error) {
	if owns, err := v.ownsUnit(); !owns {
		return nil, err
	}
	return script{call("remove", v.firstStartFile()), call("stop_unit", v.Unit, string(g))}, nil
}

// clear writes the drop-in before it disables the variables. A unit that started without them would use its default data dir.
func (systemd) clear(v *view) (script, error) {
	if owns, err := v.ownsUnit(); !owns {
		return nil, err
	}
	u := v.survey.unit(v.Unit)
	commands := script{call("remove", v.firstStartFile())}
	if u.exists() && !u.masked() || v.survey.has("file", v.dropIn()) {
		commands.feed(v.retiredDropIn(), "write", v.dropIn(), "644")
	}
	commands.call("remove", v.stoppedDropIn())
	if u.exists() && !u.masked() {
		commands.call("disable_unit", v.Unit)
	}
	for _, d := range v.activeEnvFiles(u) {
		if d.path != v.firstStartFile() {
			commands.unchanged(d)
			commands.keep(v.folder, d)
			commands.rewrite(d, disabled(d.content))
		}
	}
	return commands, nil
}
