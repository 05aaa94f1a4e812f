package acceptance

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"filippo.io/age"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/quorate/quorate/reconciler/internal/backup/archive"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/etcd"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// newIdentity returns the file of a new identity of age, and its public key.
func (l *lab) newIdentity(name string) (file, recipient string) {
	l.Helper()
	identity, err := age.GenerateX25519Identity()
	must(l, err)
	file = filepath.Join(l.root, name)
	must(l, os.WriteFile(file, []byte(identity.String()+"\n"), 0o600))
	return file, identity.Recipient().String()
}

// backUpTo gives the files an encrypted change log, with those further fields of backup. It returns the identity's file.
func (l *lab) backUpTo(fields string) string {
	file, recipient := l.newIdentity("backup.key")
	l.hosts += fmt.Sprintf("\nbackup: {continuous: true, encrypt: {recipients: [%q], identityFile: %q}, %s}", recipient, file, fields)
	return file
}

func (l *lab) archive() archive.Archive {
	l.Helper()
	l.write()
	config, err := schema.Load(l.dir)
	must(l, err)
	return archive.Of(config, l.state)
}

// backup runs a subcommand of backup, which must end with that exit code.
func (l *lab) backup(exit int, verb string, args ...string) output {
	l.Helper()
	l.write()
	return l.quorate(exit, slices.Concat([]string{"backup", verb, l.dir}, l.flags, args)...)
}

func (l *lab) listBackups(args ...string) (listed report.BackupList) {
	l.Helper()
	must(l, json.Unmarshal([]byte(l.backup(0, "list", append(args, "-o", "json")...).stdout), &listed))
	return listed
}

func (l *lab) revision() int64 {
	l.Helper()
	_, revision := l.get(l.wanted()[0], "/none")
	return revision
}

// awaitShipped waits until every store can restore the cluster's present revision, which it returns.
func (w *watcher) awaitShipped() int64 {
	w.l.Helper()
	revision, stores := w.l.revision(), 1
	if files := w.l.hosts + w.l.extra; strings.Contains(files, "s3: ") && strings.Contains(files, "dir: ") {
		stores++
	}
	w.until(fmt.Sprint("revision ", revision, " in the stores"), func(s report.WatchStatus) bool {
		return s.Backup != nil && len(s.Backup.Stores) == stores && !slices.ContainsFunc(s.Backup.Stores, func(s report.Store) bool { return s.Revision < revision })
	})
	return revision
}

func (w *watcher) awaitBackupWarning(code string) report.Problem {
	w.l.Helper()
	status := w.until(code, func(s report.WatchStatus) bool {
		return slices.ContainsFunc(s.Warnings, func(p report.Problem) bool { return p.Code == code })
	})
	return w.l.problem(status.Warnings, code, "")
}

// pairText has all that etcd serves of a key.
func pairText(p *mvccpb.KeyValue) string {
	return fmt.Sprintf("%q=%.40q of %d bytes, created %d, changed %d, version %d, lease %x", p.Key, p.Value, len(p.Value), p.CreateRevision, p.ModRevision, p.Version, p.Lease)
}

// pairsAt returns the keys under /p/ as etcd serves them at that revision, or with 0 at the latest.
func (l *lab) pairsAt(revision int64) (pairs []string) {
	l.Helper()
	l.call(l.wanted()[0], func(ctx context.Context, e etcd.Endpoint) error {
		read, err := e.KV.Range(ctx, &pb.RangeRequest{Key: []byte("/p/"), RangeEnd: []byte("/p0"), Revision: revision})
		pairs = nil
		for _, p := range read.GetKvs() {
			pairs = append(pairs, pairText(p))
		}
		return err
	})
	slices.Sort(pairs)
	return pairs
}

func (l *lab) grant(id, ttl int64) {
	l.Helper()
	l.callPlain(func(ctx context.Context, leases pb.LeaseClient) error {
		_, err := leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttl})
		return err
	})
}

func (l *lab) revoke(id int64) {
	l.Helper()
	l.callPlain(func(ctx context.Context, leases pb.LeaseClient) error {
		_, err := leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: id})
		return err
	})
}

// callPlain takes a refusal for the lease's ID as the sign that an earlier try has worked.
func (l *lab) callPlain(request func(context.Context, pb.LeaseClient) error) {
	l.Helper()
	conn := l.dialPlain(l.wanted()[0])
	defer func() { _ = conn.Close() }()
	etcdtest.Eventually(l, "a request for a lease", func() bool {
		err := request(l.Context(), pb.NewLeaseClient(conn))
		return err == nil || strings.Contains(err.Error(), "lease already exists") || strings.Contains(err.Error(), "lease not found")
	})
}

func (l *lab) putLeased(key, value string, lease int64) {
	l.Helper()
	l.call(l.wanted()[0], func(ctx context.Context, e etcd.Endpoint) error {
		_, err := e.KV.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value), Lease: lease})
		return err
	})
}

// objects returns all that the store has of the lab, by name.
func (l *lab) objects(in store.Store) map[string][]byte {
	l.Helper()
	all, prefixes := map[string][]byte{}, []string{"lab"}
	for i := 0; i < len(prefixes); i++ {
		listed, err := in.List(l.Context(), prefixes[i], "")
		must(l, err)
		for _, o := range listed {
			if strings.HasSuffix(o.Name, "/") {
				prefixes = append(prefixes, o.Name)
				continue
			}
			all[o.Name], err = store.ReadAll(l.Context(), in, o.Name)
			must(l, err)
		}
	}
	return all
}
