package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"path"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Dir is a Store in a folder of the management host. No context can end a call that hangs on a dead mount.
type Dir struct {
	Path string
	// Reserve is the room, in bytes, that Put leaves free on the disk.
	Reserve int64
}

// Locate implements Store.
func (d Dir) Locate(name string) string { return filepath.Join(d.Path, filepath.FromSlash(name)) }

// List implements Store. A folder that does not exist is empty.
func (d Dir) List(ctx context.Context, prefix, after string) ([]Object, error) {
	folder, _ := path.Split(prefix)
	entries, err := os.ReadDir(d.Locate(folder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, &Error{"list", d.Locate(folder), err}
	}
	var objects []Object
	for _, entry := range entries {
		name := folder + entry.Name()
		if !strings.HasPrefix(name, prefix) || name <= after {
			continue
		}
		switch info, err := os.Stat(d.Locate(name)); {
		case errors.Is(err, fs.ErrNotExist) && entry.Type().IsRegular() && entry.Name()[0] != '.' && ctx.Err() == nil:
			// The object that has replaced this one may be missing from the entries.
			return d.List(ctx, prefix, after)
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, &Error{"list", d.Locate(name), err}
		case info.IsDir():
			objects = append(objects, Object{Name: name + "/"})
		default:
			objects = append(objects, Object{name, info.Size()})
		}
	}
	slices.SortFunc(objects, byName)
	return objects, nil
}

// Open implements Store.
func (d Dir) Open(_ context.Context, name string) (io.ReadCloser, error) {
	file, err := localfs.OpenRegular(d.Locate(name))
	if err != nil {
		return nil, &Error{"read", d.Locate(name), err}
	}
	return file, nil
}

// Put implements Store.
func (d Dir) Put(_ context.Context, name string, content io.Reader, size int64) error {
	if err := d.write(d.Locate(name), content, size); err != nil {
		return &Error{"write to", d.Path, err}
	}
	return nil
}

func (d Dir) write(to string, content io.Reader, size int64) error {
	folder := filepath.Dir(to)
	if err := localfs.MakeDir(folder); err != nil {
		return err
	}
	if free := localfs.Free(folder); d.Reserve > 0 && free != 0 && free < size+d.Reserve {
		return fmt.Errorf("%w: the last %s of the disk are left to other programs", syscall.ENOSPC, world.Bytes(d.Reserve))
	}
	file, err := renameio.NewPendingFile(to, renameio.WithTempDir(folder), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return localfs.Sync(folder)
}

// Delete implements Store. A subfolder goes with its last object.
func (d Dir) Delete(_ context.Context, names ...string) (err error) {
	for _, name := range names {
		if failed := os.Remove(d.Locate(name)); failed != nil && !errors.Is(failed, fs.ErrNotExist) {
			err = errs.Join(err, &Error{"delete", d.Locate(name), failed})
		}
		if folder := path.Dir(name); folder != "." {
			_ = syscall.Rmdir(d.Locate(folder))
		}
	}
	return err
}
