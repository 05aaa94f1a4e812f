// Package pack compresses backups with zstd and encrypts them with age, in the formats of the stock programs.
package pack

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"sync"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/quorate/quorate/reconciler/internal/backup/store"
	"github.com/quorate/quorate/reconciler/internal/state/document"
	"github.com/quorate/quorate/schema"
	"github.com/quorate/quorate/schema/usertext"
)

// The suffixes of a packed object's name are a stored format.
const (
	Compressed = ".zst"
	Encrypted  = ".zst.age"
)

// IdentityVariable names the identity's file in place of the files, for an identity that is kept away from the management host.
const IdentityVariable = "QUORATE_IDENTITY_FILE"

// maxWindow bounds the memory that a damaged object can claim.
const maxWindow = 128 << 20

// ErrLocked is matched by the errors for an encrypted object whose identity is not at hand. The object itself may be sound.
var ErrLocked = errors.New("it cannot be decrypted")

// Keys are the keys that the files name. The zero value only compresses.
type Keys schema.Encrypt

// Encrypts reports whether what is packed with these keys is encrypted.
func (k Keys) Encrypts() bool { return len(k.Recipients) > 0 }

// Suffix ends the name of what is packed with these keys.
func (k Keys) Suffix() string {
	if k.Encrypts() {
		return Encrypted
	}
	return Compressed
}

func newEncoder(w io.Writer) *zstd.Encoder {
	// NewWriter fails only for an invalid option.
	encoder, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	return encoder
}

var frameEncoder = sync.OnceValue(func() *zstd.Encoder { return newEncoder(nil) })

// AppendFrame compresses data. Frames that are joined decompress to their joined data, so they can be merged without being read.
func AppendFrame(frames, data []byte) []byte { return frameEncoder().EncodeAll(data, frames) }

// Pack copies content to w.
func (k Keys) Pack(w io.Writer, content io.Reader) error {
	return k.encrypting(w, func(w io.Writer) error {
		encoder := newEncoder(w)
		if _, err := io.Copy(encoder, content); err != nil {
			return err
		}
		return encoder.Close()
	})
}

// Wrap finishes the packing of what AppendFrame has returned.
func (k Keys) Wrap(frames []byte) ([]byte, error) {
	var out bytes.Buffer
	err := k.encrypting(&out, func(w io.Writer) error {
		_, err := w.Write(frames)
		return err
	})
	return out.Bytes(), err
}

func (k Keys) encrypting(w io.Writer, write func(io.Writer) error) error {
	if !k.Encrypts() {
		return write(w)
	}
	recipients, err := age.ParseRecipients(strings.NewReader(strings.Join(k.Recipients, "\n")))
	if err != nil {
		return err
	}
	encrypted, err := age.Encrypt(w, recipients...)
	if err != nil {
		return err
	}
	if err := write(encrypted); err != nil {
		return err
	}
	return encrypted.Close()
}

func (k Keys) identityFile() string { return cmp.Or(os.Getenv(IdentityVariable), k.IdentityFile) }

// HasIdentity reports whether a file with an identity is named, and exists.
func (k Keys) HasIdentity() bool {
	_, err := os.Stat(k.identityFile())
	return err == nil
}

// identities never quotes the file in its errors.
func (k Keys) identities() ([]age.Identity, error) {
	path := k.identityFile()
	if path == "" {
		return nil, fmt.Errorf("no identity is named; set backup.encrypt.identityFile, or the variable %s, to the file that age-keygen wrote", IdentityVariable)
	}
	if strings.Contains(path, "AGE-SECRET-KEY-") {
		return nil, fmt.Errorf("the variable %s holds the private key itself; put the key in a file, and set the variable to that file's path", IdentityVariable)
	}
	text, err := usertext.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("the identity %s cannot be read: %w; put the file there, or set the variable %s to its path", path, document.Cause(err), IdentityVariable)
	}
	var trimmed strings.Builder
	for line := range strings.Lines(string(text)) {
		trimmed.WriteString(strings.TrimSpace(line) + "\n")
	}
	identities, err := age.ParseIdentities(strings.NewReader(trimmed.String()))
	if err != nil {
		return nil, fmt.Errorf("%s is not an identity of age; the file needs a whole line that begins with AGE-SECRET-KEY-, and no passphrase", path)
	}
	return identities, nil
}

// Mismatch returns an error if the identity can be read, and does not open what is packed with these keys.
func (k Keys) Mismatch() error {
	if !k.Encrypts() {
		return nil
	}
	identities, unread := k.identities()
	if probe, err := k.Wrap(nil); unread == nil && err == nil {
		if _, err := age.Decrypt(bytes.NewReader(probe), identities...); err != nil {
			return fmt.Errorf("the identity in %s belongs to none of backup.encrypt.recipients, so it cannot open the backups that are taken now", k.identityFile())
		}
	}
	return nil
}

// Unpacker reads one object after another.
type Unpacker struct {
	keys       Keys
	identities func() ([]age.Identity, error)
	decoder    *zstd.Decoder
}

// Unpacker reads the identity once it is first needed.
func (k Keys) Unpacker() *Unpacker {
	// With a concurrency of 1 the decoder has no goroutine, and so needs no Close. NewReader fails only for an invalid option.
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	return &Unpacker{keys: k, identities: sync.OnceValues(k.identities), decoder: decoder}
}

// Unpack returns the content of the object at that location, whose suffix says how it is packed. Only a read to the end shows that the content is whole.
func (u *Unpacker) Unpack(location string, stored io.Reader) (io.Reader, error) {
	if path.Ext(location) == path.Ext(Encrypted) {
		identities, err := u.identities()
		if err != nil {
			return nil, fmt.Errorf("%s is encrypted, and %w: %w", location, ErrLocked, err)
		}
		stored, err = age.Decrypt(stored, identities...)
		if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
			return nil, fmt.Errorf("%s is encrypted, and %w: the identity in %s is the wrong key; use the identity of one of the recipients that the files had when the backup was taken",
				location, ErrLocked, u.keys.identityFile())
		}
		if err != nil {
			return nil, Damaged(location, err)
		}
	} else if !strings.HasSuffix(location, Compressed) {
		return stored, nil
	}
	return &content{location, u.decoder}, u.decoder.Reset(stored)
}

type content struct {
	location string
	from     io.Reader
}

func (c *content) Read(p []byte) (int, error) {
	n, err := c.from.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // A reader returns io.EOF bare. age wraps it for an object that is cut short.
		err = Damaged(c.location, err)
	}
	return n, err
}

// ErrDamaged is matched by the errors for a backup that is not as it was written.
var ErrDamaged = errors.New("cut short or altered")

// Damaged blames the object for a failure to read it, unless the store has failed or the error has a culprit already.
func Damaged(location string, cause error) error {
	if store.Failed(cause) || errors.Is(cause, ErrDamaged) {
		return cause
	}
	return fmt.Errorf("%s is %w: %.200s", location, ErrDamaged, cause.Error())
}
