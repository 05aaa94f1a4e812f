package source

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// maxLinks is how many symbolic links one path may lead through, as on Linux.
const maxLinks = 40

// reading is the outcome of one read: the files, or why there are none.
type reading struct {
	files schema.Files
	err   error
}

func (r reading) equal(other reading) bool {
	if r.err != nil || other.err != nil {
		return r.err != nil && other.err != nil && r.err.Error() == other.err.Error()
	}
	return sameFiles(r.files, other.files)
}

func sameFiles(a, b schema.Files) bool {
	return a.Dir == b.Dir && maps.EqualFunc(a.Content, b.Content, bytes.Equal)
}

// Admit says why valid files cannot take the place of those in force, or returns nil. Such files count as bad ones.
type Admit func(inForce, next *schema.Config) error

// loader evaluates readings, and remembers the last one that failed so that CUE runs once for it.
type loader struct {
	// admit may be nil.
	admit   Admit
	refused reading
	refusal error
}

func (l *loader) hasRefused(r reading) bool { return l.refusal != nil && l.refused.equal(r) }

// load is given nil if no files are in force yet.
func (l *loader) load(r reading, inForce *schema.Config) (*schema.Config, error) {
	if l.hasRefused(r) {
		return nil, l.refusal
	}
	var config *schema.Config
	err := r.err
	if err == nil {
		config, err = schema.LoadFiles(r.files)
	}
	if err == nil && inForce != nil && l.admit != nil {
		err = l.admit(inForce, config)
	}
	if l.refused, l.refusal = (reading{}), err; err != nil {
		l.refused = r
		return nil, err
	}
	return config, nil
}

// invalid reports the first mistake in the files, on one line. then is the remedy's last sentence.
func invalid(what string, err error, then string) *world.Problem {
	cause, remedy := err.Error(), then
	if all, ok := errors.AsType[*schema.Error](err); ok && len(all.Problems) > 0 {
		first := all.Problems[0]
		remedy, first.Remedy = strings.TrimSpace(first.Remedy+" "+then), ""
		cause = first.String()
		if more := len(all.Problems) - 1; more > 0 {
			cause += fmt.Sprintf(" (and %d more)", more)
		}
	}
	return &world.Problem{Code: world.SourceInvalid, Message: what + " cannot be used: " + cause, Remedy: remedy}
}

// asError is for a problem at start, when there are no files to keep in force.
func asError(p *world.Problem) error { return fmt.Errorf("%s. %s", p.Message, p.Remedy) }

// survey is a folder on disk that notes what a read depends on. Its sets hold paths with no symbolic link above them.
type survey struct {
	dir string
	// folders were listed, and files were read.
	folders, files map[string]bool
	// turns are the links that were followed, and where each path ended or broke off.
	turns map[string]bool
	// resolved maps names below dir to paths, for the folders and the links.
	resolved map[string]string
}

// readFolder reads the absolute dir as schema.Load would.
func readFolder(dir string) (reading, *survey) {
	s := &survey{dir: dir, folders: map[string]bool{}, files: map[string]bool{}, turns: map[string]bool{}, resolved: map[string]string{}}
	s.resolved["."] = s.trace("/", dir)
	files, err := schema.ReadFS(s, dir)
	return reading{files, err}, s
}

func (s *survey) Stat(name string) (fs.FileInfo, error) {
	path := filepath.Join(s.dir, name)
	info, err := os.Lstat(path)
	if name != "." {
		parent := s.resolved[filepath.Dir(name)]
		s.resolved[name] = filepath.Join(parent, filepath.Base(name))
		if err == nil && info.Mode()&fs.ModeSymlink != 0 {
			s.resolved[name] = s.trace(parent, filepath.Base(name))
		}
	}
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return os.Stat(path)
	}
	return info, err
}

func (s *survey) ReadDir(name string) ([]fs.DirEntry, error) {
	s.folders[s.resolved[name]] = true
	return os.ReadDir(filepath.Join(s.dir, name))
}

func (s *survey) Open(name string) (fs.File, error) {
	s.files[s.resolved[name]] = true
	// O_NONBLOCK keeps a file that was swapped for a pipe from hanging the open.
	return os.OpenFile(filepath.Join(s.dir, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// trace resolves path from the folder at, as far as it leads, and notes the turns.
func (s *survey) trace(at, path string) string {
	for rest, links := strings.Split(path, "/"), 0; len(rest) > 0 && links <= maxLinks; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		switch {
		case err == nil:
			s.turns[next] = true
			links++
			rest = append(strings.Split(target, "/"), rest...)
			if filepath.IsAbs(target) {
				at = "/"
			}
		case errors.Is(err, syscall.EINVAL): // It exists, and is no link.
			at = next
		default:
			at, rest = next, nil
		}
	}
	s.turns[at] = true
	return at
}

// homes are the folders that hold the files.
func (s *survey) homes() map[string]bool {
	homes := map[string]bool{}
	for file := range s.files {
		homes[filepath.Dir(file)] = true
	}
	return homes
}

// withAncestors adds every folder above those given.
func withAncestors(folders map[string]bool) map[string]bool {
	all := map[string]bool{}
	for folder := range folders {
		for ; !all[folder]; folder = filepath.Dir(folder) {
			all[folder] = true
		}
	}
	return all
}
