package shell

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// knownHosts is what the known_hosts files say of one host. The knownhosts package cannot say which keys a host
// has, fails on a file with no valid line, and unlike OpenSSH lets a wildcard match port 22 only.
type knownHosts struct {
	settings *settings
	// entry is the host's name in the files, and principal its name in a certificate.
	entry, principal           string
	keys, authorities, revoked []knownKey
	// portless is what stands under the bare name, which OpenSSH tries when the port has no entry.
	portless []knownKey
}

type knownKey struct {
	key   ssh.PublicKey
	place string
}

func readKnownHosts(s *settings) (*knownHosts, *UnreachableError) {
	k := &knownHosts{settings: s, entry: knownhosts.Normalize(s.address()), principal: s.host}
	if s.hostKeyAlias != "" {
		k.entry, k.principal = s.hostKeyAlias, s.hostKeyAlias
	}
	for _, file := range slices.Concat(s.userKnownHosts, s.globalKnownHosts) {
		content, err := os.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, &UnreachableError{Cause: fmt.Sprintf("%s: cannot check the host key: %v", s.name(), err), Remedy: "Make that file readable."}
		}
		for i, line := range strings.Split(string(content), "\n") {
			k.add(strings.Fields(line), fmt.Sprintf("%s:%d", file, i+1))
		}
	}
	return k, nil
}

// add ignores a line that it does not understand, as OpenSSH does.
func (k *knownHosts) add(fields []string, place string) {
	if len(fields) < 3 || strings.HasPrefix(fields[0], "#") {
		return
	}
	// The parser refuses a comment of several words.
	words := 3
	if strings.HasPrefix(fields[0], "@") {
		words = min(4, len(fields))
	}
	marker, hosts, key, _, _, err := ssh.ParseKnownHosts([]byte(strings.Join(fields[:words], " ")))
	if err != nil {
		return
	}
	known := knownKey{key, place}
	switch {
	case marker == "revoked":
		k.revoked = append(k.revoked, known)
	case marker == "cert-authority" && (listsHost(hosts, k.entry) || listsHost(hosts, k.principal)):
		k.authorities = append(k.authorities, known)
	case marker == "" && listsHost(hosts, k.entry):
		k.keys = append(k.keys, known)
	case marker == "" && listsHost(hosts, k.principal):
		k.portless = append(k.portless, known)
	}
}

func listsHost(hosts []string, name string) bool {
	hashed, ok := strings.CutPrefix(hosts[0], "|1|")
	if !ok {
		return matches(strings.Split(strings.ToLower(strings.Join(hosts, ",")), ","), name)
	}
	encodedSalt, hash, _ := strings.Cut(hashed, "|")
	salt, err := base64.StdEncoding.DecodeString(encodedSalt)
	mac := hmac.New(sha1.New, salt)
	mac.Write([]byte(name))
	return err == nil && base64.StdEncoding.EncodeToString(mac.Sum(nil)) == hash
}

// accepted returns the plain keys that the host may show.
func (k *knownHosts) accepted() []knownKey {
	if len(k.keys) > 0 {
		return k.keys
	}
	return k.portless
}

// algorithms puts first those that can be checked. The others follow, so that an unknown key can be shown.
func (k *knownHosts) algorithms() []string {
	var certificates, known, others []string
	for _, algorithm := range slices.Concat([]string{ssh.KeyAlgoED25519}, ssh.SupportedAlgorithms().HostKeys) {
		keyType := algorithm
		if strings.HasPrefix(algorithm, "rsa-sha2-") {
			keyType = ssh.KeyAlgoRSA
		}
		switch {
		case slices.Contains(known, algorithm) || slices.Contains(others, algorithm):
		case strings.Contains(algorithm, "-cert-"):
			if len(k.authorities) > 0 {
				certificates = append(certificates, algorithm)
			}
		case slices.ContainsFunc(k.accepted(), func(e knownKey) bool { return e.key.Type() == keyType }):
			known = append(known, algorithm)
		default:
			others = append(others, algorithm)
		}
	}
	// A certificate from an unknown authority is judged by its key, which would seem changed if it were of another type.
	ofKnownType := func(certificate string) bool {
		base, _, _ := strings.Cut(certificate, "-cert-")
		return slices.Contains(known, base)
	}
	preferred := slices.DeleteFunc(slices.Clone(certificates), func(c string) bool { return !ofKnownType(c) })
	return slices.Concat(preferred, known, slices.DeleteFunc(certificates, ofKnownType), others)
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

func find(list []knownKey, key ssh.PublicKey) (place string) {
	for _, known := range list {
		if sameKey(known.key, key) {
			return known.place
		}
	}
	return ""
}

func (k *knownHosts) check(key ssh.PublicKey) *UnreachableError {
	involved := []ssh.PublicKey{key}
	cert, certified := key.(*ssh.Certificate)
	if certified {
		key = cert.Key
		involved = append(involved, cert.Key, cert.SignatureKey)
	}
	subject := fmt.Sprintf("%s: host key %s %s", k.settings.name(), key.Type(), ssh.FingerprintSHA256(key))
	for _, each := range involved {
		if place := find(k.revoked, each); place != "" {
			return &UnreachableError{Cause: subject + " is revoked at " + place, Remedy: "Give the host a new key or certificate."}
		}
	}
	if find(k.accepted(), key) != "" {
		return nil
	}
	if certified && find(k.authorities, cert.SignatureKey) != "" {
		err := new(ssh.CertChecker).CheckCert(k.principal, cert)
		if cert.CertType != ssh.HostCert {
			err = errors.New("it is a user's certificate")
		}
		if err == nil {
			return nil
		}
		return &UnreachableError{
			Cause:  fmt.Sprintf("%s has an invalid certificate from the authority at %s: %s", subject, find(k.authorities, cert.SignatureKey), strings.TrimPrefix(err.Error(), "ssh: ")),
			Remedy: fmt.Sprintf("Give the host a current certificate for the name %s.", k.principal),
		}
	}
	const verify = "If `ssh-keygen -lf` on the host's own key shows this fingerprint, "
	if len(k.keys) == 0 {
		files := strings.Join(k.settings.userKnownHosts, " or ")
		if files == "" {
			files = "any known_hosts file"
		}
		return &UnreachableError{Cause: subject + " is not in " + files, Remedy: verify + k.howToTrust(key)}
	}
	old := k.keys[max(0, slices.IndexFunc(k.keys, func(e knownKey) bool { return e.key.Type() == key.Type() }))]
	return &UnreachableError{
		Cause:  fmt.Sprintf("%s has changed: %s has %s", subject, old.place, ssh.FingerprintSHA256(old.key)),
		Remedy: "The host was reinstalled, or another answers in its place. " + verify + "delete that line and " + k.howToTrust(key),
	}
}

// howToTrust records the very key whose fingerprint was shown, which ssh-keyscan would not, and works behind jump hosts.
func (k *knownHosts) howToTrust(key ssh.PublicKey) string {
	line := k.entry + " " + strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
	files := k.settings.userKnownHosts
	if len(files) == 0 || files[0] == os.DevNull {
		return "set ssh.knownHostsFile to a file with the line: " + line
	}
	// The first newline ends a last line that had none.
	command := fmt.Sprintf(`printf '\n%%s\n' %s >> %s`, Quote(line), Quote(files[0]))
	if _, err := os.Stat(filepath.Dir(files[0])); err != nil {
		command = "mkdir -p " + Quote(filepath.Dir(files[0])) + " && " + command
	}
	return "run: " + command
}
