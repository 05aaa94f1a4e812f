package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// names maps each problem code, or each action, to a file that has it.
type names map[string]string

// spelledOut finds the codes and actions in the product's source. Each is a constant, a field of a literal,
// or the second argument of one of the loader's three ways to report.
func spelledOut(t *testing.T) (codes, actions names) {
	t.Helper()
	codes, actions = names{}, names{}
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != top && (strings.HasPrefix(entry.Name(), ".") || strings.HasSuffix(entry.Name(), "test")) {
			return filepath.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		note := func(label string, value ast.Expr) {
			literal, ok := value.(*ast.BasicLit)
			if !ok {
				return
			}
			switch text, _ := strconv.Unquote(literal.Value); {
			case text == "":
			case codeLabel.MatchString(label):
				codes[text] = path
			case strings.HasSuffix(label, "Action") && strings.Contains(text, "."):
				actions[text] = path
			}
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch n := node.(type) {
			case *ast.ValueSpec:
				for i, value := range n.Values {
					if note(n.Names[i].Name, value); n.Type != nil {
						note(types.ExprString(n.Type), value)
					}
				}
			case *ast.KeyValueExpr:
				note(types.ExprString(n.Key), n.Value)
			case *ast.AssignStmt:
				note(types.ExprString(n.Lhs[0]), n.Rhs[0])
			case *ast.CallExpr:
				if strings.HasPrefix(path, top+"schema") && len(n.Args) > 1 && reporter.MatchString(types.ExprString(n.Fun)) {
					note("Code", n.Args[1])
				}
			}
			return true
		})
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return codes, actions
}

var (
	codeLabel = regexp.MustCompile(`(^|\.)[cC]ode$|^code[A-Z]`)
	reporter  = regexp.MustCompile(`\.(fail|warn)$|^faultAt$`)
	tableRow  = regexp.MustCompile("(?m)^\\| (`[^|]+) \\|(.*)\\|$")
)

// rows maps each name in the first column of a page's tables to the other cells.
func rows(page string) map[string][]string {
	cells := map[string][]string{}
	for _, row := range tableRow.FindAllStringSubmatch(page, -1) {
		for _, name := range inlineCode.FindAllStringSubmatch(row[1], -1) {
			cells[name[1]] = strings.Split(row[2], " | ")
		}
	}
	return cells
}

func TestEveryCodeAndActionIsInTheManual(t *testing.T) {
	codes, actions := spelledOut(t)
	problems, commands := rows(readFile(t, top+"docs/reference/problems.md")), rows(readFile(t, top+"docs/reference/commands.md"))
	mistakes := rows(readFile(t, top+"docs/reference/configuration.md"))
	for code, path := range codes {
		if strings.HasPrefix(path, top+"schema") {
			if mistakes[code] == nil {
				t.Errorf("docs/reference/configuration.md has no row for %s, of %s", code, path)
			}
		} else if cells := problems[code]; len(cells) != 2 || slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) == "" }) {
			t.Errorf("docs/reference/problems.md has no row with a cause and a remedy for %s, of %s", code, path)
		}
	}
	// This also shows that the search above still finds what there is.
	for code := range problems {
		if codes[code] == "" {
			t.Errorf("docs/reference/problems.md has %s, which is not in the source", code)
		}
	}
	for action, path := range actions {
		if commands[action] == nil {
			t.Errorf("docs/reference/commands.md has no row for %s, of %s", action, path)
		}
	}
	if actions["member.add"] == "" {
		t.Errorf("found too few actions: %v", actions)
	}
}
