package remote

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/envfile"
	"github.com/quorate/quorate/reconciler/internal/setup"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// edited is world.Host.Edited.
func edited(running, next *world.Setup) []string {
	if running == nil || next == nil {
		return nil
	}
	has, gets := lasting(running.Flags), lasting(next.Flags)
	names := slices.AppendSeq(slices.Collect(maps.Keys(has)), maps.Keys(gets))
	slices.Sort(names)
	// A value that only the kubelet or a shell can work out is not known to differ.
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return has[name] == gets[name] || strings.Contains(gets[name], "$") })
}

// override is a directive that outranks Quorate's environment file, in its own drop-in or in one that is read later.
type override struct {
	file  document
	name  string
	flags map[string]string
}

// directive matches a setting of a unit with its continuation lines.
var directive = regexp.MustCompile(`(?m)^[ \t]*(ExecStart|EnvironmentFile)[ \t]*=[ \t]*((?:.*\\\n)*.*)`)

// overrides reads the files themselves, since systemd shows nothing of an edit until it is reloaded.
func (v *view) overrides() []override {
	var found []override
	for _, name := range v.survey.subjects("file") {
		if path.Dir(name) != path.Dir(v.dropIn()) || name < v.dropIn() {
			continue
		}
		file, _ := v.survey.document(name)
		for _, match := range directive.FindAllStringSubmatch(string(file.content), -1) {
			o, value := override{file: file, name: match[1]}, strings.TrimSpace(strings.ReplaceAll(match[2], "\\\n", " "))
			if o.name == "ExecStart" {
				words := strings.Fields(value)
				if at := slices.IndexFunc(words, func(word string) bool { return strings.HasPrefix(word, "--") }); at > 0 {
					o.flags = setup.Flags(rejoin(words[at:]), nil)
				}
			} else if source := strings.TrimPrefix(value, "-"); path.IsAbs(source) && source != v.EnvFile && source != v.firstStartFile() {
				v.survey.need("file", source)
				content, _ := v.survey.readFile(source)
				o.flags = setup.Flags(nil, envfile.Parse(content))
			}
			found = append(found, o)
		}
	}
	return found
}

func overridden(configured *world.Setup, overrides []override) *world.Setup {
	if configured == nil {
		return nil
	}
	next := &world.Setup{Flags: map[string]string{}}
	maps.Copy(next.Flags, configured.Flags)
	for _, o := range overrides {
		maps.Copy(next.Flags, o.flags)
	}
	return next
}

// disarm gives the orders that comment out what would override any of the flags. A
// directive goes with the others of its name in that file, since one of them may be a reset.
func (v *view) disarm(orders *script, flags map[string]string) {
	byFile := map[string][]override{}
	for _, o := range v.overrides() {
		if o.file.path != v.dropIn() {
			byFile[o.file.path] = append(byFile[o.file.path], o)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byFile)) {
		file, clashes := byFile[name][0].file, map[string]bool{}
		for _, o := range byFile[name] {
			for flag := range o.flags {
				_, given := flags[flag]
				clashes[o.name] = clashes[o.name] || given
			}
		}
		content := directive.ReplaceAllStringFunc(string(file.content), func(line string) string {
			if !clashes[directive.FindStringSubmatch(line)[1]] {
				return line
			}
			return "# " + strings.ReplaceAll(line, "\n", "\n# ")
		})
		if content != string(file.content) {
			orders.keep(v.folder, file)
			orders.rewrite(file, []byte(content))
		}
	}
}
