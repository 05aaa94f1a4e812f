package remote

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/envfile"
	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// unit is what systemctl shows of a service. A property may come several times.
type unit struct {
	survey     *survey
	name       string
	properties map[string][]string
}

func (s *survey) unit(name string) unit {
	u := unit{s, name, map[string][]string{}}
	for _, line := range s.lines("unit", name) {
		property, value, _ := strings.Cut(line, "=")
		u.properties[property] = append(u.properties[property], value)
	}
	return u
}

func (u unit) get(property string) string { return strings.Join(u.properties[property], " ") }

// has is false for a property that is empty or 0.
func (u unit) has(property string) bool { return u.get(property) != "" && u.get(property) != "0" }

func (u unit) exists() bool { return u.has("LoadState") && u.get("LoadState") != "not-found" }
func (u unit) masked() bool { return u.get("LoadState") == "masked" }

// written is false for one that systemd made up, as it does from an init script. That cannot be enabled.
func (u unit) written() bool {
	return u.exists() && u.get("UnitFileState") != "generated" && u.get("UnitFileState") != "transient"
}

func (u unit) waitingToRestart() bool { return strings.HasPrefix(u.get("SubState"), "auto-restart") }

// idle is true if it has no process, and systemd has no plan to give it one.
func (u unit) idle() bool {
	return slices.Contains([]string{"", "inactive", "failed"}, u.get("ActiveState")) && !u.has("Job")
}

// owns is true of its main process, and of that one's children.
func (u unit) owns(t *task) bool { return t.pid == u.get("MainPID") || t.unit() == u.name }

// envFiles returns the files that it reads.
func (u unit) envFiles() []string {
	var files []string
	for _, value := range slices.Concat(u.properties["EnvironmentFiles"], u.properties["EnvironmentFile"]) {
		if at := strings.LastIndex(value, " ("); at > 0 {
			files = append(files, value[:at])
		}
	}
	return files
}

// everyEnvFile also has those that a drop-in has put out of use.
func (u unit) everyEnvFile() []string {
	name := strings.TrimSuffix(u.name, ".service")
	prefix, instance, _ := strings.Cut(name, "@")
	specifiers := strings.NewReplacer("%%", "%", "%n", u.name, "%N", name, "%p", prefix, "%P", prefix, "%i", instance, "%I", instance, "%E", "/etc")
	files := u.envFiles()
	for _, line := range u.survey.lines("env-files", u.name) {
		if file := specifiers.Replace(strings.TrimSpace(line)); path.IsAbs(file) && !slices.Contains(files, file) {
			u.survey.need("file", file)
			files = append(files, file)
		}
	}
	return files
}

var quotedWord = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)

func (u unit) environment() map[string]string {
	env := map[string]string{}
	for _, word := range quotedWord.FindAllString(u.get("Environment"), -1) {
		if plain, err := strconv.Unquote(strings.NewReplacer(`\\`, `\\`, `\$`, "$", "\\`", "`").Replace(word)); err == nil {
			word = plain
		}
		if name, value, ok := strings.Cut(word, "="); ok {
			env[name] = value
		}
	}
	for _, file := range u.envFiles() {
		content, _ := u.survey.readFile(file)
		maps.Copy(env, envfile.Parse(content))
	}
	return env
}

var (
	commandLine = regexp.MustCompile(`argv\[\]=(.*?) ; ignore_errors=`)
	// reference is a variable in a command: inside a word, or as words of its own.
	reference = regexp.MustCompile(`\$\{(\w+)\}|(?:^| )\$(\w+)\b`)
)

func (u unit) command() string {
	if found := commandLine.FindStringSubmatch(u.get("ExecStart")); found != nil {
		return found[1]
	}
	return ""
}

// setup is what it would start etcd with, or nil if that cannot be told.
func (u unit) setup() *world.Setup {
	env := u.environment()
	words := strings.Split(reference.ReplaceAllStringFunc(u.command(), func(text string) string {
		space, _, _ := strings.Cut(text, "$")
		return space + env[strings.Trim(text, " ${}")]
	}), " ")
	if slices.ContainsFunc(u.envFiles(), u.survey.isOurs) && !strings.Contains(u.command(), " -") {
		// Quorate's own drop-in names a program of any name, and nothing else.
		flags, err := u.survey.merged(nil, env, "", "")
		if err != nil {
			return nil
		}
		return &world.Setup{Binary: u.command(), Flags: flags}
	}
	// A shell or a container runtime may come first, and have an option that ends in "etcd".
	at := -1
	for i, word := range words {
		if !strings.ContainsAny(word, "=:") && runner.IsEtcd([]string{word}) && (i == 0 || at < 0 && path.IsAbs(word) && !strings.HasPrefix(words[i-1], "--")) {
			at = i
		}
	}
	if at < 0 {
		return nil
	}
	flags, err := u.survey.merged(rejoin(words[at+1:]), env, "", strings.TrimLeft(u.get("WorkingDirectory"), "-!"))
	if err != nil {
		return nil
	}
	return &world.Setup{Binary: words[at], Flags: flags}
}

// rejoin mends the arguments that had spaces, which systemctl shows without their quotes. etcd takes nothing but flags.
func rejoin(words []string) []string {
	var args []string
	for _, word := range words {
		last := len(args) - 1
		switch {
		case word == "":
		case last < 0 || strings.HasPrefix(word, "-"):
			args = append(args, word)
		case strings.Contains(args[last], "="):
			args[last] += " " + word
		default:
			args[last] += "=" + word
		}
	}
	for i, arg := range args {
		// These quotes were meant for a shell.
		if name, value, ok := strings.Cut(arg, "="); ok && len(value) > 1 && strings.ContainsAny(value[:1], `"'`) && value[0] == value[len(value)-1] {
			args[i] = name + "=" + value[1:len(value)-1]
		}
	}
	return args
}

// otherVariables returns what its environment has besides etcd's configuration, such as GOMAXPROCS.
func (u unit) otherVariables() map[string]string {
	env := u.environment()
	for _, found := range reference.FindAllStringSubmatch(u.command(), -1) {
		delete(env, found[1]+found[2])
	}
	maps.DeleteFunc(env, func(name, value string) bool {
		_, unfit := envfile.Render(map[string]string{name: value})
		return configures(name, value) || unfit != nil
	})
	return env
}

// configures is true of a variable that is a setting of etcd's, or that holds its flags.
func configures(name, value string) bool {
	return strings.HasPrefix(name, "ETCD_") && name != "ETCD_UNSUPPORTED_ARCH" || strings.HasPrefix(strings.TrimSpace(value), "--")
}
