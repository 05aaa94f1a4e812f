package acceptance

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// application is etcd's own client library with every endpoint, writing steadily from the test's process.
type application struct {
	*steadyWrites
	l      *lab
	prefix string
}

// startApplication speaks plain http if config is nil.
func (l *lab) startApplication(prefix string, config *tls.Config, every time.Duration) application {
	l.Helper()
	var urls []string
	for _, name := range l.wanted() {
		urls = append(urls, l.nodes[name].clientURL())
	}
	if config == nil {
		urls = world.AsPlain(urls)
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: urls, TLS: config, Logger: zap.NewNop()})
	must(l, err)
	sending, stop := context.WithCancel(l.Context())
	app := application{&steadyWrites{stop: stop}, l, prefix}
	app.done.Go(func() {
		var writes sync.WaitGroup
		for n, ticks := 0, time.Tick(every); sending.Err() == nil; n++ {
			writes.Go(func() {
				app.put(l.Context(), etcd.Endpoint{KV: pb.NewKVClient(client.ActiveConnection())}, fmt.Sprint(prefix, n))
			})
			<-ticks
		}
		writes.Wait()
		_ = client.Close()
	})
	l.Cleanup(func() { stop(); app.done.Wait() })
	etcdtest.Eventually(l, "the application to write", func() bool {
		app.mu.Lock()
		defer app.mu.Unlock()
		return len(app.keys) > 0
	})
	return app
}

// finish disconnects, and returns the longest stall. The quorum must have held, and every member must have every acknowledged write.
func (app application) finish() time.Duration {
	app.l.Helper()
	app.end(app.l)
	app.done.Wait()
	for _, name := range app.l.wanted() {
		found, _ := app.l.get(name, app.prefix)
		if i := slices.IndexFunc(app.keys, func(key string) bool { return found[key] == "" }); i >= 0 {
			app.l.Fatalf("%s lacks the acknowledged write %s", name, app.keys[i])
		}
	}
	if app.longestStall() > longestSilence {
		app.l.Fatalf("no write was acknowledged for %s", app.longestStall())
	}
	return app.longestStall()
}

// clientConfig has a certificate of that authority, and trusts the others too.
func (a authority) clientConfig(others ...authority) *tls.Config {
	a.l.Helper()
	client, err := pki.LoadClient(a.settings(others...), a.l.root+"/nowhere")
	must(a.l, err)
	return client.Config
}

func (a authority) settings(trusted ...authority) schema.Client {
	settings := schema.Client{TLS: &schema.CertFiles{}, Issuer: &a.files}
	for _, other := range trusted {
		settings.Trust = append(settings.Trust, other.files.CertFile)
	}
	return settings
}

// rotate names the next authority as the issuer. The test's own client then has a certificate of that one, and trusts both.
func (l *lab) rotate(from, to authority) {
	l.Helper()
	l.hosts = strings.NewReplacer(from.files.CertFile, to.files.CertFile, from.files.KeyFile, to.files.KeyFile).Replace(l.hosts)
	var err error
	l.client, err = etcd.NewClient(to.settings(from), l.root)
	must(l, err)
}

// admits reports for each member whether a new connection with that configuration gets an answer.
func (l *lab) admits(config *tls.Config) (admitted []bool) {
	for _, name := range l.wanted() {
		client, url := &etcd.Client{Certificates: &pki.Client{Config: config}}, l.nodes[name].clientURL()
		if config == nil {
			client, url = &etcd.Client{}, world.AsPlain([]string{url})[0]
		}
		ctx, cancel := context.WithTimeout(l.Context(), 30*time.Second)
		admitted = append(admitted, client.With(url, func(e etcd.Endpoint) error {
			_, err := e.Status(ctx)
			return err
		}) == nil)
		cancel()
	}
	return admitted
}

func (l *lab) wantAdmitted(what string, config *tls.Config, want bool) {
	l.Helper()
	if admitted := l.admits(config); slices.Contains(admitted, !want) {
		l.Fatalf("the members admit %s: %v, want %v", what, admitted, want)
	}
}

// provideEtcdctl puts the real etcdctl on the PATH of the commands that the lab runs.
func (l *lab) provideEtcdctl() {
	l.Helper()
	must(l, os.Symlink(etcdtest.Program(l, "etcdctl"), l.root+"/bin/etcdctl"))
}

// BenchmarkWriteStallOfTLSChanges has the target of 100 ms. The application writes 100 times a second, whether or not earlier writes were answered.
func BenchmarkWriteStallOfTLSChanges(b *testing.B) {
	var turningOn, rotating []float64
	note := func(stalls *[]float64, stall time.Duration) { *stalls = append(*stalls, stall.Seconds()*1000) }
	for b.Loop() {
		l := newLab(b, 3)
		l.minReady = timeToDial
		l.run(0, "apply", "--yes")

		plain := l.startApplication("/plain/", nil, writeEvery)
		old := l.withIssuer()
		l.run(3, "apply", "--yes")
		first := plain.finish()
		secure := l.startApplication("/secure/", old.clientConfig(), writeEvery)
		l.run(0, "accept", "--lost-clients", "plain-http", "--yes")
		l.run(0, "apply", "--yes")
		note(&turningOn, max(first, secure.finish()))

		next := l.newAuthority("next")
		before := l.startApplication("/before/", old.clientConfig(), writeEvery)
		l.rotate(old, next)
		l.run(3, "apply", "--yes")
		first = before.finish()
		after := l.startApplication("/after/", next.clientConfig(old), writeEvery)
		l.run(0, "accept", "--lost-clients", "old-authority", "--yes")
		l.run(0, "apply", "--yes")
		note(&rotating, max(first, after.finish()))
		l.kill(l.wanted()...)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(slices.Max(turningOn), "ms-stall/turn-on")
	b.ReportMetric(slices.Max(rotating), "ms-stall/rotation")
}
