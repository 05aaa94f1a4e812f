package source

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/schema"
)

// standIns begin what git-crypt and Git LFS commit in place of a file. Only a checkout has the file itself.
var standIns = []string{"\x00GITCRYPT\x00", "version https://git-lfs."}

// copyPublicFiles copies the certificates and host keys that config names out of the commit id, and returns the Copies of its
// files. They must be on disk because ssh reads them, and so do commands that use the files which the state folder keeps.
// A file that the commit lacks is left to be found on the management host. An error means that the cache is at fault.
func (b *branch) copyPublicFiles(ctx context.Context, id string, config *schema.Config) (map[string]string, error) {
	copies := map[string]string{}
	if !slices.ContainsFunc(config.LocalFiles, func(f schema.LocalFile) bool { return f.Public }) {
		return copies, nil
	}
	contents := map[string]string{}
	_, err := inCommit(ctx, b.clone.git, id, func(t *tree) {
		for _, file := range config.LocalFiles {
			n, err := t.resolve(t.root, filepath.Join(b.opts.Path, file.Name), new(int))
			if file.Public && err == nil && !n.IsDir() {
				contents[file.Path] = t.store.whole(n.id, "blob")
			}
		}
	})
	if err != nil {
		return nil, err
	}
	for path, content := range contents {
		if slices.ContainsFunc(standIns, func(start string) bool { return strings.HasPrefix(content, start) }) {
			continue
		}
		if copies[path], err = b.cache.keepCopy(filepath.Base(path), []byte(content)); err != nil {
			return nil, fmt.Errorf("the committed %s cannot be copied: %w", printable(filepath.Base(path)), err)
		}
	}
	return copies, nil
}

// keepCopy puts each content at a path of its own, and never replaces or deletes a copy. So a later commit changes no file under
// the configuration in force, and a retired host whose cleanup is owed keeps its host key.
func (c *cache) keepCopy(name string, content []byte) (string, error) {
	dir := c.path(fmt.Sprintf("public/%.8x", sha256.Sum256(content)))
	path := filepath.Join(dir, name)
	if exists(path) {
		return path, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return path, renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(dir))
}

// withCopies returns config with the paths of its public files leading to those copies.
func withCopies(ctx context.Context, config *schema.Config, copies map[string]string) (*schema.Config, error) {
	files := config.Files
	if maps.Equal(files.Copies, copies) {
		return config, nil
	}
	files.Copies = copies
	return schema.LoadFilesContext(ctx, files)
}

// ExplainMissing says where a file was expected and why, if err is about a missing file that the files of a commit name by a
// relative path. Such a path does not lead where its author would look. Any other error is returned as it is.
func ExplainMissing(config *schema.Config, err error) error {
	missing, ok := errors.AsType[*fs.PathError](err)
	if !ok || !errors.Is(err, fs.ErrNotExist) || config.Files.Copies == nil {
		return err
	}
	for _, file := range config.LocalFiles {
		named := fmt.Sprintf("%s is %q", file.Field, file.Name)
		start := fmt.Sprintf("With --git, a relative path starts from %s, which is the watcher's working directory or the checkout of a local repository", config.Files.Dir)
		switch {
		case missing.Path == config.Files.Copies[file.Path]:
			return fmt.Errorf("%s, and its copy from the commit is gone: %w. Start the watcher with --git, which copies the file again, or use a checkout of the files", named, missing)
		case missing.Path != file.Path:
		case file.Public:
			return fmt.Errorf("%s, which is neither in the commit nor at %s. %s. Commit the file, or put it there", named, file.Path, start)
		default:
			return fmt.Errorf("%s, and is expected at %s, where there is no such file. A key or a password is never read from a commit, "+
				"since everyone who can read the repository would have it. %s. Put the file there, readable only by Quorate's user, or set the field to an absolute path", named, file.Path, start)
		}
	}
	return err
}
