package execute

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestDataThatGoesWrongJustBeforeItIsSentIsNotSavedAsAgreed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	right, wrong := bytes.Repeat([]byte("1000 crowns"), 50_000), []byte("9000 crowns")
	c.ask(0, func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.KV.Put(ctx, &pb.PutRequest{Key: []byte("/balance"), Value: right})
		return err
	})
	db := filepath.Join(c.members[0].DataDir, "member", "snap", "db")
	at := -1
	etcdtest.Eventually(t, "the write to reach the database", func() bool {
		data, _ := os.ReadFile(db)
		at = bytes.Index(data, right)
		return at >= 0
	})
	c.Advance = func(progress string) {
		if at >= 0 && strings.HasPrefix(progress, "receiving") {
			file, err := os.OpenFile(db, os.O_WRONLY, 0)
			etcdtest.Must(t, err)
			_, err = file.WriteAt(wrong, int64(at+len(right)-len(wrong)))
			etcdtest.Must(t, err)
			etcdtest.Must(t, file.Close())
			at = -1
		}
	}
	c.Archive.Dir, c.Archive.Name = t.TempDir(), "lab"
	request := &world.SnapshotRequest{Poll: world.Poll{Majority: 2}}
	for _, w := range c.witnesses {
		request.Poll.Voters = append(request.Poll.Voters, world.ClientAnswer{URL: w.URL, Member: w.ID, Cluster: c.id})
	}
	saved, err := c.SaveSnapshot(t.Context(), world.Step{Action: world.SnapshotSave, Cluster: c.id, Payload: request})
	etcdtest.Must(t, err)
	data, err := os.ReadFile(saved.Path)
	etcdtest.Must(t, err)
	if bytes.Contains(data, wrong) || saved.Verdict != world.SnapshotAgreed || !slices.Equal(saved.Diverged, []world.MemberID{c.witnesses[0].ID}) {
		t.Errorf("got %+v; it has the wrong balance: %v", saved, bytes.Contains(data, wrong))
	}
}
