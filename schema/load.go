// Package schema loads a folder of CUE files into the desired state of a cluster.
//
// Loading is strict: an unknown field, a file that CUE would skip, or two nodes
// that contradict each other is an error, since a reconciler would act on the
// part that it understood.
package schema

import (
	_ "embed" // For schema.cue.
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/quorate/quorate/schema/internal/eval"
)

//go:embed schema.cue
var source string

// Source returns the documented CUE schema, for `cue vet` and editors.
// It describes each field; Load also checks the fields against each other.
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
	if problems := checkSnapshot(files); len(problems) > 0 {
		return nil, newError(problems...)
	}
	result := eval.Evaluate(files.Content)
	d := decoder{dir: filepath.Clean(files.Dir)}
	var config *Config
	if result.Root != nil {
		config = d.config(result)
	}
	d.addFaults(result.Faults)
	if len(d.errors) > 0 {
		return nil, newError(d.errors...)
	}
	config.Files = files
	config.Warnings = tidy(d.warnings)
	return config, nil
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
			Remedy: "Name the folder that holds the configuration, or write one with `quorate init`."}}
	}
	return checkLimits(files)
}
