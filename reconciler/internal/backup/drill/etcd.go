package drill

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quorate/quorate/reconciler/internal/childproc"
)

// The trial etcd listens only on these unix sockets, in a folder that no other user can enter. etcd wants a port in every URL.
const (
	clientSocket = "client:0"
	peerURL      = "unix://peer:0"
)

// startTimeout is far more than etcd takes to index the largest database.
const startTimeout = 30 * time.Minute

// withEtcd runs the builtin etcd on the data dir for as long as use takes.
func withEtcd(ctx context.Context, program, dataDir string, use func(context.Context, pb.KVClient) error) error {
	// The path of a socket must be short, and that of the state folder may not be.
	sockets, err := os.MkdirTemp("", "quorate-drill-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(sockets) }()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, program, "builtin-etcd", "--name", "drill", "--data-dir", dataDir, "--quota-backend-bytes", "-1",
		"--listen-client-urls", "unix://"+clientSocket, "--advertise-client-urls", "unix://"+clientSocket, "--listen-peer-urls", peerURL,
		"--initial-advertise-peer-urls", peerURL, "--enable-grpc-gateway=false", "--log-level", "error")
	// The environment is empty, since an ETCD_ variable could open a port.
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.SysProcAttr = sockets, []string{}, &output, childproc.OwnSession()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("the builtin etcd cannot be started: %w", err)
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err := cmd.Wait()
		first, _, _ := strings.Cut(output.String(), "\n")
		stop(fmt.Errorf("etcd does not run on the restored data (%w): %.500s", err, first))
	}()
	defer func() {
		stop(nil)
		<-ended
	}()
	conn, err := grpc.NewClient("unix://"+filepath.Join(sockets, clientSocket), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second}, MinConnectTimeout: startTimeout}),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	kv := pb.NewKVClient(conn)
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if _, err = kv.Range(starting, &pb.RangeRequest{Key: []byte{0}, Serializable: true}); err == nil {
		err = use(ctx, kv)
	}
	return cmp.Or(context.Cause(ctx), err)
}
