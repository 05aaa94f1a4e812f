// Package store keeps named objects in a folder, or in a bucket of an object store.
package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/state/document"
)

// Store is a place for backups. An object's name is a relative path with slashes. Any number of runs, on any hosts, may use a Store at once.
type Store interface {
	// Locate returns the path or URL of an object, or of the store itself for the empty name.
	Locate(name string) string
	// List returns the objects whose name begins with prefix, has no further slash, and sorts after the name after. They are sorted by name.
	// A subfolder is listed too, with a slash at the end of its name.
	List(ctx context.Context, prefix, after string) ([]Object, error)
	// Open returns an error that matches fs.ErrNotExist if there is no such object.
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// Put stores the content whole or not at all, and returns once the content is durable. size is -1 if it is not known.
	Put(ctx context.Context, name string, content io.Reader, size int64) error
	// Delete ignores objects that do not exist.
	Delete(ctx context.Context, names ...string) error
}

// Object is an entry of a listing.
type Object struct {
	Name string
	Size int64
}

func byName(a, b Object) int { return strings.Compare(a.Name, b.Name) }

// Error means that the store itself has failed, which says nothing against what the store holds.
type Error struct {
	// Doing is a verb, and Place is the path or URL that it was done to.
	Doing, Place string
	Err          error
}

func (e *Error) Error() string {
	return fmt.Sprintf("cannot %s %s: %v", e.Doing, e.Place, document.Cause(e.Err))
}

func (e *Error) Unwrap() error { return e.Err }

// Failed reports whether the store is the cause of the error. An object that is missing is no failure of the store.
func Failed(err error) bool {
	_, is := errors.AsType[*Error](err)
	return is && !errors.Is(err, fs.ErrNotExist)
}

// Cause leaves out what was done, and where.
func Cause(err error) string {
	if e, is := errors.AsType[*Error](err); is {
		err = document.Cause(e.Err)
	}
	return err.Error()
}

// PutBytes is Put for a small object.
func PutBytes(ctx context.Context, s Store, name string, content []byte) error {
	return s.Put(ctx, name, bytes.NewReader(content), int64(len(content)))
}

// ReadAll returns the content of an object that fits in memory.
func ReadAll(ctx context.Context, s Store, name string) ([]byte, error) {
	content, err := s.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	return document.Read(content)
}
