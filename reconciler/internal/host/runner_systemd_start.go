package host

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/quorate/quorate/reconciler/internal/etcd/setup"
	"github.com/quorate/quorate/reconciler/internal/host/envfile"
	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/host/tlsfile"
	"github.com/quorate/quorate/reconciler/internal/world"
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

// dropInText sets Type=simple, because with Type=notify a member without a quorum would hold up the boot and be killed for it. The
// second environment file has the variables of a first start. systemd reads that file before ExecStartPost deletes it.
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

func (systemd) start(ctx context.Context, s *session, v *view, launch world.Launch) (script, error) {
	u := v.survey.unit(v.Unit)
	program, binary, err := s.driver.program(ctx, v.memberHost, launch.Config.Binary)
	if err != nil {
		return nil, err
	}
	configure, err := v.editOwnFiles(ctx, program, binary, launch)
	if configure == nil && err == nil {
		configure, err = v.takeOver(ctx, program, launch)
	}
	if err != nil {
		return nil, err
	}

	commands := script{v.stillVacant()}
	if u.idle() {
		commands.act("still_idle", v.Unit)
	} else {
		// No etcd uses the data dir and the unit is not idle, so the unit is in a crash loop.
		commands.act("stop_unit", v.Unit, string(etcdGrace))
	}
	commands = append(commands, knowsSettings(program, launch.Config.Settings))
	commands.call("owner_of_unit", v.Unit)
	if v.etcd != nil && !u.owns(v.etcd) {
		// The unit takes over an etcd that was started by hand, perhaps as root.
		certificates, keys := tlsfile.Paths(launch.Config.TLS)
		commands.call("may_use", "-x", program, path.Dir(v.dir.Data))
		commands.call("may_use", slices.Concat([]string{"-r"}, certificates, keys)...)
	}
	commands.act("give_data", v.logFolder())
	commands.act("give_logs", logFiles(launch.Config.Settings)...)
	commands = append(commands, configure.files...)
	commands.act("remove", v.stoppedDropIn())
	commands.act("enable_unit", v.Unit)
	commands.record(v.folder.LaunchFile(&records.Launch{Flags: lasting(configure.flags)}))
	commands.record(v.folder.ConfigFile(&launch.Config))
	commands.act("remove", v.firstStartFile())
	if len(configure.firstStart) > 0 {
		commands.feed(configure.firstStart, "write", v.firstStartFile(), "600")
	}
	commands.act("start_unit", v.Unit, v.firstStartFile())
	return commands, nil
}

// unitConfig is how a unit is made to start etcd: the commands that write its files, the flags that etcd then has,
// and the content of the file of a first start.
type unitConfig struct {
	files      script
	flags      map[string]string
	firstStart []byte
}

// editOwnFiles changes the declared settings in the files that the unit has. It returns nil if that cannot be done.
func (v *view) editOwnFiles(ctx context.Context, program string, binary world.Binary, launch world.Launch) (*unitConfig, error) {
	if own := v.host.UnitFiles; !own.Edited() || unfit(v.DataDir+v.logFolder(), "") {
		return nil, nil
	}
	want, err := v.flags(ctx, launch)
	if err != nil {
		return nil, err
	}
	o := v.ownUnit()
	config := &unitConfig{flags: o.edit(program, binary, want, launch)}
	if config.flags == nil {
		return nil, nil
	}
	if config.files = o.commands(); len(launch.Peers) > 0 {
		config.firstStart = []byte("# While this file exists, etcd may start without a log.\n")
	}
	return config, nil
}

// takeOver puts all of etcd's settings in etcd.envFile, and replaces the unit's command and environment.
func (v *view) takeOver(ctx context.Context, program string, launch world.Launch) (*unitConfig, error) {
	u := v.survey.unit(v.Unit)
	env, err := v.survey.document(v.EnvFile)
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
	config := &unitConfig{flags: setup.Flags(nil, always)}
	maps.Copy(always, u.otherVariables())
	alwaysText, err := envfile.Render(always)
	if err != nil {
		return nil, err
	}
	if config.firstStart, err = envfile.Render(once); err != nil {
		return nil, err
	}
	if obstacle := v.envFileObstacle(); obstacle != nil {
		return nil, obstacle.Err()
	}
	commands := &config.files
	commands.unchanged(env)
	if !v.wrote(v.EnvFile) {
		commands.keep(v.folder, env)
	}
	commands.rewrite(env, append([]byte(v.header()), alwaysText...))
	commands.feed(dropIn, "write", v.dropIn(), "644")
	v.commentOutOverrides(commands, lasting(config.flags))
	v.markUnread(commands)
	if !u.written() {
		commands.feed([]byte(header+v.Unit+". The command is in a drop-in.\n"+unitText), "write", v.unitFile(), "644")
	}
	return config, nil
}

// knowsSettings is the command that has etcd parse the settings as flags. The unit
// passes them as variables, and etcd ignores a misspelt variable.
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

// unitWord quotes a path as one word of a unit's setting.
func unitWord(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(text) + `"`
}

// unfit reports whether a unit's setting cannot hold the text: it has one of the
// given characters, a control character, or space at either end.
func unfit(text, characters string) bool {
	return strings.ContainsAny(text, characters) || strings.ContainsFunc(text, unicode.IsControl) || text != strings.TrimSpace(text)
}

func (v *view) activeDropIn(program string) ([]byte, error) {
	if unfit(program, `"'\`) {
		return nil, fmt.Errorf("systemd cannot run %q, since the path has quotes, backslashes or control characters; install etcd under a path without those characters", program)
	}
	literal := strings.NewReplacer("%", "%%").Replace
	return fmt.Appendf([]byte(v.header()), dropInText, v.volumes(),
		literal(v.EnvFile), literal(strings.ReplaceAll(v.firstStartFile(), `\`, `\\`)), unitWord(program), unitWord(v.firstStartFile())), nil
}

// volumes is the value of RequiresMountsFor.
func (v *view) volumes() string {
	var volumes []string
	resolved, _ := v.survey.Resolve(v.dir.Data)
	for _, dir := range []string{v.dir.Data, resolved, v.dir.SeparateWAL(), v.logFolder()} {
		// If a unit cannot name the folder, the nearest folder above it that can be named stands in.
		for unfit(dir, `\`) {
			dir = path.Dir(dir)
		}
		if dir != "" && !slices.Contains(volumes, unitWord(dir)) {
			volumes = append(volumes, unitWord(dir))
		}
	}
	return strings.Join(volumes, " ")
}
