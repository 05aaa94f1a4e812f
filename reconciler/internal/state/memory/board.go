package memory

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// The keys through which watchers and people's commands take turns. Every key but controlKey has a lease.
const (
	boardPrefix   = Prefix + "watch/"
	controlKey    = boardPrefix + "control"
	leaderKey     = boardPrefix + "leader"
	yieldKey      = boardPrefix + "yield"
	watcherPrefix = boardPrefix + "watchers/"

	watchersFile = "watchers.json"
)

// Presence is what a running watcher says of itself.
type Presence struct {
	Holder
	Role string `json:"role"`
	// RoleSince is zero while the watcher has the role that it began with.
	RoleSince time.Time `json:"roleSince,omitzero"`
	// FilesLoadedAt is when the files in force were loaded. It is set only while newer files are not in force.
	FilesLoadedAt time.Time `json:"filesLoadedAt,omitzero"`
	// Heeded is the time of the last pause or resume that the watcher obeys. Once it has heeded a pause, it has no running step.
	Heeded time.Time `json:"heeded,omitzero"`
	// Commit is the commit whose files are in force, and HeldCommit is a commit that waits for a person to accept it.
	Commit     string `json:"commit,omitempty"`
	HeldCommit string `json:"heldCommit,omitempty"`
	// Trouble is why the watcher's rounds fail, or why newer files are not in force.
	Trouble *Trouble `json:"trouble,omitempty"`
}

// Trouble is a world.Problem as it is stored.
type Trouble struct {
	Code    world.Code `json:"code"`
	Node    string     `json:"-"`
	Message string     `json:"message"`
	Remedy  string     `json:"remedy"`
	Brief   string     `json:"-"`
}

// ID is the same for every watcher that runs on one state folder.
func (p Presence) ID() string { return fmt.Sprintf("%s:%s:%s", p.Host, p.Folder, p.FolderID) }

func (p Presence) key() string { return watcherPrefix + p.ID() }

// Board is the keys under /quorate/watch/ at one revision: the pause, the running watchers, and which of them acts.
type Board struct {
	Control  world.Control
	Watchers []Presence
	// Yield is set while a person's command waits for a watcher to give the lock up.
	Yield *Holder

	controlRevision int64
	pairs           map[string]*mvccpb.KeyValue
}

// ReadBoard reads the Board linearizably.
func ReadBoard(ctx context.Context, kv pb.KVClient) (Board, error) {
	var b Board
	response, err := etcd.Keys(kv).Get(ctx, boardPrefix, clientv3.WithPrefix())
	if err != nil {
		return b, err
	}
	for _, pair := range response.Kvs {
		err = errs.Join(err, b.add(pair))
	}
	return b, err
}

func (b *Board) add(pair *mvccpb.KeyValue) (err error) {
	key := string(pair.Key)
	if b.pairs == nil {
		b.pairs = map[string]*mvccpb.KeyValue{}
	}
	switch {
	case key == controlKey:
		b.controlRevision = pair.ModRevision
		b.Control, err = controlIn(pair.Value)
		return err
	case pair.Lease == 0:
		// A key without a lease came from a snapshot or a copy of another cluster. It would never expire, so it is ignored.
		return nil
	case key == yieldKey:
		b.Yield = new(holderIn(pair.Value))
	case strings.HasPrefix(key, watcherPrefix):
		var p Presence
		if json.Unmarshal(pair.Value, &p) == nil {
			b.Watchers = append(b.Watchers, p)
		}
	}
	b.pairs[key] = pair
	return nil
}

func (b *Board) leaseOf(key string) clientv3.LeaseID {
	return clientv3.LeaseID(b.pairs[key].GetLease())
}

// OtherLeader returns the watcher that acts, unless that watcher has the same state folder as self.
func (b *Board) OtherLeader(self Holder) (Holder, bool) {
	pair := b.pairs[leaderKey]
	leader := holderIn(pair.GetValue())
	return leader, pair != nil && !leader.sharesFolder(self)
}

// Others returns the watchers whose state folder is not that of self.
func (b *Board) Others(self Holder) []Presence {
	var others []Presence
	for _, p := range b.Watchers {
		if !p.sharesFolder(self) {
			others = append(others, p)
		}
	}
	return others
}

// Lists reports whether the watcher's key is there, under that lease.
func (b *Board) Lists(self Presence, lease *Lease) bool {
	return lease != nil && b.leaseOf(self.key()) == lease.id
}

// HasLeader reports whether any watcher is recorded as the one that acts.
func (b *Board) HasLeader() bool { return b.pairs[leaderKey] != nil }

// Announce writes the watcher's key, unless the key is already up to date.
func (b *Board) Announce(ctx context.Context, self Presence, lease *Lease) error {
	value, err := json.Marshal(self)
	if err != nil || b.Lists(self, lease) && string(b.pairs[self.key()].Value) == string(value) {
		return err
	}
	_, err = lease.commit(ctx, lease.put(self.key(), value))
	return err
}

// Lead makes the lease's watcher the one that acts, unless another was quicker. The caller has checked that there is no OtherLeader.
//
// concurrency.Election keeps one key for each candidate, so a watcher that used it would not see a leader in this key.
func (b *Board) Lead(ctx context.Context, self Holder, lease *Lease) (leads bool, err error) {
	if b.leaseOf(leaderKey) == lease.id {
		return true, nil
	}
	value, err := json.Marshal(self)
	if err != nil {
		return false, err
	}
	revision, err := lease.commit(ctx, lease.put(leaderKey, value), keyHasLease(leaderKey, b.leaseOf(leaderKey)))
	return revision != 0, err
}

// Resign lets another watcher act.
func (b *Board) Resign(ctx context.Context, lease *Lease) error {
	if b.leaseOf(leaderKey) != lease.id {
		return nil
	}
	_, err := lease.commit(ctx, clientv3.OpDelete(leaderKey), keyHasLease(leaderKey, lease.id))
	return err
}

// Undisturbed returns the guards for a write that a watcher makes without taking the lock. They hold
// if the watcher with that lease still leads, nobody has paused it since this Board was read, and no
// other run has the lock. lock is the watcher's own lock, or nil.
func (b *Board) Undisturbed(lease, lock *Lease) []clientv3.Cmp {
	unlocked := keyIsAt(lockKey, 0)
	if lock != nil {
		unlocked = keyIsAt(lockKey, lock.revision)
	}
	return []clientv3.Cmp{keyHasLease(leaderKey, lease.id), keyIsAt(controlKey, b.controlRevision), keyHasLease(yieldKey, clientv3.NoLease), unlocked}
}

// TurnWatches returns the watches, from that revision on, for the keys that can change a watcher's role.
func TurnWatches(revision int64) []etcd.Watch {
	next := clientv3.WithRev(revision + 1)
	return []etcd.Watch{
		{Key: boardPrefix, Options: []clientv3.OpOption{next, clientv3.WithPrefix()}},
		{Key: lockKey, Options: []clientv3.OpOption{next, clientv3.WithFilterPut()}},
	}
}

// AskToYield asks every watcher to stop acting until the returned lease is released.
func AskToYield(ctx context.Context, client *etcd.Client, endpoints []string, holder Holder) (*Lease, error) {
	return claim(ctx, client, endpoints, yieldKey, holder, nil)
}

// Watchers is the watcher of a state folder, and the other watchers that it last saw. It is
// kept in a file, so that a person can read it while etcd is down.
type Watchers struct {
	Self   Presence   `json:"self"`
	Others []Presence `json:"others,omitempty"`
	// Author is the author of the watcher's commit, and Files is the DigestOf that commit's files.
	// With them, a person's command on the same files can name the commit.
	Author string `json:"author,omitempty"`
	Files  string `json:"files,omitempty"`
	// Branch is the branch that the watcher follows, if any. Follows is the last applied
	// commit that the watcher's own commit is known to contain.
	Branch  string `json:"branch,omitempty"`
	Follows string `json:"follows,omitempty"`
}

// DigestOf identifies the content of files.
func DigestOf(files schema.Files) string {
	// A map of bytes can always be encoded, and is in the order of its keys.
	content, _ := json.Marshal(files.Content)
	return fmt.Sprintf("%x", sha256.Sum256(content))
}

type storedWatchers struct {
	versioned.Header
	Watchers
}

// SaveWatchers may be called only while holding the lock that Watch returns.
func (f Folder) SaveWatchers(watchers Watchers) error {
	return write(f.file(watchersFile), storedWatchers{versioned.Version(formatVersion), watchers})
}

// LoadWatchers returns the zero value if no watcher has run here.
func (f Folder) LoadWatchers() (Watchers, error) {
	stored, err := read[storedWatchers](f.file(watchersFile), "Delete the file. A watcher writes the file again")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return Watchers{}, err
	}
	return stored.Watchers, nil
}

// Stands reports whether the locked file is still in the state folder, since someone may have deleted it. It is false for a nil Lock.
func (l *Lock) Stands() bool {
	if l == nil {
		return false
	}
	held, errHeld := l.files[0].Stat()
	named, errNamed := os.Stat(l.files[0].Path())
	return errHeld == nil && errNamed == nil && os.SameFile(held, named)
}
