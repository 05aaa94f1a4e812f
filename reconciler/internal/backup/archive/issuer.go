package archive

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"crypto/tls"

	"github.com/quorate/quorate/reconciler/internal/backup/pack"
	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/state/document"
	"github.com/quorate/quorate/schema/usertext"
)

func (a Archive) keysFolder() string { return a.Name + ".keys/" }

// KeepIssuerKey puts the key of etcd.tls.issuer in the store, unless it is there already. The key is never stored unencrypted.
func (a Archive) KeepIssuerKey(ctx context.Context, in store.Store) error {
	if a.Issuer == nil || !a.Keys().Encrypts() {
		return nil
	}
	key, err := usertext.ReadFile(a.Issuer.KeyFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// A new key, or new recipients, give a new name.
	sum := sha256.Sum256(slices.Concat(key, []byte(strings.Join(a.Settings.Encrypt.Recipients, ""))))
	name := fmt.Sprintf("%sissuer-%x.key%s", a.keysFolder(), sum[:8], pack.Encrypted)
	if there, err := in.List(ctx, name, ""); err != nil || len(there) > 0 {
		return err
	}
	var packed bytes.Buffer
	if err := a.Keys().Pack(&packed, bytes.NewReader(key)); err != nil {
		return err
	}
	return store.PutBytes(ctx, in, name, packed.Bytes())
}

// IssuerKey returns the key that belongs to the certificate of etcd.tls.issuer, and the location that it was read from.
func (a Archive) IssuerKey(ctx context.Context) (key []byte, location string, err error) {
	certificate, err := usertext.ReadFile(a.Issuer.CertFile)
	if err != nil {
		return nil, "", fmt.Errorf("the issuer's certificate %s cannot be read: %w", a.Issuer.CertFile, document.Cause(err))
	}
	var first error
	var searched []string
	for _, in := range a.Stores() {
		searched = append(searched, in.Locate(""))
		objects, err := in.List(ctx, a.keysFolder(), "")
		first = cmp.Or(first, err)
		for _, o := range objects {
			key, err := a.readKey(ctx, in, o.Name)
			if _, mismatch := tls.X509KeyPair(certificate, key); mismatch == nil {
				return key, in.Locate(o.Name), nil
			}
			first = cmp.Or(first, err)
		}
	}
	return nil, "", cmp.Or(first, fmt.Errorf("no backup has the key of %s. Quorate has looked in %s; check that this is where the backups are. The key is backed up only while backup.encrypt is set",
		a.Issuer.CertFile, strings.Join(searched, " and ")))
}

func (a Archive) readKey(ctx context.Context, in store.Store, name string) ([]byte, error) {
	stored, err := in.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	var key []byte
	plain, err := a.Keys().Unpacker().Unpack(in.Locate(name), stored)
	if err == nil {
		key, err = document.Read(plain)
	}
	return key, errs.Join(err, stored.Close())
}
