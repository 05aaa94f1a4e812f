// Package eval turns CUE files held in memory into plain data with positions.
// It touches neither the disk nor the network, and it sets no limit on time or memory.
package eval

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing/fstest"

	"cuelang.org/go/cue/ast"
	"cuelang.org/go/cue/build"
	"cuelang.org/go/cue/cuecontext"
	cueerrors "cuelang.org/go/cue/errors"
	"cuelang.org/go/cue/load"
	"cuelang.org/go/mod/modfile"
	"cuelang.org/go/mod/module"
)

// Result is what the files say.
type Result struct {
	// Root is nil when Faults kept the files from being evaluated.
	Root   *Value
	Faults []Fault
	// Loaded are the files of the folder's own package.
	Loaded []string
	// Skipped has a Fault for each file that was neither loaded nor imported. The caller drops those that the evaluated cluster.ignore
	// excuses.
	Skipped []Fault
}

// Evaluate loads the package at the top of content, which maps slash-separated
// paths to the files' bytes.
func Evaluate(content map[string][]byte) Result {
	folder := newFolder(content)
	if len(folder.faults) > 0 {
		return Result{Faults: folder.faults}
	}
	if folder.pkg == "" {
		return Result{Faults: folder.skipped(nil)}
	}

	instance := folder.instance()
	if instance.Err != nil {
		return Result{Faults: folder.loadFaults(instance.Err)}
	}
	written := shapeOf(instance.Files)
	syntax := slices.Clone(instance.Files)
	for _, pkg := range instance.Dependencies() {
		syntax = append(syntax, pkg.Files...)
	}
	var faults []Fault
	used := map[string]bool{}
	for _, file := range syntax {
		used[fileName(file)] = true
		faults = append(faults, checkExtern(file)...)
	}
	if len(faults) > 0 {
		return Result{Faults: faults}
	}

	result := Result{Skipped: folder.skipped(used)}
	for _, file := range instance.Files {
		result.Loaded = append(result.Loaded, fileName(file))
	}
	value := cuecontext.New().BuildInstance(instance)
	var c converter
	if err := value.Validate(); err != nil {
		c.errs = append(c.errs, failure{err: err})
	}
	root := c.convert(value, nil, "", written)
	result.Faults = slices.Concat(explain(c.errs, syntax, written), c.open)
	if root.Kind != Invalid {
		result.Root = root
	}
	return result
}

func fileName(file *ast.File) string {
	return strings.TrimPrefix(file.Filename, "/")
}

// instance parses the chosen package and everything it imports.
func (f *folder) instance() *build.Instance {
	fsys := fstest.MapFS{}
	for name, text := range f.text {
		if _, out := f.left[name]; !out {
			fsys[name] = &fstest.MapFile{Data: text}
		}
	}
	return load.Instances([]string{"."}, &load.Config{
		FS:                  fsys,
		Dir:                 "/",
		ModuleRoot:          "/",
		Package:             f.pkg,
		Registry:            noRegistry{},
		AcceptLegacyModules: true,
	})[0]
}

var importTrouble = regexp.MustCompile(`cannot find|imports are unavailable|import (cycle|path)|ambiguous import|no files in package|build constraints`)

// loadFaults explains why a package or one of its imports could not be parsed.
func (f *folder) loadFaults(err error) []Fault {
	var faults []Fault
	for _, e := range cueerrors.Errors(err) {
		fault := parseFault(e)
		switch {
		case strings.Contains(fault.Message, errRegistry.Error()):
			fault.Code = "import"
			fault.Message = fmt.Sprintf("%s (%s)", errRegistry, oneLine(f.dependencies()))
			fault.Remedy = "Copy the package into this folder or into cue.mod/pkg, and take the package out of `deps` in " + moduleFile + "."
		case importTrouble.MatchString(fault.Message):
			fault.Code = "import"
			fault.Remedy = "Import only CUE's standard library and packages below this folder, by the module name in its own " + moduleFile + "."
		default:
			fault.Message = strings.ReplaceAll(fault.Message, "import failed: ", "")
		}
		if _, ok := f.text[moduleFile]; ok && fault.File == "" {
			fault.File = moduleFile
		}
		faults = append(faults, fault)
	}
	// An imported file that is not text was left out, which CUE sees as a missing package.
	for _, name := range slices.Sorted(maps.Keys(f.left)) {
		if f.left[name].Code == "encoding" {
			faults = append(faults, f.left[name])
		}
	}
	return faults
}

func (f *folder) dependencies() string {
	file, err := modfile.ParseNonStrict(f.text[moduleFile], moduleFile)
	if err != nil {
		return "see " + moduleFile
	}
	return strings.Join(slices.Sorted(maps.Keys(file.Deps)), ", ")
}

// checkExtern refuses @extern, whose input would not be part of the snapshot.
func checkExtern(file *ast.File) []Fault {
	for _, decl := range file.Decls {
		if attr, ok := decl.(*ast.Attribute); ok && strings.HasPrefix(attr.Text, "@extern(") {
			return []Fault{faultAt(position(attr.Pos()), "unsupported", "",
				attr.Text+" is not supported: Quorate reads only .cue files",
				"Convert the data with `cue import`, and commit the .cue file.")}
		}
	}
	return nil
}

var errRegistry = errors.New("modules from a registry are not supported")

// noRegistry keeps loading offline, since a commit must also load while the network is down.
type noRegistry struct{}

func (noRegistry) ModFile(context.Context, module.Version) (*modfile.File, error) {
	return nil, errRegistry
}

func (noRegistry) Fetch(context.Context, module.Version) (module.SourceLoc, error) {
	return module.SourceLoc{}, errRegistry
}

func (noRegistry) ModuleVersions(context.Context, string) ([]string, error) {
	return nil, errRegistry
}
