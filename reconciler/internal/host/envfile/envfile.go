// Package envfile reads and edits files of environment variables: systemd's
// EnvironmentFile, and the shell fragments that vendors source.
//
// The two disagree on some lines, such as `A=1 B=2`. A line that only a shell
// could mean, because it exports, is read as a shell would, and any other as
// systemd does. Nothing is ever expanded.
package envfile

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// longestVariable is the most that Linux passes to a program as one NAME=value.
const longestVariable = 128<<10 - 1

var (
	validName  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	plainValue = regexp.MustCompile(`^[A-Za-z0-9_./:,=@+-]*$`)
	escaper    = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", `$`, `\$`)
)

// Parse returns the variables that content sets. The last assignment of each wins.
func Parse(content []byte) map[string]string { return parse(content, true) }

// ParseAsSystemd is Parse without the variables that a line exports, since systemd skips such a line.
func ParseAsSystemd(content []byte) map[string]string { return parse(content, false) }

func parse(content []byte, exported bool) map[string]string {
	vars := map[string]string{}
	for _, line := range scan(content) {
		for _, a := range line.assignments {
			if exported || !a.exported {
				vars[a.key] = a.value
			}
		}
	}
	return vars
}

// Set gives the last assignment of key that systemd reads a new value, or adds an assignment, and keeps every other byte.
func Set(content []byte, key, value string) []byte {
	var last *assignment
	for _, line := range scan(content) {
		for _, a := range line.assignments {
			if a.key == key && !a.exported {
				last = &a
			}
		}
	}
	if !plainValue.MatchString(value) || last != nil && bytes.HasPrefix(content[last.from:], []byte(`"`)) {
		value = `"` + escaper.Replace(value) + `"`
	}
	if last != nil {
		return splice(content, 0, len(content), []edit{{last.from, last.to, value}})
	}
	line := key + "=" + value + lineEnd(content)
	if len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		line = lineEnd(content) + line
	}
	return slices.Concat(content, []byte(line))
}

// Render returns a file, sorted by name, from which systemd and a shell read exactly vars.
// An error never quotes a value.
func Render(vars map[string]string) ([]byte, error) {
	var out bytes.Buffer
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		value := vars[name]
		switch {
		case !validName.MatchString(name):
			return nil, fmt.Errorf("%q cannot be the name of a variable; use letters, digits and underscores, and do not begin with a digit", name)
		case !utf8.ValidString(value) || strings.ContainsFunc(value, refused):
			return nil, fmt.Errorf("the value of %s has a control character or is not UTF-8 text, which systemd refuses; remove those characters", name)
		case len(name)+1+len(value) > longestVariable:
			return nil, fmt.Errorf("the value of %s has %d bytes, and no program can be given more than 128 KiB; shorten the value", name, len(value))
		case !plainValue.MatchString(value):
			value = `"` + escaper.Replace(value) + `"`
		}
		out.WriteString(name + "=" + value + "\n")
	}
	return out.Bytes(), nil
}

// refused is true of a character for which some version of systemd drops the variable, or the whole file.
func refused(r rune) bool {
	return unicode.IsControl(r) && r != '\t' && r != '\n' || unicode.Is(unicode.Noncharacter_Code_Point, r)
}

// Blank gives every assignment of keys an empty value, and keeps every other byte.
// A comment that systemd would take for the value moves to the next line.
func Blank(content []byte, keys []string) []byte {
	var edits []edit
	for _, line := range scan(content) {
		for _, a := range line.assignments {
			if !slices.Contains(keys, a.key) || a.value == "" {
				continue
			}
			if a.comment > 0 {
				edits = append(edits, edit{a.from, a.comment, lineEnd(content)})
			} else {
				edits = append(edits, edit{a.from, a.to, ""})
			}
		}
	}
	return splice(content, 0, len(content), edits)
}

// Disable comments out the assignments whose key is to be dropped, and keeps every other byte. If a shell line
// also does something else, that line is repeated below the comment without those assignments.
func Disable(content []byte, drop func(key string) bool) []byte {
	var edits []edit
	for _, line := range scan(content) {
		var cuts []edit
		for _, a := range line.assignments {
			switch {
			case !drop(a.key):
			case a.exported:
				cuts = append(cuts, edit{a.from - len("="), a.to, ""})
			default:
				cuts = append(cuts, edit{a.from - len(a.key+"="), a.to, ":"})
			}
		}
		if len(cuts) == 0 {
			continue
		}
		text := commentOut(content[line.from:line.to])
		if len(cuts) < len(line.assignments) || line.commands {
			text += lineEnd(content) + string(splice(content, line.from, line.to, cuts))
		}
		edits = append(edits, edit{line.from, line.to, text})
	}
	return splice(content, 0, len(content), edits)
}

var lineBreak = regexp.MustCompile(`\r\n|\r|\n`)

func commentOut(text []byte) string {
	return "# " + string(lineBreak.ReplaceAll(text, []byte("$0# ")))
}

func lineEnd(content []byte) string {
	if bytes.Contains(content, []byte("\r\n")) {
		return "\r\n"
	}
	return "\n"
}

// edit puts text in place of the bytes between two offsets.
type edit struct {
	from, to int
	text     string
}

// splice returns content[from:to] with edits, which are in order.
func splice(content []byte, from, to int, edits []edit) []byte {
	out := make([]byte, 0, to-from)
	for _, e := range edits {
		out = append(append(out, content[from:e.from]...), e.text...)
		from = e.to
	}
	return append(out, content[from:to]...)
}
