package host

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/host/tlsfile"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// certificateCalls returns the calls of a survey that look at the member's certificates and keys.
func (p memberHost) certificateCalls() (calls script) {
	certificates, keys := tlsfile.Paths(p.TLS)
	if len(certificates) == 0 {
		return nil
	}
	for _, name := range certificates {
		calls.call("certificates", name)
	}
	for _, name := range keys {
		calls.call("key", name)
	}
	for _, files := range tlsfile.Pairs(p.TLS) {
		calls.call("public_key", files.KeyFile, files.CertFile)
		calls.call("certificates_unless", files.CertFile, p.folder.Retired(files.CertFile))
	}
	calls.call("certificates", p.folder.UnprovenFile())
	return calls
}

func (s *survey) tlsFiles(p memberHost) map[string]world.TLSFile {
	paths := slices.Concat(tlsfile.Paths(p.TLS))
	if len(paths) == 0 {
		return nil
	}
	files := map[string]world.TLSFile{}
	for _, name := range paths {
		file := s.tlsFile(name)
		if file.Missing {
			file.Retired = s.tlsFile(p.folder.Retired(name)).PEM
		}
		files[name] = file
	}
	return files
}

func (s *session) BeginReplacement(ctx context.Context, paths []string, unproven []byte) error {
	commands := s.endReplacement(nil)
	for _, name := range paths {
		commands.call("copy", name, s.memberHost.folder.Former(name))
	}
	commands.record(world.File{Path: s.memberHost.folder.UnprovenFile(), Content: unproven})
	return s.run(ctx, "keep the certificates of", commands)
}

func (s *session) EndReplacement(ctx context.Context, putBack []string) error {
	return s.run(ctx, "end the replacement of the certificates of", s.endReplacement(putBack))
}

func (s *session) endReplacement(putBack []string) (commands script) {
	folder := s.memberHost.folder
	for _, name := range putBack {
		commands.call("copy_if", folder.UnprovenFile(), folder.Former(name), name)
	}
	commands.call("remove", folder.UnprovenFile())
	commands.call("rm", "-rf", "--", folder.FormerFolder())
	return commands
}

func (s *session) Put(ctx context.Context, files []world.File) error {
	return s.change(ctx, "write files for", func(v *view) (script, error) {
		commands := s.supervisor().owner(v)
		for _, file := range files {
			if !path.IsAbs(file.Path) {
				return nil, fmt.Errorf("%q is not an absolute path; correct that path in the files", file.Path)
			}
			commands.call("reachable", path.Dir(file.Path))
		}
		for _, file := range files {
			commands.call("keep_unless", file.Path, v.folder.Original(file.Path), digest(file.Content))
			if file.Secret {
				commands.feed(file.Content, "write_secret", file.Path)
			} else {
				commands.feed(file.Content, "write", file.Path, "644")
			}
		}
		return commands, nil
	})
}
