package schema

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	// maxBytes and maxFiles limit all .cue files together.
	maxBytes = 4 << 20
	maxFiles = 2_000
	// maxEntries ends the search quickly if the user names a huge folder, such as a home folder.
	maxEntries = 100_000
)

// reader copies a folder's .cue files into memory.
type reader struct {
	fsys     fs.FS
	files    Files
	problems []Problem
	bytes    int
	entries  int
	// full is set once a limit is passed, and ends the search.
	full bool
}

func readFolder(dir string) (Files, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return Files{}, newError(folderProblem(dir, err))
	}
	return ReadFS(disk(abs), abs)
}

// ReadFS copies from fsys the files that [Load] would read from a folder, within
// the same limits, and does not evaluate them. The absolute path dir becomes their Dir.
// Any error is an [*Error].
//
// A symbolic link back to an enclosing folder is skipped if [os.SameFile] recognises
// that folder, or if Sys returns the same string for both.
func ReadFS(fsys fs.FS, dir string) (Files, error) {
	info, err := fs.Stat(fsys, ".")
	if err != nil {
		return Files{}, newError(folderProblem(dir, err))
	}
	if !info.IsDir() {
		return Files{}, newError(Problem{Code: "unreadable", Message: dir + " is a file, and a configuration is a folder",
			Remedy: "Name the folder that holds the file: " + filepath.Dir(dir)})
	}
	r := reader{fsys: fsys, files: Files{Dir: dir, Content: map[string][]byte{}}}
	r.folder(".", []fs.FileInfo{info})
	if len(r.problems) > 0 {
		return Files{}, newError(r.problems...)
	}
	return r.files, nil
}

func folderProblem(dir string, err error) Problem {
	return Problem{Code: "unreadable", Message: fmt.Sprintf("cannot read the folder %s: %v", dir, cause(err)),
		Remedy: "Check the folder's name and permissions. To write a new configuration, run `quorate init .` in an empty folder."}
}

// cause drops the operation and the path from an error, since the problem names the file itself.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// disk is a folder. Unlike os.DirFS it opens names that are not UTF-8, so that they can be reported.
type disk string

func (d disk) path(name string) string { return filepath.Join(string(d), filepath.FromSlash(name)) }

func (d disk) Stat(name string) (fs.FileInfo, error)      { return os.Stat(d.path(name)) }
func (d disk) ReadDir(name string) ([]fs.DirEntry, error) { return os.ReadDir(d.path(name)) }

func (d disk) Open(name string) (fs.File, error) {
	// O_NONBLOCK keeps a file that was swapped for a pipe from hanging the open.
	return os.OpenFile(d.path(name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func sameFolder(a, b fs.FileInfo) bool {
	id, named := a.Sys().(string)
	return named && id == b.Sys() || os.SameFile(a, b)
}

func (r *reader) refuse(name, message, remedy string) {
	r.problems = append(r.problems, Problem{Code: "unreadable", File: name, Message: message, Remedy: remedy})
}

// folder reads dir. parents has dir and the folders above it, so that a link back to one of them is not followed.
func (r *reader) folder(dir string, parents []fs.FileInfo) {
	entries, err := fs.ReadDir(r.fsys, dir)
	switch {
	case err != nil && dir == ".":
		r.problems = append(r.problems, folderProblem(r.files.Dir, err))
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		r.refuse(dir, fmt.Sprintf("cannot look for .cue files in this folder: %v", cause(err)),
			"Make the folder readable, move it away, or begin its name with a dot.")
	}
	for _, entry := range entries {
		if r.full {
			return
		}
		if r.entries++; r.entries > maxEntries {
			r.full = true
			r.problems = append(r.problems, Problem{Code: "too-large",
				Message: fmt.Sprintf("%s holds more than %d files and folders", r.files.Dir, maxEntries),
				Remedy:  "Keep the configuration in a folder of its own."})
			return
		}
		r.entry(path.Join(dir, entry.Name()), entry, parents)
	}
}

func (r *reader) entry(name string, entry fs.DirEntry, parents []fs.FileInfo) {
	base := entry.Name()
	hidden := base[0] == '.' || base == "lost+found"
	// Emacs's locks and macOS's resource forks are named after a file, but are not CUE.
	litter := strings.HasPrefix(base, ".#") || strings.HasPrefix(base, "._")
	isCUE := strings.EqualFold(path.Ext(base), ".cue") && !litter
	if !isCUE && (hidden || entry.Type().IsRegular()) {
		return
	}
	info, err := fs.Stat(r.fsys, name)
	switch {
	case err == nil && info.IsDir():
		if !hidden && !slices.ContainsFunc(parents, func(p fs.FileInfo) bool { return sameFolder(p, info) }) {
			r.folder(name, append(parents, info))
		}
	case !isCUE:
	case err != nil && entry.Type()&fs.ModeSymlink != 0:
		r.refuse(name, fmt.Sprintf("this symbolic link leads to no file: %v", cause(err)), "Restore the link's target, or delete the link.")
	case err == nil && !info.Mode().IsRegular():
		r.refuse(name, "this is a pipe, socket or device, not a regular file", "Replace it with a regular file, or delete it.")
	default:
		r.file(name)
	}
}

func (r *reader) file(name string) {
	data, err := readAtMost(r.fsys, name, maxBytes-r.bytes+1)
	if err != nil {
		r.refuse(name, fmt.Sprintf("cannot read this file: %v", cause(err)), "Make the file readable, or delete it.")
		return
	}
	r.files.Content[name] = data
	r.bytes += len(data)
	if r.bytes > maxBytes || len(r.files.Content) > maxFiles {
		r.full = true
		r.problems = append(r.problems, checkLimits(r.files)...)
	}
}

func readAtMost(fsys fs.FS, name string, limit int) ([]byte, error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, int64(limit)))
	return data, cmp.Or(err, file.Close())
}

// checkLimits blames the largest file when all together are too large.
func checkLimits(files Files) []Problem {
	if len(files.Content) > maxFiles {
		return []Problem{{Code: "too-large", Message: fmt.Sprintf("%s holds more than %d .cue files, which is the limit", files.Dir, maxFiles),
			Remedy: "Merge files, or move away the files that are not part of the configuration."}}
	}
	total, largest := 0, ""
	for name, data := range files.Content {
		total += len(data)
		if most := len(files.Content[largest]); len(data) > most || len(data) == most && name < largest {
			largest = name
		}
	}
	if total > maxBytes {
		return []Problem{{Code: "too-large", File: largest,
			Message: fmt.Sprintf("with this file, the .cue files are larger than the limit of %d MiB in all", maxBytes>>20),
			Remedy:  "Move away what is not part of the configuration, or replace repetition with a template."}}
	}
	return nil
}
