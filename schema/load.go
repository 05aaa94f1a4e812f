// Package schema loads a folder of CUE files into the desired state of a cluster.
//
// Loading is strict: an unknown field, a file that CUE would skip, or two nodes
// that contradict each other is an error, since a reconciler would act on the
// part that it understood.
//
// The files are evaluated in a child process, with limits on time and memory. The child is
// the calling program itself, started again. This package's initialiser takes the child over,
// so the program's main function needs no change and does not run there. The initialisers of
// packages that do not import this one may run in the child first.
package schema

import (
	"context"
	_ "embed" // For schema.cue.
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/quorate/quorate/schema/internal/eval"
)

//go:embed schema.cue
var source string

// Source returns the documented CUE schema, for `cue vet` and editors.
// Load checks each field against this text, and then checks the fields against each other.
func Source() string {
	return source
}

// Load reads the configuration in dir. Any error is an [*Error].
func Load(dir string) (*Config, error) {
	files, err := readFolder(dir)
	if err != nil {
		return nil, err
	}
	return LoadFiles(files)
}

// LoadFiles loads a configuration from a snapshot, such as the Files of an
// earlier Config, without using the disk or the network. Any error is an [*Error].
func LoadFiles(files Files) (*Config, error) {
	return LoadFilesContext(context.Background(), files)
}

// LoadFilesContext is [LoadFiles] that gives up when ctx ends.
func LoadFilesContext(ctx context.Context, files Files) (*Config, error) {
	return load(files, func(files Files) outcome { return evaluateWithin(ctx, evaluationLimits, files) })
}

// LoadTrusted is [LoadFiles] in this process, and so without limits on time and memory. It saves the start
// of a process, and is only for plain data that the caller has generated itself.
func LoadTrusted(files Files) (*Config, error) {
	return load(files, evaluate)
}

func load(files Files, evaluate func(Files) outcome) (*Config, error) {
	if problems := checkSnapshot(files); len(problems) > 0 {
		return nil, newError(problems...)
	}
	result := evaluate(files)
	if len(result.Problems) > 0 {
		return nil, &Error{Problems: result.Problems}
	}
	result.Config.Files = files
	return result.Config, nil
}

// outcome is either a Config without its Files, or the mistakes in the files.
type outcome struct {
	Config   *Config
	Problems []Problem
}

// evaluate does the work of a load. It has no limits of its own on time and memory.
func evaluate(files Files) outcome {
	result := eval.Evaluate(files.Content)
	d := decoder{dir: filepath.Clean(files.Dir), copies: files.Copies, maxNodes: maxNodes}
	var config *Config
	if result.Root != nil {
		config = d.config(result)
	}
	d.addFaults(result.Faults)
	if len(d.errors) > 0 {
		return outcome{Problems: tidy(d.errors)}
	}
	config.Warnings = tidy(d.warnings)
	return outcome{Config: config}
}

func checkSnapshot(files Files) []Problem {
	if !filepath.IsAbs(files.Dir) {
		return []Problem{{Code: "unreadable", Message: fmt.Sprintf("the files' folder %q is not an absolute path", files.Dir),
			Remedy: "Load the configuration from its folder again."}}
	}
	configured := false
	for name := range files.Content {
		if !fs.ValidPath(name) || name == "." {
			return []Problem{{Code: "unreadable", Message: fmt.Sprintf("%q is not a UTF-8 path below the folder %s", name, files.Dir),
				Remedy: "Rename the file, and load the configuration from its folder again."}}
		}
		configured = configured || !eval.InModuleFolder(name)
	}
	if !configured {
		return []Problem{{Code: "empty", Message: "there are no .cue files in " + files.Dir,
			Remedy: "Name the folder that holds the configuration, or run `quorate init .` in an empty folder to write a new configuration."}}
	}
	return checkLimits(files)
}
