package snapshot

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"

	"hash"

	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// CopyTo puts the snapshot and its description in another store. A plain snapshot is packed on the way. A snapshot that has changed since it was verified is not copied.
func (e Entry) CopyTo(ctx context.Context, to store.Store, keys pack.Keys, progress func(string)) (Entry, error) {
	stored, err := e.store.Open(ctx, e.file)
	if err != nil {
		return Entry{}, err
	}
	defer func() { _ = stored.Close() }()
	about, file := e.about, e.file
	about.Sequence = 0
	write := func(w io.Writer) error {
		_, err := io.Copy(w, e.check(ctx, stored, about.PackedSize, about.PackedSHA256, "uploading the snapshot", progress))
		return err
	}
	if about.PackedSize == 0 {
		file, about.Recipients = file+keys.Suffix(), keys.Recipients
		write = func(w io.Writer) error {
			packed := newTally(w)
			err := keys.Pack(packed, e.check(ctx, stored, e.Size-sha256.Size, about.SHA256, "uploading the snapshot", progress))
			about.PackedSize, about.PackedSHA256 = packed.size, packed.sum()
			return err
		}
	}
	content, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(w)
		written <- err
		w.CloseWithError(err)
	}()
	err = to.Put(ctx, file, content, -1)
	_ = content.Close()
	if own := <-written; own != nil && !errors.Is(own, io.ErrClosedPipe) {
		err = own
	}
	if err != nil {
		return Entry{}, err
	}
	// The description comes second, because it has the packed size. A copy that lacks its description is made again.
	data, err := about.encode()
	if err != nil {
		return Entry{}, err
	}
	return newEntry(to, file, about), store.PutBytes(ctx, to, file+descriptionSuffix, data)
}

// Fetch writes the snapshot's database, without the checksum at its end, to a new file. It fails unless the database is the one that was verified when the snapshot was taken.
func (e Entry) Fetch(ctx context.Context, unpacker *pack.Unpacker, path string, progress func(string)) error {
	if err := localfs.Room(filepath.Dir(path), e.Size); err != nil {
		return err
	}
	stored, err := e.store.Open(ctx, e.file)
	if err != nil {
		return err
	}
	defer func() { _ = stored.Close() }()
	plain, err := unpacker.Unpack(e.Path, bufio.NewReaderSize(stored, progressStep))
	if err != nil {
		return err
	}
	size := e.Size - sha256.Size
	if err := WriteFile(path, e.check(ctx, plain, size, e.about.SHA256, "fetching the snapshot", progress)); err != nil {
		return err
	}
	return os.Truncate(path, size)
}

// WriteFile copies content to a private file. It does not wait for the disk.
func WriteFile(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = bufio.NewReaderSize(content, progressStep).WriteTo(struct{ io.Writer }{file})
	return localfs.IfFull(errs.Join(err, file.Close()))
}

// tally counts and hashes what is written through it.
type tally struct {
	to   io.Writer
	hash hash.Hash
	size int64
}

func newTally(to io.Writer) *tally { return &tally{to: to, hash: sha256.New()} }

func (t *tally) Write(p []byte) (int, error) {
	t.hash.Write(p)
	t.size += int64(len(p))
	return t.to.Write(p)
}

func (t *tally) sum() string { return hex.EncodeToString(t.hash.Sum(nil)) }

// check returns a reader that fails at its end unless the first size bytes have that checksum.
func (e Entry) check(ctx context.Context, from io.Reader, size int64, sum, doing string, progress func(string)) io.Reader {
	return &checked{from: from, seen: newTally(io.Discard), location: e.Path, sum: sum, meter: meter{ctx: ctx, size: size, transfer: world.Transfer{Doing: doing}, progress: progress}}
}

type checked struct {
	meter
	from          io.Reader
	seen          *tally
	location, sum string
}

func (c *checked) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	_, _ = c.seen.Write(p[:min(int64(n), c.size-c.seen.size)])
	if errors.Is(err, io.EOF) && c.seen.sum() != c.sum {
		err = pack.Damaged(c.location, errors.New("its content does not have the checksum in its description"))
	}
	return n, cmp.Or(c.count(n), err)
}
