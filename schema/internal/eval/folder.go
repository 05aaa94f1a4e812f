package eval

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"cuelang.org/go/cue/ast"
	cueerrors "cuelang.org/go/cue/errors"
	"cuelang.org/go/cue/parser"

	"github.com/quorate/quorate/schema/usertext"
)

const (
	moduleFile = "cue.mod/module.cue"
	orIgnore   = ", or list the file in cluster.ignore."
)

// folder decides which files make up the configuration. It follows CUE's
// rules, but where CUE drops a file silently it keeps the reason.
type folder struct {
	// text holds the files that are text, without a BOM and with LF line ends.
	text map[string][]byte
	// pkg is the package to load: "_" if no file names one, "" if no file is loadable.
	pkg string
	// left has the files that CUE is not given, each with the reason.
	left map[string]Fault
	// faults are in files that would be loaded, so cluster.ignore cannot excuse them.
	faults []Fault
}

func newFolder(content map[string][]byte) *folder {
	f := &folder{text: map[string][]byte{}, left: map[string]Fault{}}
	packages := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(content)) {
		text, fault := decodeText(name, content[name])
		why, remedy := skippedByName(name)
		switch {
		case why != "":
			f.leave(name, why, remedy)
		case fault != nil && (path.Dir(name) == "." || name == moduleFile):
			f.faults = append(f.faults, *fault)
		case fault != nil:
			f.left[name] = *fault
		default:
			f.text[name] = text
			if path.Dir(name) == "." {
				f.readHeader(name, packages)
			}
		}
	}
	f.choosePackage(packages)
	return f
}

func (f *folder) leave(name, why, remedy string) {
	f.left[name] = unloaded(name, why, remedy)
}

func unloaded(name, why, remedy string) Fault {
	return faultAt(Pos{name, 1, 1}, "file-not-loaded", "", "this file is not loaded, because "+why, remedy+orIgnore)
}

func skippedByName(name string) (why, remedy string) {
	base := path.Base(name)
	switch {
	case !strings.HasSuffix(base, ".cue"):
		return "its name does not end in .cue, in lower case", "Rename the file"
	case base[0] == '_' || base[0] == '.':
		return fmt.Sprintf("CUE skips names that begin with %q", base[:1]), "Rename the file"
	case strings.HasSuffix(base, "_test.cue") || strings.HasSuffix(base, "_tool.cue"):
		return "CUE skips names that end in " + base[len(base)-len("_test.cue"):], "Rename the file"
	}
	return "", ""
}

// readHeader records the package of a top-level file that has any content.
func (f *folder) readHeader(name string, packages map[string]string) {
	if isBlank(f.text[name]) {
		f.left[name] = faultAt(Pos{name, 1, 1}, "empty", "", "this file is empty, or holds only comments",
			"If the file was cut short, restore its content. Otherwise delete the file"+orIgnore)
		return
	}
	file, err := parser.ParseFile(name, f.text[name], parser.PackageClauseOnly)
	if err != nil {
		for _, e := range cueerrors.Errors(err) {
			f.faults = append(f.faults, parseFault(e))
		}
		return
	}
	for _, decl := range file.Decls {
		if attr, ok := decl.(*ast.Attribute); ok && excludes(attr) {
			f.leave(name, "it is marked "+attr.Text, "Remove the attribute")
			return
		}
	}
	packages[name] = cmp.Or(file.PackageName(), "_")
}

// excludes reports whether a file attribute is false when no build tag is set.
func excludes(attr *ast.Attribute) bool {
	key, body := attr.Split()
	if key != "if" {
		return key == "ignore"
	}
	expr, err := parser.ParseExpr("", body)
	return err == nil && !holdsWithoutTags(expr)
}

func holdsWithoutTags(expr ast.Expr) bool {
	switch x := expr.(type) {
	case *ast.ParenExpr:
		return holdsWithoutTags(x.X)
	case *ast.UnaryExpr:
		return !holdsWithoutTags(x.X)
	case *ast.BinaryExpr:
		if x.Op.String() == "&&" {
			return holdsWithoutTags(x.X) && holdsWithoutTags(x.Y)
		}
		return holdsWithoutTags(x.X) || holdsWithoutTags(x.Y)
	}
	return false
}

// choosePackage picks the package that declares `cluster`, or else the first package. If the folder has two packages, the error
// then names the stray file, and not the configuration.
func (f *folder) choosePackage(packages map[string]string) {
	names := slices.Sorted(maps.Keys(packages))
	for _, name := range names {
		switch pkg := packages[name]; {
		case f.pkg == "" || f.pkg == "_":
			f.pkg = pkg
		case pkg != "_" && pkg != f.pkg && f.declaresCluster(name):
			f.pkg = pkg
		}
	}
	for _, name := range names {
		switch pkg := packages[name]; pkg {
		case f.pkg:
		case "_":
			f.leave(name, "it has no package clause and other files have one", "Begin the file with `package "+f.pkg+"`")
		default:
			f.leave(name, fmt.Sprintf("it is in package %s and the configuration is in package %s", pkg, f.pkg),
				"Change the file's first line to `package "+f.pkg+"`")
		}
	}
}

func (f *folder) declaresCluster(name string) bool {
	file, err := parser.ParseFile(name, f.text[name])
	return err == nil && slices.ContainsFunc(file.Decls, func(decl ast.Decl) bool {
		field, ok := decl.(*ast.Field)
		return ok && labelName(field.Label) == "cluster"
	})
}

// skipped lists the files outside cue.mod that are not among those used.
func (f *folder) skipped(used map[string]bool) []Fault {
	all := maps.Clone(f.left)
	for name := range f.text {
		if _, explained := all[name]; !explained && !used[name] {
			all[name] = unloaded(name, "it is in a subfolder and nothing imports it", "If that subfolder holds the cluster's configuration, name the subfolder in the command. Otherwise move the file to the top of the folder, import its package")
		}
	}
	var faults []Fault
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !InModuleFolder(name) {
			faults = append(faults, all[name])
		}
	}
	return faults
}

// InModuleFolder reports whether a file is below a cue.mod, where it need not be used.
func InModuleFolder(name string) bool {
	return slices.Contains(strings.Split(name, "/"), "cue.mod")
}

func isBlank(text []byte) bool {
	for line := range bytes.Lines(text) {
		if line = bytes.TrimSpace(line); len(line) > 0 && !bytes.HasPrefix(line, []byte("//")) {
			return false
		}
	}
	return true
}

// decodeText returns the file as UTF-8 with LF line ends, and refuses a file that is not text.
func decodeText(name string, data []byte) ([]byte, *Fault) {
	refuse := func(at Pos, message string) ([]byte, *Fault) {
		fault := faultAt(at, "encoding", "", message, "Save the file as UTF-8 text.")
		return nil, &fault
	}
	text := usertext.Decode(data)
	if bytes.ContainsRune(text, '\r') {
		text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
		// CUE takes a lone CR for a space, so one comment would swallow the rest of the file.
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	at := Pos{name, 1, 1}
	for rest := text; len(rest) > 0; {
		r, size := utf8.DecodeRune(rest)
		switch {
		case r == 0:
			return refuse(at, "this file is binary, damaged, or UTF-16 without a byte order mark: it holds a NUL byte")
		case r == utf8.RuneError && size == 1:
			return refuse(at, fmt.Sprintf("this file is not UTF-8: it holds the byte 0x%02x", rest[0]))
		case r == '\n':
			at.Line, at.Column = at.Line+1, 1
		default:
			at.Column += size
		}
		rest = rest[size:]
	}
	return text, nil
}
