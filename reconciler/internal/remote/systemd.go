package remote

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/quorate/quorate/reconciler/internal/envfile"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/setup"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// header begins each file that Quorate writes for a unit. The unit's name follows.
	header = "# Written by Quorate for "
	// retiredMark begins the line of a drop-in that names the data dir whose member was retired.
	retiredMark = "# Retired: "
	// etcdGrace covers the seven seconds for which a leader tries to hand over.
	etcdGrace = "10"
)

const unitText = `
[Unit]
Description=etcd
Documentation=https://etcd.io/docs/

[Service]
User=etcd
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target
`

// With Type=notify, a member without a quorum would hold up the boot, and be killed for it.
// systemd reads the first start's file before it runs the command that deletes it.
const dropInText = `
[Unit]
Wants=network-online.target
After=network-online.target
RequiresMountsFor=%s

[Service]
Type=simple
Environment=
EnvironmentFile=
EnvironmentFile=%s
EnvironmentFile=-%s
ExecStart=
ExecStart=%s
ExecStartPost=
ExecStartPost=-+/bin/rm -f %s
Restart=on-failure
RestartSec=5
`

// A mask is impossible for a unit in /etc/systemd/system, and would fail the units that require this one.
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

func (p place) unitFile() string { return "/etc/systemd/system/" + p.Unit }

// dropIn is named to be read last.
func (p place) dropIn() string { return p.unitFile() + ".d/zz-quorate.conf" }

// firstStartFile is in memory, so that it cannot outlast a reboot.
func (p place) firstStartFile() string { return "/run/quorate/" + p.Unit + ".first-start" }

func (p place) header() string { return header + p.Unit + ". Changes are lost at its next start.\n" }

func (p place) retiredDropIn() []byte {
	return []byte(p.header() + retiredMark + strconv.Quote(p.dir.Data) + "\n" + retiredText)
}

func (s *survey) isOurs(file string) bool { return strings.HasPrefix(s.text("file", file), header) }

func journalCommand(unit string) string { return "journalctl -u " + world.ShellWord(unit) }

func (systemd) calls(p place) (before, after script) {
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
		v.unknown("systemd does not answer: "+runner.OneLine(s.text("error", v.Unit)), "Mend systemd on the host, or choose another etcd.runner.")
		return
	}
	configured := u.setup()
	if dir := v.retiredFor(); dir != "" {
		v.isElsewhere(&world.Setup{Flags: map[string]string{"data-dir": dir}})
	}
	own := v.user != nil && u.owns(v.user)
	// What the unit runs now counts for more than what it would run next.
	tasks := s.tasks()
	if at := slices.IndexFunc(tasks, func(t *task) bool { return t.isEtcd() && u.owns(t) }); at >= 0 && !own {
		configured = cmp.Or(tasks[at].setup(), configured)
	}
	if !own && v.isElsewhere(configured) || v.elsewhere != "" {
		if !u.idle() {
			v.unknown(fmt.Sprintf("%s runs an etcd with the data dir %s, not %s", v.Unit, v.elsewhere, v.DataDir),
				fmt.Sprintf("If that is this node's member, set its etcd.dataDir to %q. If it is not needed, run `systemctl disable --now %s` on the host.", v.elsewhere, world.ShellWord(v.Unit)))
		}
		return
	}
	v.host.Armed = len(v.activeEnvFiles(u)) > 0 || u.exists() && !u.masked() && (v.retiredFor() == "" || u.get("UnitFileState") == "enabled")
	v.host.Setup = cmp.Or(v.host.Setup, configured)
	found := &v.host.Process
	if u.exists() && (own || v.user == nil) {
		found.Log = journalCommand(v.Unit)
	}
	overrides := v.overrides()
	switch {
	case v.user != nil:
		found.Managed = own && v.launchedWith(v.host.Setup)
		if own {
			v.host.Edited = edited(v.host.Setup, overridden(configured, overrides))
		}
	case u.idle() || u.waitingToRestart() || u.has("NRestarts"):
		// In a crash loop, only a process that has got as far as its files counts.
		found.Returning = !u.idle()
		if u.has("ExecMainStartTimestampMonotonic") && v.retiredFor() == "" {
			found.LastWords, v.ended = v.unitWords(u), u.get("ExecMainStartTimestampMonotonic")
		}
	case configured == nil && v.retiredFor() == "":
		v.unknown(fmt.Sprintf("%s is active, but no etcd uses %s, and its command does not say which data dir it has", v.Unit, v.DataDir),
			fmt.Sprintf("Correct etcd.dataDir or etcd.unit, or run `systemctl disable --now %s` on the host.", world.ShellWord(v.Unit)))
	default:
		found.Running, found.Managed = true, v.launchedWith(configured)
		found.PID, _ = strconv.Atoi(u.get("MainPID"))
	}
}

func (v *view) launchedWith(found *world.Setup) bool {
	return found != nil && v.records.Config != nil && v.records.Launch != nil && maps.Equal(lasting(found.Flags), v.records.Launch.Flags)
}

// activeEnvFiles returns the unit's files, in use or overridden, that have settings of etcd's.
func (v *view) activeEnvFiles(u unit) []document {
	files := u.everyEnvFile()
	if strings.HasPrefix(v.survey.text("file", v.EnvFile), v.header()) {
		files = append(files, v.EnvFile)
	}
	slices.Sort(files)
	var active []document
	for _, file := range slices.Compact(files) {
		if d, _ := v.survey.document(file); !bytes.Equal(disabled(d.content), d.content) {
			active = append(active, d)
		}
	}
	return active
}

func disabled(content []byte) []byte {
	values := envfile.Parse(content)
	return envfile.Disable(content, func(name string) bool { return configures(name, values[name]) })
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
		// systemd notes the time just after it forks, so its child's failure to execute can come before that.
		if strings.HasPrefix(entry.Program, "(") {
			entry.At += 100_000
		}
		return runner.JournalLine(entry.Priority, entry.Message), entry.At >= started
	})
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

func (systemd) start(ctx context.Context, s *Session, v *view, launch world.Launch) (script, error) {
	u := v.survey.unit(v.Unit)
	if u.masked() {
		return nil, fmt.Errorf("%s is masked; if etcd may run there, run `systemctl unmask %s` on the host", v.Unit, world.ShellWord(v.Unit))
	}
	env, err := v.survey.document(v.EnvFile)
	if err != nil {
		return nil, err
	}
	ours := bytes.HasPrefix(env.content, []byte(v.header()))
	if !ours && v.survey.isOurs(v.EnvFile) {
		return nil, fmt.Errorf("%s is in use for another unit than %s; give each its own etcd.envFile", v.EnvFile, v.Unit)
	}
	program, _, err := s.driver.program(ctx, v.place, launch.Config.Binary)
	if err != nil {
		return nil, err
	}
	dropIn, err := v.activeDropIn(program)
	if err != nil {
		return nil, err
	}
	always, once, err := v.variables(ctx, launch)
	if err != nil {
		return nil, err
	}
	record := &host.Launch{Flags: lasting(setup.Flags(nil, always))}
	maps.Copy(always, u.otherVariables())
	alwaysText, err := envfile.Render(always)
	if err != nil {
		return nil, err
	}
	onceText, err := envfile.Render(once)
	if err != nil {
		return nil, err
	}

	orders := script{v.stillVacant(), call("still_idle", v.Unit), knowsSettings(program, launch.Config.Settings)}
	if !u.idle() {
		// It is in a crash loop.
		orders[1] = call("stop_unit", v.Unit, etcdGrace)
	}
	orders.unchanged(env)
	orders.call("owner_of_unit", v.Unit)
	orders.call("give_data", v.logFolder())
	if !ours {
		orders.keep(v.folder, env)
	}
	orders.rewrite(env, append([]byte(v.header()), alwaysText...))
	orders.feed(dropIn, "write", v.dropIn(), "644")
	v.disarm(&orders, record.Flags)
	if !u.written() {
		orders.feed([]byte(header+v.Unit+". The command is in a drop-in.\n"+unitText), "write", v.unitFile(), "644")
	}
	orders.call("enable_unit", v.Unit)
	orders.record(v.folder.LaunchFile(record))
	orders.record(v.folder.ConfigFile(&launch.Config))
	orders.call("remove", v.firstStartFile())
	if len(once) > 0 {
		orders.feed(onceText, "write", v.firstStartFile(), "600")
	}
	orders.call("start_unit", v.Unit, v.firstStartFile())
	return orders, nil
}

// knowsSettings has etcd parse the settings as flags. As variables, it would ignore a misspelt one.
func knowsSettings(program string, settings map[string]string) string {
	args := []string{program}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		args = append(args, "--"+name+"="+settings[name])
	}
	return call("parses", args...)
}

// variables returns what etcd is always started with, and what overrides that for this start alone.
func (v *view) variables(ctx context.Context, launch world.Launch) (always, once map[string]string, err error) {
	first, err := v.flags(ctx, launch)
	if err != nil {
		return nil, nil, err
	}
	later, err := v.flags(ctx, world.Launch{Config: launch.Config})
	always, once = map[string]string{}, map[string]string{}
	for name, value := range later {
		always[setup.Variable(name)] = value
	}
	for name, value := range first {
		if value != later[name] {
			once[setup.Variable(name)] = value
		}
	}
	return always, once, err
}

// unitWord is a path as one word of a unit's setting.
func unitWord(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(text) + `"`
}

func (v *view) activeDropIn(program string) ([]byte, error) {
	unfit := func(text, characters string) bool {
		return strings.ContainsAny(text, characters) || strings.ContainsFunc(text, unicode.IsControl) || text != strings.TrimSpace(text)
	}
	if unfit(program, `"'\`) {
		return nil, fmt.Errorf("systemd cannot run %q, for its quotes, backslashes or control characters; install etcd under a plainer path", program)
	}
	if unfit(v.EnvFile, `*?[\`) {
		return nil, fmt.Errorf("systemd cannot read %q, which it would take for a pattern or cut short; choose a plainer etcd.envFile", v.EnvFile)
	}
	var volumes []string
	resolved, _ := v.survey.Resolve(v.dir.Data)
	for _, dir := range []string{v.dir.Data, resolved, v.dir.SeparateWAL(), v.logFolder()} {
		// What a unit cannot name is on the volume of a folder above it.
		for unfit(dir, `\`) {
			dir = path.Dir(dir)
		}
		if dir != "" && !slices.Contains(volumes, unitWord(dir)) {
			volumes = append(volumes, unitWord(dir))
		}
	}
	literal := strings.NewReplacer("%", "%%").Replace
	return fmt.Appendf([]byte(v.header()), dropInText, strings.Join(volumes, " "),
		literal(v.EnvFile), literal(strings.ReplaceAll(v.firstStartFile(), `\`, `\\`)), unitWord(program), unitWord(v.firstStartFile())), nil
}

// ownsUnit fails if it cannot be told whether the unit is the site's.
func (v *view) ownsUnit() (bool, error) {
	if why := v.host.Process.Unknown; why != "" && v.elsewhere == "" {
		return false, fmt.Errorf("%s. %s", why, v.host.Remedy)
	}
	return v.elsewhere == "", nil
}

func (systemd) stop(v *view) (script, error) {
	if owns, err := v.ownsUnit(); !owns {
		return nil, err
	}
	return script{call("remove", v.firstStartFile()), call("stop_unit", v.Unit, etcdGrace)}, nil
}

// clear writes the drop-in first. Without its variables, a unit falls back on a data dir that is not the site's.
func (systemd) clear(v *view) (script, error) {
	if owns, err := v.ownsUnit(); !owns {
		return nil, err
	}
	u := v.survey.unit(v.Unit)
	orders := script{call("remove", v.firstStartFile())}
	if u.exists() && !u.masked() || v.survey.has("file", v.dropIn()) {
		orders.feed(v.retiredDropIn(), "write", v.dropIn(), "644")
	}
	if u.exists() && !u.masked() {
		orders.call("disable_unit", v.Unit)
	}
	for _, d := range v.activeEnvFiles(u) {
		if d.path != v.firstStartFile() {
			orders.unchanged(d)
			orders.keep(v.folder, d)
			orders.rewrite(d, disabled(d.content))
		}
	}
	return orders, nil
}
