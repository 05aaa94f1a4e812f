package datadir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/host"
)

// ErrNotFetched is a read beyond the part of a file that was brought from another host.
var ErrNotFetched = errors.New("too large to read from here")

// Files is a host's file system, as far as judging a data dir needs it.
// What is missing is fs.ErrNotExist, and nothing else is.
type Files interface {
	// Resolve and MountOf are those of package host.
	Resolve(path string) (string, error)
	MountOf(path string) string
	IsLink(path string) bool
	// List returns the entries of a folder, sorted.
	List(folder string) ([]Entry, error)
	// Open opens a regular file. Whole reports whether it can be read to its end.
	Open(path string) (File, error)
	Whole(path string) bool
}

// Entry is a name in a folder. A link to a folder is not one.
type Entry struct {
	Name   string
	Folder bool
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

func (d Dir) files() Files {
	if d.On == nil {
		return localFiles{}
	}
	return d.On
}

func (d Dir) has(path string) (bool, error) {
	entries, err := d.files().List(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return slices.ContainsFunc(entries, func(e Entry) bool { return e.Name == filepath.Base(path) }), err
}

// localFiles are those of this host.
type localFiles struct{}

func (localFiles) Resolve(path string) (string, error) { return host.Resolve(path) }
func (localFiles) MountOf(path string) string          { return host.MountOf(path) }
func (localFiles) IsLink(path string) bool             { return isLink(path) }
func (localFiles) Whole(string) bool                   { return true }

func (localFiles) List(folder string) ([]Entry, error) {
	found, err := os.ReadDir(folder)
	entries := make([]Entry, len(found))
	for i, entry := range found {
		entries[i] = Entry{Name: entry.Name(), Folder: entry.IsDir()}
	}
	return entries, err
}

func (localFiles) Open(path string) (File, error) {
	file, err := host.OpenRegular(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return localFile{file, info.Size()}, nil
}

type localFile struct {
	*os.File
	size int64
}

func (f localFile) Size() int64 { return f.size }
