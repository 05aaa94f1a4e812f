// Package release fetches, verifies and reads the archives in which the etcd project publishes its programs.
package release

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

const (
	// maxSize is many times the size of any archive or program so far. It keeps a wrong URL from filling the state folder's disk.
	maxSize  = 512 << 20
	lockPoll = time.Second
)

// Archive is an open archive whose checksum is the declared one.
type Archive struct {
	SHA256 string
	source string
	file   *os.File
}

// Open returns the release's archive for that architecture. It keeps a download in the folder cache, so that one download serves every host.
// progress is told what Open waits for.
func Open(ctx context.Context, r schema.EtcdRelease, arch, cache string, progress func(string)) (*Archive, error) {
	r.URL, r.File = strings.ReplaceAll(r.URL, "{arch}", arch), strings.ReplaceAll(r.File, "{arch}", arch)
	if r.File != "" {
		return verified(r, arch, r.File)
	}
	began, kept := time.Now(), filepath.Join(cache, fmt.Sprintf("etcd-v%s-linux-%s.tar.gz", r.Version, arch))
	unlock, err := lock(ctx, kept, progress)
	if err != nil {
		return nil, fmt.Errorf("cannot keep a download in %s: %w", cache, err)
	}
	defer unlock()
	archive, err := verified(r, arch, kept)
	// If another step has made the download while this step waited, a second download would only show the same checksum.
	if info, statErr := os.Stat(kept); err == nil || statErr == nil && info.ModTime().After(began) {
		return archive, err
	}
	if err := localfs.Publish(kept, func(staged string) error { return download(ctx, r.URL, staged, progress) }); err != nil {
		return nil, fmt.Errorf("cannot download %s: %w. Check etcd.release.version, or set etcd.release.url to a mirror, or etcd.release.file to a copy of the archive", world.ReleaseSource(r), err)
	}
	return verified(r, arch, kept)
}

// CheckFile fails if the release names a file that cannot be opened. Only the install learns a host's architecture, so the file of any
// architecture that has a checksum will do. A release without checksums passes if its file depends on the architecture.
func CheckFile(r schema.EtcdRelease) (first error) {
	var names []string
	switch {
	case strings.Contains(r.File, "{arch}"):
		for _, arch := range slices.Sorted(maps.Keys(r.SHA256)) {
			names = append(names, strings.ReplaceAll(r.File, "{arch}", arch))
		}
	case r.File != "":
		names = []string{r.File}
	}
	for _, name := range names {
		file, err := localfs.OpenRegular(name)
		if err == nil {
			return file.Close()
		}
		first = cmp.Or(first, err)
	}
	return first
}

// lock waits for another step's download. That step has a deadline of its own, so the wait counts as progress.
func lock(ctx context.Context, kept string, progress func(string)) (unlock func(), err error) {
	if err := localfs.MakeDir(filepath.Dir(kept)); err != nil {
		return nil, err
	}
	for l := flock.New(kept + ".lock"); ctx.Err() == nil; progress("for the download that another step makes") {
		trying, cancel := context.WithTimeout(ctx, lockPoll)
		locked, err := l.TryLockContext(trying, lockPoll/50)
		if cancel(); locked {
			return func() { _ = l.Unlock() }, nil
		}
		if !errors.Is(err, context.DeadlineExceeded) {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func download(ctx context.Context, address, to string, progress func(string)) error {
	progress("for the server to begin the download")
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
	if err != nil {
		return withoutURL(err)
	}
	// Some servers label a .tar.gz as compressed for transport. Go would then unpack it, and the checksum would differ.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answers %s", response.Status)
	}
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	size, err := io.Copy(io.MultiWriter(file, Meter("downloading the archive", response.ContentLength, progress)), io.LimitReader(response.Body, maxSize))
	if size == maxSize {
		err = fmt.Errorf("the download is larger than %s, and so cannot be an archive of etcd", world.Bytes(maxSize))
	}
	return errs.Join(err, file.Close())
}

// withoutURL keeps the URL, whose query may hold a token, out of an error.
func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}

// Meter returns a writer that only reports how much it was given. total is not above 0 if it is not known.
func Meter(doing string, total int64, tell func(string)) io.Writer {
	return &meter{transfer: world.Transfer{Doing: doing}, total: total, tell: tell}
}

type meter struct {
	transfer    world.Transfer
	done, total int64
	tell        func(string)
}

func (m *meter) Write(p []byte) (int, error) {
	m.done += int64(len(p))
	m.tell(m.transfer.Line(time.Now(), m.done, m.total))
	return len(p), nil
}

// verified keeps the file open, so that what is unpacked is what was checked, even if another file takes its name.
func verified(r schema.EtcdRelease, arch, name string) (*Archive, error) {
	file, err := localfs.OpenRegular(name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the archive: %w. Put the archive at that path on the management host, or correct etcd.release.file", err)
	}
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	a := &Archive{SHA256: hex.EncodeToString(hash.Sum(nil)), source: world.ReleaseSource(r), file: file}
	seen := fmt.Sprintf("nothing was installed: %s has the SHA-256 %s", a.source, a.SHA256)
	published := fmt.Sprintf("the file SHA256SUMS that the etcd project has published with v%s", r.Version)
	switch want := r.SHA256[arch]; {
	case err != nil:
	case want == "":
		err = fmt.Errorf("%s, and the files have no checksum for %s. If %s has that checksum, set etcd.release.sha256.%[2]s to the checksum", seen, arch, published)
	case want != a.SHA256:
		err = fmt.Errorf("%s, and etcd.release.sha256.%s is %s. Look in %s, and correct the files or replace the archive, whichever differs from the published checksum", seen, arch, want, published)
	default:
		return a, nil
	}
	return nil, errs.Join(err, file.Close())
}

// programs are installed if the archive has them. Releases before 3.5 have no etcdutl.
var programs = []string{"etcd", "etcdctl", "etcdutl"}

// Unpack passes each of etcd's programs to use. It ignores the rest of the archive, so no name in the archive can lead to another path.
func (a *Archive) Unpack(use func(name string, size int64, content io.Reader) error) error {
	unreadable := func(err error) error {
		return fmt.Errorf("%s has the declared checksum, but is not a release of etcd for Linux: %w. Name the archive etcd-vVERSION-linux-ARCH.tar.gz, and give its checksum", a.source, err)
	}
	unzipped, err := gzip.NewReader(io.NewSectionReader(a.file, 0, maxSize))
	if err != nil {
		return unreadable(err)
	}
	var found []string
	for entries := tar.NewReader(unzipped); ; {
		entry, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF) && slices.Contains(found, "etcd"):
			return nil
		case errors.Is(err, io.EOF):
			return unreadable(errors.New("the archive's folder has no program named etcd"))
		case err != nil:
			return unreadable(err)
		}
		_, name, _ := strings.Cut(path.Clean(entry.Name), "/")
		if entry.Typeflag != tar.TypeReg || !slices.Contains(programs, name) || slices.Contains(found, name) {
			continue
		}
		if err := use(name, entry.Size, entries); err != nil {
			return err
		}
		found = append(found, name)
	}
}

// Close closes the archive's file.
func (a *Archive) Close() error { return a.file.Close() }
