package tlsfile

import (
	"encoding/pem"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Paths returns the paths in tls, sorted: of certificates, and of the keys that have a file to themselves.
func Paths(tls world.TLS) (certificates, keys []string) {
	for _, files := range []world.CertFiles{tls.Server, tls.Peer} {
		certificates = append(certificates, files.CAFile, files.CertFile)
		keys = append(keys, files.KeyFile)
	}
	certificates = slices.DeleteFunc(certificates, func(path string) bool { return path == "" })
	keys = slices.DeleteFunc(keys, func(path string) bool { return path == "" || slices.Contains(certificates, path) })
	slices.Sort(certificates)
	slices.Sort(keys)
	return slices.Compact(certificates), slices.Compact(keys)
}

// IssuedPaths returns the files that Quorate issued for this member alone. It
// leaves out the CA files, which another member or the issuer may use.
func IssuedPaths(tls world.TLS) []string {
	if !tls.Issued {
		return nil
	}
	return slices.DeleteFunc(slices.Concat(Paths(tls)), func(path string) bool { return path == tls.Server.CAFile || path == tls.Peer.CAFile })
}

// Pairs returns the distinct certificates that tls names, each with its key.
func Pairs(tls world.TLS) []world.CertFiles {
	return slices.DeleteFunc(slices.Compact([]world.CertFiles{tls.Server, tls.Peer}), func(f world.CertFiles) bool { return f.CertFile == "" })
}

// Describe describes a file from the outcome of reading it.
func Describe(text []byte, err error) world.TLSFile {
	switch {
	case localfs.Absent(err):
		return world.TLSFile{Missing: true}
	case err != nil:
		return world.TLSFile{Unreadable: err.Error()}
	}
	return world.TLSFile{PEM: certificatesIn(text)}
}

// certificatesIn returns the CERTIFICATE blocks of a PEM text, and nothing else that it holds.
func certificatesIn(text []byte) []byte {
	var kept []byte
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			kept = append(kept, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	return kept
}

// Read describes a file on this machine. Of a private key, it keeps only the public half.
func Read(path string) world.TLSFile {
	text, err := localfs.ReadFile(path)
	file := Describe(text, err)
	file.PublicKey = PublicKeyIn(text)
	file.NoKey = err == nil && file.PublicKey == nil
	return file
}
