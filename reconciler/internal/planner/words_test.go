package planner_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// unpastable matches a command that is spelled out by hand, and so lacks the folder, and an order that names only the command's verb.
var unpastable = regexp.MustCompile(`\bquorate [a-z%]|\b([Rr]un|[Tt]hen|and) (apply|recover)( again)?([.,;]|$)`)

// TestEveryCommandInAMessageCanBePasted holds the messages to world.Command, which adds the folder and the backquotes.
func TestEveryCommandInAMessageCanBePasted(t *testing.T) {
	t.Parallel()
	for _, bad := range []string{"Attach `quorate observe`.", "ran `quorate %s`", "Raise the quota, and apply.", "Put it back; then recover."} {
		if !unpastable.MatchString(bad) {
			t.Errorf("the check lets %q pass", bad)
		}
	}
	commands := 0
	for _, root := range []string{".", "../world"} {
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if err == nil && strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				commands += checkCommands(t, path)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if commands == 0 {
		t.Error("no command was found, so the source was not read")
	}
}

// checkCommands checks the strings of one file, and returns how many commands the file builds.
func checkCommands(t *testing.T, path string) (commands int) {
	t.Helper()
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.SelectorExpr:
			if node.Sel.Name == "Command" {
				commands++
			}
		case *ast.CallExpr:
			// A string that is searched for is not shown.
			called, ok := node.Fun.(*ast.SelectorExpr)
			return !ok || called.Sel.Name != "Contains"
		case *ast.BasicLit:
			if text, err := strconv.Unquote(node.Value); err == nil && unpastable.MatchString(text) {
				t.Errorf("%s: %q cannot be pasted. Build the command with world.Command", positions.Position(node.Pos()), unpastable.FindString(text))
			}
		}
		return true
	})
	return commands
}
