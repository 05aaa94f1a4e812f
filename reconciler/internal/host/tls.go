package host

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// TLSPaths returns the paths in tls, sorted: of certificates, and of the keys that have a file to themselves.
func TLSPaths(tls world.TLS) (certificates, keys []string) {
	for _, files := range []world.CertFiles{tls.Server, tls.Peer} {
		certificates = append(certificates, files.CAFile, files.CertFile)
		keys = append(keys, files.KeyFile)
	}
	certificates = slices.DeleteFunc(certificates, func(path string) bool { return path == "" })
	keys = slices.DeleteFunc(keys, func(path string) bool { return path == "" || slices.Contains(certificates, path) })
	slices.Sort(certificates)
	slices.Sort(keys)
	return slices.Compact(certificates), slices.Compact(keys)
}

// IssuedPaths are the files that are the member's alone. A CA file is not: another member or the issuer may use it.
func IssuedPaths(tls world.TLS) []string {
	if !tls.Issued {
		return nil
	}
	return slices.DeleteFunc(slices.Concat(TLSPaths(tls)), func(path string) bool { return path == tls.Server.CAFile || path == tls.Peer.CAFile })
}

// certificatesIn returns the CERTIFICATE blocks of a PEM text, and nothing else that it holds.
func certificatesIn(text []byte) []byte {
	var kept []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			kept = append(kept, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	return kept
}

// ReadTLS looks at each file that tls names. It reads no file that is only a key.
func ReadTLS(tls world.TLS) map[string]world.TLSFile {
	certificates, keys := TLSPaths(tls)
	if len(certificates)+len(keys) == 0 {
		return nil
	}
	found := map[string]world.TLSFile{}
	for _, path := range slices.Concat(certificates, keys) {
		var text []byte
		file, err := OpenRegular(path)
		if err == nil {
			if slices.Contains(certificates, path) {
				text, err = io.ReadAll(file)
			}
			err = errors.Join(err, file.Close())
		}
		found[path] = TLSFileOf(text, err)
	}
	return found
}

// TLSFileOf describes a file from the outcome of reading it.
func TLSFileOf(text []byte, err error) world.TLSFile {
	switch {
	case Absent(err):
		return world.TLSFile{Missing: true}
	case err != nil:
		return world.TLSFile{Unreadable: err.Error()}
	}
	return world.TLSFile{PEM: certificatesIn(text)}
}

// Original is where the first file that Quorate replaced at path is kept.
func (f Folder) Original(path string) string {
	return filepath.Join(f.path("originals"), url.PathEscape(path))
}

// Retired is where the last file that Quorate took out of use at path is kept.
func (f Folder) Retired(path string) string {
	return filepath.Join(f.path("retired"), url.PathEscape(path))
}

// Retire takes away the files that Quorate issued, if it did, and keeps them in the folder.
func (l *Lock) Retire(tls world.TLS) error {
	for _, path := range IssuedPaths(tls) {
		content, err := os.ReadFile(path)
		if Absent(err) {
			continue
		}
		if err == nil {
			err = writeDurably(l.folder.Retired(path), content, 0o600)
		}
		if err == nil {
			err = os.Remove(path)
		}
		if err != nil {
			return fmt.Errorf("cannot take %s away: %w; check that this user may write there", path, err)
		}
	}
	return nil
}

// Put writes each file atomically, and keeps the first one that it replaces at each path.
func (l *Lock) Put(files []world.File) error {
	for _, file := range files {
		if err := l.put(file); err != nil {
			return fmt.Errorf("cannot write %s: %w; check that this user may write there, and that there is room", file.Path, err)
		}
	}
	return nil
}

func (l *Lock) put(file world.File) error {
	if !filepath.IsAbs(file.Path) {
		return errors.New("the path is not absolute")
	}
	old, err := os.ReadFile(file.Path)
	if err != nil && !Absent(err) {
		return err
	}
	if err == nil && !bytes.Equal(old, file.Content) {
		kept := l.folder.Original(file.Path)
		if _, err := os.Lstat(kept); Absent(err) {
			if err := writeDurably(kept, old, 0o600); err != nil {
				return err
			}
		}
	}
	if file.Secret {
		return writeDurably(file.Path, file.Content, 0o600)
	}
	return writeDurably(file.Path, file.Content, 0o644)
}

func writeDurably(path string, content []byte, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := MakeDir(dir); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, content, mode, renameio.WithTempDir(dir), renameio.WithStaticPermissions(mode)); err != nil {
		return err
	}
	return Sync(dir)
}
