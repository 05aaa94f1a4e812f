package salvage

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/membershippb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
)

func TestMain(m *testing.M) {
	// Small files make a log of several cheap.
	wal.SegmentSizeBytes = 16 << 10
	m.Run()
}

// forge writes a member's files with etcd's packages, in states that a real one reaches only by chance.
type forge struct {
	t   *testing.T
	dir string
	log *wal.WAL
}

func newForge(t *testing.T) *forge {
	t.Helper()
	f := &forge{t: t, dir: t.TempDir()}
	must(t, os.MkdirAll(f.path("snap"), 0o700))
	identity, err := proto.Marshal(&pb.Metadata{NodeID: new(uint64(1)), ClusterID: new(uint64(2))})
	must(t, err)
	f.log, err = wal.Create(quiet, f.path("wal"), identity)
	must(t, err)
	t.Cleanup(func() { _ = f.log.Close() })
	return f
}

func (f *forge) path(name string) string { return filepath.Join(f.dir, "member", name) }

func (f *forge) request(term, index, commit uint64, request *pb.InternalRaftRequest) {
	f.t.Helper()
	data, err := proto.Marshal(request)
	must(f.t, err)
	must(f.t, f.log.Save(&raftpb.HardState{Term: &term, Commit: &commit}, []*raftpb.Entry{{Term: &term, Index: &index, Data: data}}))
}

// puts logs a key for each of the words, from an index on. Each commits the one before, up to a limit.
func (f *forge) puts(term, index, commit uint64, words string) *forge {
	f.t.Helper()
	for _, key := range strings.Fields(words) {
		f.request(term, index, min(commit, index-1), &pb.InternalRaftRequest{Put: &pb.PutRequest{Key: []byte(key), Value: bytes.Repeat([]byte(key), 2000)}})
		index++
	}
	return f
}

func (f *forge) snapshot(term, index, commit uint64) {
	f.t.Helper()
	must(f.t, f.log.SaveSnapshot(&walpb.Snapshot{Index: &index, Term: &term, ConfState: &raftpb.ConfState{}}))
	must(f.t, f.log.Save(&raftpb.HardState{Term: &term, Commit: &commit}, nil))
	must(f.t, f.log.Sync())
}

// database writes one that has applied an entry for each of the words.
func (f *forge) database(name, words string) {
	f.t.Helper()
	_, err := Replay{}.Flatten(f.t.Context(), newForge(f.t).puts(2, 1, 0, words).dir, f.path("snap/"+name), nil)
	must(f.t, err)
}

func (f *forge) segments() []string {
	f.t.Helper()
	paths, err := filepath.Glob(f.path("wal/*.wal"))
	must(f.t, err)
	return paths
}

// spoil overwrites bytes of a file, beginning at the first run of a letter.
func spoil(t *testing.T, path, letter string, with []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	at := bytes.Index(data, bytes.Repeat([]byte(letter), 100))
	if at < 0 {
		t.Fatalf("%s has no run of %s", path, letter)
	}
	copy(data[at:], with)
	must(t, os.WriteFile(path, data, 0o600))
}

const (
	sent    = "0000000000000004.snap.db"
	letters = "a b c d e f g h i j k l m n o p q r s t u v w x y z"
)

func TestLogs(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		write         func(*forge)
		keys, refusal string
		uncommitted   int
	}{
		"uncommitted entries":  {keys: "a b c d", uncommitted: 2, write: func(f *forge) { f.puts(2, 1, 2, "a b c d").database("db", "a") }},
		"overwritten entries":  {keys: "a b x", uncommitted: 1, write: func(f *forge) { f.puts(2, 1, 2, "a b c d e f g h i j k l").puts(3, 3, 2, "x") }},
		"a forced new cluster": {keys: "a b x", uncommitted: 1, write: func(f *forge) { f.puts(2, 1, 2, "a b c d").puts(2, 3, 2, "x") }},
		"a torn tail": {keys: "a b", write: func(f *forge) {
			f.puts(2, 1, 9, "a").puts(2, 2, 9, "b").snapshot(2, 2, 2)
			spoil(f.t, f.puts(2, 3, 9, "c").segments()[0], "c", make([]byte, 1500))
		}},
		"a hole that looks like a torn tail": {refusal: "has later writes", write: func(f *forge) {
			spoil(f.t, f.puts(2, 1, 9, "a b c d e").segments()[0], "b", make([]byte, 1500))
		}},
		"a changed byte": {refusal: "crc mismatch", write: func(f *forge) { spoil(f.t, f.puts(2, 1, 9, "a b c").segments()[0], "b", []byte("!")) }},
		"damage that the database covers": {keys: letters, uncommitted: 1, write: func(f *forge) {
			spoil(f.t, f.puts(2, 1, 99, letters).segments()[0], "b", []byte("!"))
			f.database("db", letters[:29])
		}},
		"an empty database": {keys: "a b", uncommitted: 1, write: func(f *forge) { must(f.t, os.WriteFile(f.puts(2, 1, 9, "a b").path("snap/db"), nil, 0o600)) }},
		"a missing file":    {refusal: "is missing", write: func(f *forge) { must(f.t, os.Remove(f.puts(2, 1, 99, letters).segments()[1])) }},
		"a purged log and an old database": {refusal: "its log lacks some", write: func(f *forge) {
			must(f.t, os.Remove(f.puts(2, 1, 99, letters).segments()[0]))
			f.database("db", "a b")
		}},
		"a commit index past the end": {refusal: "its log lacks some", write: func(f *forge) { f.puts(2, 1, 9, "a b").snapshot(2, 1, 5) }},
		"a database from the leader": {keys: "a x y z e", uncommitted: 1, write: func(f *forge) {
			f.puts(2, 1, 1, "a b").snapshot(3, 4, 4)
			f.puts(3, 5, 4, "e").database("db", "a")
			f.database(sent, "a x y z")
		}},
		"one that overrules entries": {keys: "a x y z", write: func(f *forge) {
			f.puts(2, 1, 1, "a b c d e f").snapshot(3, 4, 4)
			f.database("db", "a")
			f.database(sent, "a x y z")
		}},
		"one that is lost": {refusal: "its log lacks some", write: func(f *forge) {
			f.puts(2, 1, 1, "a b c d e f").snapshot(3, 4, 4)
			f.puts(3, 5, 4, "x").database("db", "a")
		}},
		"one that the log has yet to mention": {keys: "a x y z", write: func(f *forge) { f.puts(2, 1, 1, "a b").database(sent, "a x y z") }},
		"one that is out of date":             {keys: "a b c d e", uncommitted: 1, write: func(f *forge) { f.puts(2, 1, 9, "a b c d e").database(sent, "a b c d") }},
		"a restored member without its database": {refusal: "its log lacks some", write: func(f *forge) {
			f.puts(1, 1, 0, "a").snapshot(1, 1, 1)
			f.puts(2, 2, 9, "b")
		}},
		"an alarm": {keys: "a c", uncommitted: 5, write: func(f *forge) {
			f.puts(2, 1, 0, "a").request(2, 2, 0, &pb.InternalRaftRequest{Alarm: &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE}})
			f.puts(2, 3, 0, "b").request(2, 4, 0, &pb.InternalRaftRequest{Alarm: &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, Alarm: pb.AlarmType_NOSPACE}})
			f.puts(2, 5, 0, "c")
		}},
		"no entries":         {refusal: "never received any data", write: func(*forge) {}},
		"an unknown request": {refusal: "is damaged", write: func(f *forge) { f.request(2, 1, 0, &pb.InternalRaftRequest{ID: 1}) }},
		"a newer etcd": {refusal: "upgrade Quorate", write: func(f *forge) {
			f.request(2, 1, 0, &pb.InternalRaftRequest{ClusterVersionSet: &membershippb.ClusterVersionSetRequest{Ver: "3.99.0"}})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, out := newForge(t), t.TempDir()
			c.write(f)
			flat, err := Replay{}.Flatten(t.Context(), f.dir, filepath.Join(out, "db"), nil)
			if c.refusal != "" {
				wantError(t, err, c.refusal)
				wantEmpty(t, out)
				return
			}
			must(t, err)
			keys := strings.Fields(c.keys)
			found, err := Describe(t.Context(), filepath.Join(out, "db"), nil)
			must(t, err)
			same(t, "keys, expected keys, writes, and uncommitted entries",
				[]int{len(keys), len(keys), len(keys), c.uncommitted}, []int{found.Keys, len(valuesIn(t, filepath.Join(out, "db"), keys...)), int(flat.Revision - 1), flat.Uncommitted})
		})
	}
}

func wantEmpty(t *testing.T, folder string) {
	t.Helper()
	if left, _ := os.ReadDir(folder); len(left) > 0 {
		t.Errorf("%s is left behind", left)
	}
}

var someFounding = Founding{Name: "m", PeerURLs: []string{"http://127.0.0.1:2380"}, Token: "token", Revision: 1 << 40}

// The planner records the IDs before the restore, by this rule.
func TestTheIDsFollowFromTheURLsAndTheToken(t *testing.T) {
	t.Parallel()
	f, founding := newForge(t), someFounding
	f.database("db", "a")
	founding.PeerURLs = []string{"https://127.0.0.2:2380", "http://127.0.0.1:2380"}
	restored, err := Restore(t.Context(), f.path("snap/db"), t.TempDir(), founding, nil)
	must(t, err)
	member := sha1.Sum([]byte("http://127.0.0.1:2380https://127.0.0.2:2380token"))
	cluster := sha1.Sum(member[:8])
	same(t, "the IDs", fmt.Sprintf("%x %x", member[:8], cluster[:8]), fmt.Sprintf("%016x %016x", uint64(restored.Member), uint64(restored.Cluster)))
}

func TestRestoreRefuses(t *testing.T) {
	t.Parallel()
	f := newForge(t)
	f.database("db", letters)
	db, err := os.ReadFile(f.path("snap/db"))
	must(t, err)
	sum := sha256.Sum256(db)
	snapshot := append(bytes.Clone(db), sum[:]...)
	foreign := filepath.Join(t.TempDir(), "db")
	must(t, create(foreign, func(s *store) error { s.UnsafeDeleteBucket(schema.Key); return nil }))
	other, err := os.ReadFile(foreign)
	must(t, err)

	for refusal, c := range map[string]struct {
		file   []byte
		change func(*Founding)
	}{
		"does not match its SHA-256": {file: bytes.Replace(snapshot, []byte("qqqq"), []byte("qq!q"), 1)},
		"cut short or is something":  {file: snapshot[:len(snapshot)-100]},
		"it is cut short":            {file: db[:4*4096]},
		"is not a database":          {},
		"none of etcd's buckets":     {file: other},
		"is at 27; choose a higher":  {snapshot, func(f *Founding) { f.Revision = 27 }},
		"the peer URLs of m":         {snapshot, func(f *Founding) { f.PeerURLs = []string{"nowhere"} }},
		"leave out every key":        {snapshot, func(f *Founding) { f.Drop = []string{""} }},
	} {
		path, out, founding := filepath.Join(t.TempDir(), "snapshot"), t.TempDir(), someFounding
		must(t, os.WriteFile(path, c.file, 0o400))
		if c.change != nil {
			c.change(&founding)
		}
		_, err := Restore(t.Context(), path, out, founding, nil)
		wantError(t, err, refusal)
		wantEmpty(t, out)
	}
	_, err = Restore(t.Context(), f.path("snap/db"), f.dir, someFounding, nil)
	wantError(t, err, "exists; move that folder away")
}

func TestEveryStageCanBeInterrupted(t *testing.T) {
	t.Parallel()
	for name, work := range map[string]func(ctx context.Context, f *forge, out string, progress func(string)) error{
		"Flatten": func(ctx context.Context, f *forge, out string, progress func(string)) error {
			_, err := Replay{}.Flatten(ctx, f.dir, filepath.Join(out, "db"), progress)
			return err
		},
		"Restore": func(ctx context.Context, f *forge, out string, progress func(string)) error {
			_, err := Restore(ctx, f.path("snap/db"), out, someFounding, progress)
			return err
		},
	} {
		for _, stage := range []string{"checking", "copying", map[string]string{"Flatten": "replaying", "Restore": "finding"}[name]} {
			// Each run has a database of its own, because a database that has just passed its check is not checked again.
			f := newForge(t).puts(2, 1, 99, letters)
			f.database("db", "a b")
			ctx, cancel := context.WithCancel(t.Context())
			out := t.TempDir()
			err := work(ctx, f, out, func(text string) {
				if strings.HasPrefix(text, stage) {
					cancel()
				}
			})
			cancel()
			if !errors.Is(err, context.Canceled) {
				t.Errorf("%s, interrupted while %s, gave %v", name, stage, err)
			}
			wantEmpty(t, out)
		}
	}
}

// A panic, an exit or a hang fails this test by itself.
func TestDamageIsOnlyEverAnError(t *testing.T) {
	t.Parallel()
	f := newForge(t)
	for i := range uint64(200) {
		f.request(2, i+1, i, &pb.InternalRaftRequest{Put: &pb.PutRequest{Key: fmt.Append(nil, "key", i%50), Value: []byte("value")}})
	}
	_, err := Replay{}.Flatten(t.Context(), f.dir, f.path("snap/db"), nil)
	must(t, err)
	f.puts(2, 201, 999, "key1 b")
	random, refused, rounds := rand.New(rand.NewPCG(1, 2)), 0, 100
	if etcdtest.Long() {
		rounds = 3000
	}
	for round := range rounds {
		path := []string{f.path("snap/db"), f.path("snap/db"), f.segments()[0]}[round%3]
		whole, err := os.ReadFile(path)
		must(t, err)
		spoilt, used := bytes.Clone(whole), len(bytes.TrimRight(whole, "\x00"))
		for range 1 + random.IntN(8) {
			// The start of a page has its structure.
			spoilt[min(used-1, random.IntN(used)&^4095+random.IntN(16<<random.IntN(9)))] = byte(random.Uint32())
		}
		must(t, os.WriteFile(path, spoilt, 0o600))
		out := t.TempDir()
		_, flattening := Replay{}.Flatten(t.Context(), f.dir, filepath.Join(out, "db"), nil)
		_, restoring := Restore(t.Context(), f.path("snap/db"), out, someFounding, nil)
		for _, err := range []error{flattening, restoring} {
			if err != nil && !errors.Is(err, ErrDamaged) {
				t.Errorf("round %d: the error does not say that the data is damaged: %v", round, err)
			}
		}
		if flattening != nil {
			refused++
		}
		must(t, errors.Join(os.WriteFile(path, whole, 0o600), os.RemoveAll(out)))
	}
	if refused < rounds/4 {
		t.Errorf("only %d of %d were refused", refused, rounds)
	}
}
