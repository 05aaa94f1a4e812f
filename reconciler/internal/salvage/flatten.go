package salvage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/quorate/quorate/reconciler/internal/datadir"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Flat is what Flatten made.
type Flat struct {
	Revision int64
	// Term and LastIndex are those of the last entry whose effect the database has.
	Term, LastIndex uint64
	// Applied counts the entries that the member's database lacked, and Uncommitted those of them
	// that the member did not know to be committed. Their clients may or may not have had an answer.
	Applied, Uncommitted int
	// Denied counts the transactions that access control refused. The rules are those of the builtin etcd,
	// 3.6.17 and 3.5.36. An older etcd, such as 3.4.23, checks less, and may have carried some of them out.
	Denied int
	// Torn is true if the log ended in the middle of a write, which the member never acknowledged.
	Torn bool
	// Version is the cluster's, such as "3.5.0". It is empty if the cluster had yet to agree on one.
	Version string
	// Corrupt are the members that a CORRUPT alarm names at the end of the log. One that names none gives a 0.
	Corrupt []world.MemberID
}

// Flatten writes a database for Restore that has the effect of every entry in the log of a stopped
// member, committed or not. It only reads <copyDir>/member, and replaces dbPath whole or not at all.
//
// Changes of membership and writes to the v2 store are left out.
func Flatten(ctx context.Context, copyDir, dbPath string, progress func(string)) (Flat, error) {
	m := &meter{ctx: ctx, progress: progress}
	var flat Flat
	err := guard(copyDir, func() error {
		b, err := chooseBase(m, copyDir)
		if err != nil {
			return err
		}
		return host.Publish(dbPath, func(staged string) error {
			return create(staged, func(to *store) (err error) {
				if b.path != "" {
					err = read(m, b.path, func(s source) error { return s.copyTo(m, to, func(record) bool { return true }) })
				}
				if err == nil {
					flat, err = replay(m, to, b)
				}
				return err
			})
		})
	})
	if err != nil {
		return Flat{}, host.IfFull(err)
	}
	return flat, nil
}

// base is a database, and the log that takes it from start to end. Its path is empty if the log has everything.
type base struct {
	path       string
	start, end position
	log        *outline
}

// chooseBase picks what gets furthest: db, or one that a leader sent and the member had yet to put in its place.
func chooseBase(m *meter, copyDir string) (base, error) {
	dir := datadir.Dir{Data: copyDir}
	files, err := dir.Segments()
	if err != nil {
		return base{}, err
	}
	if len(files) == 0 {
		return base{}, damaged(copyDir, "it has no log in member/wal")
	}
	folder := filepath.Dir(dir.DB())
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return base{}, err
	}
	best, failure := baseOn(m, dir.DB(), files)
	if failure != nil && !errors.Is(failure, errDamaged) {
		return base{}, failure
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".snap.db") {
			continue
		}
		switch b, err := baseOn(m, filepath.Join(folder, entry.Name()), files); {
		case errors.Is(err, errDamaged):
		case err != nil:
			return base{}, err
		case failure != nil || b.end.index > best.end.index:
			best, failure = b, nil
		}
	}
	return best, failure
}

func baseOn(m *meter, path string, files segments) (base, error) {
	b := base{path: path}
	err := read(m, path, func(s source) error {
		b.start = position{number(get(s.tx, schema.Meta, schema.MetaConsistentIndexKeyName)), number(get(s.tx, schema.Meta, schema.MetaTermKeyName))}
		if b.start.index == 0 && s.revision() > 1 {
			return damaged(path, "it has keys, and does not say which entries they came from")
		}
		return s.known()
	})
	// etcd starts afresh on a file with no bytes too.
	if info, statErr := os.Stat(path); errors.Is(err, fs.ErrNotExist) || statErr == nil && info.Size() == 0 {
		b.path, err = "", nil
	}
	if err != nil {
		return b, err
	}
	if files, err = files.after(b.start.index); err != nil {
		return b, err
	}
	if b.log, err = readOutline(m, files); err != nil {
		return b, err
	}
	if b.end, err = b.log.reach(b.start); err == nil && b.end.index == 0 {
		err = fmt.Errorf("%s never received any data; %w", filepath.Dir(b.log.folder()), errDamaged)
	}
	return b, err
}
