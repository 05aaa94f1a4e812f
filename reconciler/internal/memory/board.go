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

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// The keys through which watchers and people take turns. All but the first have a lease.
const (
	boardPrefix   = prefix + "watch/"
	boardEnd      = prefix + "watch0"
	controlKey    = boardPrefix + "control"
	leaderKey     = boardPrefix + "leader"
	yieldKey      = boardPrefix + "yield"
	watcherPrefix = boardPrefix + "watchers/"

	rollFile = "watchers.json"
)

// Presence is what a running watcher says of itself.
type Presence struct {
	Holder
	Role string `json:"role"`
	// Heeded is the time of the last pause or resume that it has seen and obeys. After a pause, it has no step in flight.
	Heeded time.Time `json:"heeded,omitzero"`
	// Commit is the one in force, and HeldCommit one that waits to be accepted.
	Commit     string `json:"commit,omitempty"`
	HeldCommit string `json:"heldCommit,omitempty"`
	// Trouble is why its turns fail, or newer files are not in force.
	Trouble *Trouble `json:"trouble,omitempty"`
}

// Trouble is a world.Problem as it is stored.
type Trouble struct {
	Code    world.Code `json:"code"`
	Node    string     `json:"-"`
	Message string     `json:"message"`
	Remedy  string     `json:"remedy"`
}

func (p Presence) key() string {
	return fmt.Sprintf("%s%s:%s:%s", watcherPrefix, p.Host, p.Folder, p.FolderID)
}

// Board is those keys at one revision.
type Board struct {
	Control  world.Control
	Watchers []Presence
	// Yield is set while a person's command waits for a watcher to give the lock up.
	Yield *Holder

	controlRevision int64
	pairs           map[string]*mvccpb.KeyValue
}

// ReadBoard reads it linearizably.
func ReadBoard(ctx context.Context, kv pb.KVClient) (Board, error) {
	var b Board
	response, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte(boardPrefix), RangeEnd: []byte(boardEnd)})
	for _, pair := range response.GetKvs() {
		err = errors.Join(err, b.add(pair))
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
		// It was copied here without its lease, and would never expire.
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

// OtherLeader returns the watcher that acts, unless that shares the given one's state folder.
func (b *Board) OtherLeader(self Holder) (Holder, bool) {
	pair := b.pairs[leaderKey]
	leader := holderIn(pair.GetValue())
	return leader, pair != nil && !leader.sharesFolder(self)
}

// Others are the watchers with another state folder than the given one's.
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
	return lease != nil && b.pairs[self.key()].GetLease() == lease.id
}

// HasLeader reports whether any watcher is recorded as the one that acts.
func (b *Board) HasLeader() bool { return b.pairs[leaderKey] != nil }

// Announce writes the watcher's key, if it says anything else.
func (b *Board) Announce(ctx context.Context, self Presence, lease *Lease) error {
	value, err := json.Marshal(self)
	if err != nil || b.Lists(self, lease) && string(b.pairs[self.key()].Value) == string(value) {
		return err
	}
	_, err = lease.send(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{putOperation(self.key(), value, lease.id)}})
	return err
}

// Lead makes the lease's watcher the one that acts, unless another was quicker. The caller has checked that there is no OtherLeader.
func (b *Board) Lead(ctx context.Context, self Holder, lease *Lease) (leads bool, err error) {
	pair := b.pairs[leaderKey]
	if pair.GetLease() == lease.id {
		return true, nil
	}
	value, err := json.Marshal(self)
	if err != nil {
		return false, err
	}
	response, err := lease.send(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{keyHasLease(leaderKey, pair.GetLease())}, Success: []*pb.RequestOp{putOperation(leaderKey, value, lease.id)},
	})
	return response.GetSucceeded(), err
}

// Resign lets another watcher act.
func (b *Board) Resign(ctx context.Context, lease *Lease) error {
	if b.pairs[leaderKey].GetLease() != lease.id {
		return nil
	}
	_, err := lease.send(ctx, &pb.TxnRequest{Compare: []*pb.Compare{keyHasLease(leaderKey, lease.id)}, Success: []*pb.RequestOp{deleteOperation(leaderKey)}})
	return err
}

// Undisturbed are the guards of a write without the lock: the watcher with that lease still leads,
// nobody has paused it since this board was read, and nobody else has the lock. lock is its own, or nil.
func (b *Board) Undisturbed(lease, lock *Lease) []*pb.Compare {
	unlocked := keyIsAt(lockKey, 0)
	if lock != nil {
		unlocked = keyIsAt(lockKey, lock.revision)
	}
	return []*pb.Compare{keyHasLease(leaderKey, lease.id), keyIsAt(controlKey, b.controlRevision), keyHasLease(yieldKey, 0), unlocked}
}

// TurnWatches are the changes after that revision at which a watcher's role may change.
func TurnWatches(revision int64) []*pb.WatchCreateRequest {
	return []*pb.WatchCreateRequest{
		{Key: []byte(boardPrefix), RangeEnd: []byte(boardEnd), StartRevision: revision + 1},
		{Key: []byte(lockKey), StartRevision: revision + 1, Filters: []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}},
	}
}

// AskToYield has every watcher stand back until the lease is released.
func AskToYield(ctx context.Context, client *etcd.Client, endpoints []string, holder Holder) (*Lease, error) {
	return claim(ctx, client, endpoints, yieldKey, holder, nil)
}

// Roll is the watcher of a state folder, and the others that it last saw. A person can read it while etcd is down.
type Roll struct {
	Self   Presence   `json:"self"`
	Others []Presence `json:"others,omitempty"`
	// Author is that of its commit, and Files the DigestOf that commit's files. They let a person's command on the same files name the commit.
	Author string `json:"author,omitempty"`
	Files  string `json:"files,omitempty"`
	// Branch is the one that it follows, if any, and Follows the last applied commit that its own was found to be or descend from.
	Branch  string `json:"branch,omitempty"`
	Follows string `json:"follows,omitempty"`
}

// DigestOf identifies the content of files.
func DigestOf(files schema.Files) string {
	// A map of bytes can always be encoded, and is in the order of its keys.
	content, _ := json.Marshal(files.Content)
	return fmt.Sprintf("%x", sha256.Sum256(content))
}

type storedRoll struct {
	versioned
	Roll
}

// SaveRoll is for the holder of the folder's watch lock.
func (f Folder) SaveRoll(roll Roll) error {
	return write(f.file(rollFile), storedRoll{versioned{formatVersion}, roll})
}

// LoadRoll returns the zero value if no watcher has run here.
func (f Folder) LoadRoll() (Roll, error) {
	var stored storedRoll
	if err := read(f.file(rollFile), &stored, "Delete it: a watcher writes it again"); err != nil && !errors.Is(err, os.ErrNotExist) {
		return Roll{}, err
	}
	return stored.Roll, nil
}

// Stands reports whether the lock is still on the file of its name, which someone may have deleted. A nil Lock is not.
func (l *Lock) Stands() bool {
	if l == nil {
		return false
	}
	held, errHeld := l.files[0].Stat()
	named, errNamed := os.Stat(l.files[0].Path())
	return errHeld == nil && errNamed == nil && os.SameFile(held, named)
}
