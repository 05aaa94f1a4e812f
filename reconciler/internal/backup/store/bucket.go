package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"crypto/tls"
	"net/url"
	"path"

	"github.com/minio/minio-go/v7"

	"github.com/quorate/quorate/reconciler/internal/errs"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/schema"
)

const (
	// silence is how long the store may send and take nothing before a request is given up.
	silence     = 30 * time.Second
	dialTimeout = 5 * time.Second
	// attempts is low because every caller that can wait has retries of its own.
	attempts = 3
	// partSize is what an upload holds in memory. S3 allows 10,000 parts, which makes 156 GiB.
	partSize = 16 << 20
)

// Bucket is a Store in an object store that speaks S3.
type Bucket struct {
	settings schema.S3

	mu sync.Mutex
	// client is nil before the first request and after a failure, so that new credentials and a new CA file are then read.
	client *minio.Client
}

// NewBucket reads no file, and makes no request.
func NewBucket(settings schema.S3) *Bucket { return &Bucket{settings: settings} }

// Locate implements Store.
func (b *Bucket) Locate(name string) string {
	return "s3://" + path.Join(b.settings.Bucket, b.key(name))
}

func (b *Bucket) key(name string) string { return strings.TrimPrefix(b.settings.Prefix+"/"+name, "/") }

// List implements Store.
func (b *Bucket) List(ctx context.Context, prefix, after string) (objects []Object, err error) {
	options := minio.ListObjectsOptions{Prefix: b.key(prefix)}
	if after != "" {
		options.StartAfter = b.key(after)
	}
	err = b.with("list", "", func(client *minio.Client) error {
		for o := range client.ListObjectsIter(ctx, b.settings.Bucket, options) {
			if o.Err != nil {
				return o.Err
			}
			// Some programs store an empty object with the name of the folder itself.
			if name := strings.TrimPrefix(o.Key, b.key("")); name > after && (name != prefix || !strings.HasSuffix(name, "/")) {
				objects = append(objects, Object{name, o.Size})
			}
		}
		// The iterator ends without an error when its context does.
		return ctx.Err()
	})
	slices.SortFunc(objects, byName)
	return objects, err
}

// Open implements Store.
func (b *Bucket) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	body := download{place: b.Locate(name)}
	return &body, b.with("read", name, func(client *minio.Client) (err error) {
		body.ReadCloser, _, _, err = minio.Core{Client: client}.GetObject(ctx, b.settings.Bucket, b.key(name), minio.GetObjectOptions{})
		return err
	})
}

// download marks a broken connection as the store's failure, so that it is not taken for an object that was cut short.
type download struct {
	io.ReadCloser
	place string
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = &Error{"read", d.place, explain(err)}
	}
	return n, err
}

// Put implements Store. A bucket with object lock demands the checksum.
func (b *Bucket) Put(ctx context.Context, name string, content io.Reader, size int64) error {
	return b.with("write to", "", func(client *minio.Client) error {
		_, err := client.PutObject(ctx, b.settings.Bucket, b.key(name), content, size, minio.PutObjectOptions{PartSize: partSize, SendContentMd5: true})
		return err
	})
}

// Delete implements Store.
func (b *Bucket) Delete(ctx context.Context, names ...string) error {
	return b.with("delete from", "", func(client *minio.Client) error {
		results, err := client.RemoveObjectsWithIter(ctx, b.settings.Bucket, func(yield func(minio.ObjectInfo) bool) {
			for _, name := range names {
				if !yield(minio.ObjectInfo{Key: b.key(name)}) {
					return
				}
			}
		}, minio.RemoveObjectsOptions{})
		if err != nil {
			return err
		}
		for result := range results {
			err = cmp.Or(err, result.Err)
		}
		return errs.Join(err, ctx.Err())
	})
}

func (b *Bucket) with(doing, name string, request func(*minio.Client) error) error {
	client, err := b.connect()
	if err == nil {
		err = request(client)
	}
	if err == nil {
		return nil
	}
	if err = explain(err); !errors.Is(err, fs.ErrNotExist) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.client = nil
	}
	return &Error{doing, b.Locate(name), err}
}

// explain leaves out the request's URL, which differs each time. Only a missing object gives an error that matches fs.ErrNotExist.
func explain(err error) error {
	if request, is := errors.AsType[*url.Error](err); is {
		err = request.Err
	}
	answer, answered := errors.AsType[minio.ErrorResponse](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case answer.Code == minio.NoSuchKey:
		return fs.ErrNotExist
	case answered:
		return fmt.Errorf("the store answers %s (%.200s)", answer.Code, strings.TrimSuffix(answer.Message, "."))
	case untrusted:
		return fmt.Errorf("%w; name the authority of the store's certificate as backup.s3.caFile", err)
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("the store has not answered in time")
	}
	return errors.New(err.Error())
}

func (b *Bucket) connect() (*minio.Client, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.client != nil {
		return b.client, nil
	}
	scheme, host, _ := strings.Cut(b.settings.Endpoint, "://")
	transport, err := minio.DefaultTransport(scheme == "https")
	if err != nil {
		return nil, err
	}
	transport.DialContext = dial
	if file := b.settings.CAFile; file != "" {
		if transport.TLSClientConfig.RootCAs, err = pki.LoadAuthorities(file); err != nil {
			return nil, fmt.Errorf("backup.s3.caFile (%s) cannot be used: %w", file, err)
		}
	}
	login, err := credentialsFor(b.settings)
	if err != nil {
		return nil, err
	}
	b.client, err = minio.New(host, &minio.Options{Creds: login, Secure: scheme == "https", Transport: transport, Region: b.settings.Region, MaxRetries: attempts})
	return b.client, err
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn}, nil
}

// watchedConn fails once nothing has moved in either direction for the time of silence. A limit on the whole request would not suit objects of every size.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silence))
	return c.Conn.Read(p)
}

func (c watchedConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(silence))
	return c.Conn.Write(p)
}
