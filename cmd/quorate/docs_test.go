package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func pages(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob(top + "docs/*/*.md")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no docs: %v", err)
	}
	return append(paths, top+"README.md")
}

var (
	fenced     = regexp.MustCompile("(?ms)^ *```.*?\n(.*?)^ *```$")
	inlineCode = regexp.MustCompile("`([^`]+)`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
)

func prose(page string) string { return fenced.ReplaceAllString(page, "") }

func TestLinksLeadSomewhere(t *testing.T) {
	for _, path := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(prose(readFile(t, path)), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			target := path
			if file != "" {
				target = filepath.Join(filepath.Dir(path), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", path, err)
			} else if anchor != "" && !slices.Contains(anchors(readFile(t, target)), anchor) {
				t.Errorf("%s: no heading is at %s", path, match[1])
			}
		}
	}
}

// anchors are made as GitHub makes them.
func anchors(page string) (slugs []string) {
	for _, match := range heading.FindAllStringSubmatch(prose(page), -1) {
		slugs = append(slugs, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return slugs
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	readme := readFile(t, top+"README.md")
	for _, path := range pages(t) {
		if name := strings.TrimPrefix(path, top); name != "README.md" && !strings.Contains(readme, "]("+name+")") {
			t.Errorf("README.md has no link to %s", name)
		}
	}
}

// snippets are a page's lines of code, and its code spans.
func snippets(page string) (code []string) {
	for _, block := range fenced.FindAllStringSubmatch(page, -1) {
		code = slices.AppendSeq(code, strings.Lines(strings.ReplaceAll(block[1], "\\\n", " ")))
	}
	for _, span := range inlineCode.FindAllStringSubmatch(prose(page), -1) {
		code = append(code, strings.ReplaceAll(span[1], "\n", " "))
	}
	return code
}

var (
	invocation = regexp.MustCompile("(?:^\\s*|\\$ |[&;|] |until |`)quorate ((?:\"[^\"]*\"|[^&;|>#`\"])+)")
	word       = regexp.MustCompile(`"[^"]*"|\S+`)
)

func invocations(code string) (lines [][]string) {
	for _, match := range invocation.FindAllStringSubmatch(code, -1) {
		var words []string
		for _, w := range word.FindAllString(match[1], -1) {
			words = append(words, strings.Trim(w, `"[]`))
		}
		lines = append(lines, words)
	}
	return lines
}

// parse takes a command line as far as it goes without running it. As in prose, a value may be left out, or be a word in capitals.
func parse(words []string) error {
	root := newRoot()
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	cmd, args, err := root.Find(words)
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	var concrete []string
	for i := 0; i < len(args); i++ {
		flag := cmd.Flag(strings.TrimPrefix(args[i], "--"))
		switch {
		case !strings.HasPrefix(args[i], "--") || flag == nil || flag.NoOptDefVal != "":
			concrete = append(concrete, args[i])
		case i+1 == len(args) || strings.HasPrefix(args[i+1], "--"):
		case strings.Trim(args[i+1], "ABCDEFGHIJKLMNOPQRSTUVWXYZ,") == "":
			i++
		default:
			concrete = append(concrete, args[i])
		}
	}
	if err := cmd.ParseFlags(concrete); err != nil {
		return err
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}

func TestEveryCommandInTheManualParses(t *testing.T) {
	code := map[string][]string{}
	for _, path := range pages(t) {
		code[path] = snippets(readFile(t, path))
	}
	code["the alerts"] = snippets(readFile(t, top+"examples/prometheus/alerts.yml"))
	for _, cmd := range listed(newRoot()) {
		code["the help of "+cmd.Name()] = snippets(fmt.Sprintf("```\n%s\n```", cmd.Example))
	}
	count := 0
	for place, lines := range code {
		for _, words := range invocations(strings.Join(lines, ";\n; ")) {
			if count++; len(words) == 0 || words[0] == "builtin-etcd" || words[0] == "{{" {
				// The one has etcd's own flags, and the other is a template.
				continue
			}
			if err := parse(words); err != nil {
				t.Errorf("%s: quorate %s: %v", place, strings.Join(words, " "), err)
			}
		}
	}
	if count < 100 {
		t.Errorf("found only %d commands", count)
	}
	for _, wrong := range []string{"aply lab", "plan --force", "plan a b", "plan -o yaml", "watch --poll soon", "probe lab"} {
		if parse(strings.Fields(wrong)) == nil {
			t.Errorf("%q passes", wrong)
		}
	}
}
