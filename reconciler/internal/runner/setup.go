package runner

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/setup"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// SetupOf returns how an etcd that someone else started on this host runs. It is nil if that cannot be told, as without Linux's /proc.
func SetupOf(pid int) *world.Setup {
	proc := fmt.Sprintf("/proc/%d/", pid)
	t, _ := describe(pid)
	environ, err := os.ReadFile(proc + "environ")
	if err != nil || !t.isEtcd() {
		return nil
	}
	env := map[string]string{}
	for variable := range strings.SplitSeq(string(environ), "\x00") {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	cwd, _ := os.Readlink(proc + "cwd")
	absolute := func(name string) string {
		if filepath.IsAbs(name) {
			return filepath.Clean(name)
		}
		return filepath.Join(cwd, name)
	}
	// A link to the program is the name that outlasts an upgrade.
	found, args := &world.Setup{Binary: t.args[0]}, t.args[1:]
	if len(args) > 0 && args[0] == builtinCommand {
		found.Binary, args = schema.BuiltinBinary, args[1:]
	} else if !filepath.IsAbs(found.Binary) {
		exe, _ := os.Readlink(proc + "exe")
		found.Binary = strings.TrimSuffix(exe, " (deleted)")
	}
	if found.Flags = setup.Flags(args, env); found.Flags["config-file"] != "" {
		if found.Flags, err = configFile(absolute(found.Flags["config-file"])); err != nil {
			return nil
		}
	}
	for flag, value := range found.Flags {
		if strings.HasSuffix(flag, "-file") && value != "" {
			found.Flags[flag] = absolute(value)
		}
	}
	return found
}

func configFile(path string) (map[string]string, error) {
	file, err := host.OpenRegular(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	return setup.ConfigFile(content)
}
