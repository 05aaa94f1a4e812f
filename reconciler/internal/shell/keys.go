package shell

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// keyring is the keys for one login, in the order in which they are offered.
type keyring struct {
	signers []ssh.Signer
	names   []string
	// locked has the files that need a passphrase, and problems says what else could not be used.
	locked, problems []string
}

// loadKeys returns keys that can sign until ctx ends. Those that are named
// come before the agent's others, since a server listens to only a few.
func loadKeys(ctx context.Context, s *settings) (*keyring, *UnreachableError) {
	k := &keyring{}
	held := k.askAgent(ctx, s)
	var certificates []string
	for _, file := range s.certificates {
		if _, ok := readPublicKey(file).(*ssh.Certificate); ok {
			certificates = append(certificates, file)
		} else {
			k.problems = append(k.problems, file+" holds no certificate")
		}
	}
	offer := func(signer ssh.Signer, name string, certificates []string) {
		for _, file := range certificates {
			if cert, ok := readPublicKey(file).(*ssh.Certificate); ok {
				if certified, err := ssh.NewCertSigner(cert, signer); err == nil {
					k.add(certified, file)
				}
			}
		}
		for _, other := range held {
			if cert, ok := parsed(other.PublicKey()).(*ssh.Certificate); ok && sameKey(cert.Key, signer.PublicKey()) {
				k.add(other, "the agent's certificate for "+name)
			}
		}
		k.add(signer, name)
	}
	offerAgent := func() {
		for _, signer := range held {
			if !s.identitiesOnly {
				offer(signer, "the agent's "+ssh.FingerprintSHA256(signer.PublicKey()), certificates)
			}
		}
	}
	if s.defaultIdentities {
		offerAgent()
	}
	for _, file := range s.identities {
		signer, err := readIdentity(file, held)
		var locked *ssh.PassphraseMissingError
		switch {
		case err == nil:
			offer(signer, file, slices.Concat(certificates, []string{strings.TrimSuffix(file, ".pub") + "-cert.pub"}))
		case errors.As(err, &locked):
			k.locked = append(k.locked, file)
		case s.identityRequired:
			return nil, &UnreachableError{Cause: fmt.Sprintf("%s: cannot use identityFile: %v", s.name(), err), Remedy: "Set ssh.identityFile to a private key that this user can read."}
		case !s.defaultIdentities || !errors.Is(err, fs.ErrNotExist):
			k.problems = append(k.problems, err.Error())
		}
	}
	offerAgent()
	return k, nil
}

func (k *keyring) add(signer ssh.Signer, name string) {
	if !slices.ContainsFunc(k.signers, func(s ssh.Signer) bool { return sameKey(s.PublicKey(), signer.PublicKey()) }) {
		k.signers, k.names = append(k.signers, signer), append(k.names, name)
	}
}

func (k *keyring) askAgent(ctx context.Context, s *settings) []ssh.Signer {
	if s.agent == "" {
		return nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", s.agent)
	var signers []ssh.Signer
	if err == nil {
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		// A forwarded agent whose connection has died hangs, and must leave time for the key files.
		_ = conn.SetDeadline(time.Now().Add(s.timeout / 3))
		signers, err = agent.NewClient(conn).Signers()
		_ = conn.SetDeadline(time.Time{})
	}
	if err != nil {
		k.problems = append(k.problems, "the agent at "+s.agent+" does not answer")
	}
	return signers
}

// readIdentity turns to the agent for a key that is locked, kept in hardware, or of which only the public half is here.
func readIdentity(file string, held []ssh.Signer) (ssh.Signer, error) {
	content, err := os.ReadFile(file)
	if err == nil {
		var signer ssh.Signer
		if signer, err = ssh.ParsePrivateKey(content); err == nil {
			return signer, nil
		}
		err = fmt.Errorf("%s is no usable private key, and is not in the agent: %w", file, err)
	}
	halves := []ssh.PublicKey{readPublicKey(file), readPublicKey(file + ".pub")}
	var locked *ssh.PassphraseMissingError
	if errors.As(err, &locked) {
		halves = append(halves, locked.PublicKey)
	}
	for _, signer := range held {
		if slices.ContainsFunc(halves, func(half ssh.PublicKey) bool { return half != nil && sameKey(half, signer.PublicKey()) }) {
			return signer, nil
		}
	}
	return nil, err
}

// readPublicKey returns nil if the file has none.
func readPublicKey(file string) ssh.PublicKey {
	content, _ := os.ReadFile(file)
	key, _, _, _, _ := ssh.ParseAuthorizedKey(content)
	return key
}

// parsed gives one of the agent's opaque keys its real type, or returns nil.
func parsed(key ssh.PublicKey) ssh.PublicKey {
	key, _ = ssh.ParsePublicKey(key.Marshal())
	return key
}

// refused explains a login that failed.
func (k *keyring) refused(s *settings, err error) *UnreachableError {
	facts := []string{"no key to offer"}
	remedy := "Set ssh.identityFile, or add a key to the agent with ssh-add."
	if len(k.names) > 0 {
		facts[0] = "offered " + strings.Join(k.names, ", ")
		remedy = fmt.Sprintf("Check ssh.user and ssh.identityFile, or add one of these keys to %s's authorized_keys on the host.", s.user)
	}
	switch text := strings.TrimPrefix(err.Error(), "ssh: handshake failed: "); {
	case strings.Contains(text, "Too many authentication failures"):
		facts = append(facts, "the host stopped listening after too many")
		remedy = "Name the right key in ssh.identityFile, which is offered first."
	case strings.Contains(text, "attempted methods [none]"):
		facts[0] = "the host does not take keys"
		remedy = "Set PubkeyAuthentication yes in the host's sshd_config, and ask for no other method first."
	case !strings.Contains(text, "unable to authenticate"):
		facts = append(facts, text)
	}
	for _, file := range k.locked {
		facts = append(facts, file+" has a passphrase and is not in the agent")
	}
	if len(k.locked) > 0 {
		remedy = "Quorate never asks for a passphrase. With an agent in SSH_AUTH_SOCK, run: ssh-add " + Quote(k.locked[0])
	}
	return &UnreachableError{Cause: s.name() + ": login refused: " + strings.Join(append(facts, k.problems...), "; "), Remedy: remedy}
}
