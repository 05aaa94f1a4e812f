package datadir

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
)

// Piece is one file of a member.
type Piece struct {
	// Name is the file's path in a member folder that has the log inside, such as "snap/db". Path is where the file is now.
	Name, Path string
	Size       int64
}

// InLog reports whether the piece is a segment of the log.
func (p Piece) InLog() bool { return filepath.Dir(p.Name) == keptLog }

var snapName = regexp.MustCompile(`^(db|[0-9a-f]{16}\.snap\.db|[0-9a-f]{16}-[0-9a-f]{16}\.snap)$`)

// Pieces lists the member's files, without sizes. It takes only the names that etcd gives its
// files, so a listing from another host cannot make a copy write outside its folder.
func (d Dir) Pieces() ([]Piece, error) {
	segments, err := d.Segments()
	if err != nil {
		return nil, err
	}
	if len(segments) == 0 {
		return nil, fmt.Errorf("%s has no etcd log; check dataDir and walDir, and that their volumes are mounted", d.Data)
	}
	entries, err := d.files().List(d.snap())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var pieces []Piece
	for _, entry := range entries {
		if snapName.MatchString(entry.Name) {
			pieces = append(pieces, Piece{Name: filepath.Join("snap", entry.Name), Path: filepath.Join(d.snap(), entry.Name)})
		}
	}
	for _, path := range segments {
		pieces = append(pieces, Piece{Name: filepath.Join(keptLog, filepath.Base(path)), Path: path})
	}
	return pieces, nil
}

// Measure is Pieces with sizes, for a Dir on this machine.
func (d Dir) Measure() ([]Piece, error) {
	pieces, err := d.Pieces()
	for i := range pieces {
		info, err := os.Stat(pieces[i].Path)
		if err != nil {
			return nil, err
		}
		pieces[i].Size = info.Size()
	}
	return pieces, err
}

// Tally is a writer that counts the bytes of a transfer, and fails once its context has ended.
type Tally struct {
	ctx         context.Context
	progress    func(done, total int64)
	done, total int64
}

// NewTally reports that none of the pieces has been transferred. progress may be nil.
func NewTally(ctx context.Context, pieces []Piece, progress func(done, total int64)) *Tally {
	t := &Tally{ctx: ctx, progress: progress}
	for _, p := range pieces {
		t.total += p.Size
	}
	t.report()
	return t
}

func (t *Tally) report() {
	if t.progress != nil {
		t.progress(t.done, t.total)
	}
}

func (t *Tally) Write(p []byte) (int, error) { return len(p), t.add(int64(len(p))) }

func (t *Tally) add(bytes int64) error {
	before := t.done
	if t.done += bytes; t.ctx.Err() == nil && (t.done>>18 != before>>18 || t.done == t.total) {
		t.report()
	}
	return t.ctx.Err()
}

// Sender writes a piece, and returns the SHA-256 of the original.
type Sender func(p Piece, to io.Writer) (sum []byte, err error)

// Send is the Sender of this host's files.
func Send(p Piece, to io.Writer) ([]byte, error) {
	file, err := localfs.OpenRegular(p.Path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(to, io.TeeReader(file, hash))
	return hash.Sum(nil), err
}

// syncEvery is the number of bytes between two syncs. It keeps each wait for the disk short, so that progress goes on being reported.
const syncEvery = 64 << 20

// syncingFile syncs as it is written.
type syncingFile struct {
	file    *os.File
	written int64
}

func (f *syncingFile) Write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	if f.written += int64(n); err == nil && f.written%syncEvery < int64(n) {
		err = f.file.Sync()
	}
	return n, err
}

// save writes a piece to a new file, and checks it.
func save(path string, p Piece, send Sender, tally *Tally) error {
	if err := localfs.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	hash, target := sha256.New(), &syncingFile{file: file}
	sum, err := send(p, io.MultiWriter(target, hash, tally))
	if err == nil && (target.written != p.Size || !bytes.Equal(sum, hash.Sum(nil))) {
		err = fmt.Errorf("the copy of %s does not match its size or checksum; check that nothing writes to that file, and run the command again", p.Path)
	}
	if err == nil {
		err = errs.Join(file.Sync(), localfs.Sync(filepath.Dir(path)))
	}
	return errs.Join(err, file.Close())
}

// Receive makes <to>/member from the pieces, whole or not at all. Once all have
// arrived, it calls unchanged, which fails if the originals have changed.
func Receive(ctx context.Context, to string, pieces []Piece, send Sender, unchanged func() error, progress func(done, total int64)) error {
	member := Dir{Data: to}.member()
	if _, err := os.Lstat(member); err == nil {
		return fmt.Errorf("%s exists; move that folder away, or copy to another folder", member)
	}
	tally := NewTally(ctx, pieces, progress)
	return localfs.IfFull(localfs.Publish(member, func(staged string) error {
		if err := localfs.Room(to, tally.total); err != nil {
			return err
		}
		if err := localfs.MakeDir(filepath.Join(staged, "snap")); err != nil {
			return err
		}
		for _, p := range pieces {
			if err := save(filepath.Join(staged, p.Name), p, send, tally); err != nil {
				return err
			}
		}
		return unchanged()
	}))
}

// ErrChanged means that a member's files were written to during a copy.
var ErrChanged = errors.New("the member's files changed while they were copied; stop whatever starts etcd there, and run the command again")
