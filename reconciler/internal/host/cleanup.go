package host

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/host/envfile"
	"github.com/quorate/quorate/reconciler/internal/host/tlsfile"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// vendorGrace is how many seconds a vendor's unit gets to stop. It is systemd's default.
const vendorGrace = "90"

func (s *session) Quarantine(ctx context.Context, name string) error {
	if err := s.memberHost.dir.CheckName(name); err != nil {
		return err
	}
	return s.change(ctx, "set aside", func(v *view) (script, error) {
		if err := v.vacant(); err != nil {
			return nil, err
		}
		moves, err := v.on(v.survey).Moves()
		commands, root := script{v.stillVacant()}, ""
		for _, move := range moves {
			if move.Root != root {
				root = move.Root
				commands.call("claim", root, name)
			}
			function := "move"
			if move.Stays {
				function = "move_by_copy"
			}
			commands.call(function, append([]string{move.From, move.As}, move.Names...)...)
		}
		return commands, err
	})
}

func (s *session) Purge(ctx context.Context, paths []string) error {
	return s.changeQuarantined(ctx, "delete what was set aside from", "purge", paths)
}

func (s *session) MoveOut(ctx context.Context, paths []string) error {
	return s.changeQuarantined(ctx, "move the quarantined data out of", "move_out", paths)
}

// changeQuarantined calls a function of the scripts for each path, once all are known to be quarantined data that nothing uses.
func (s *session) changeQuarantined(ctx context.Context, verb, function string, paths []string) error {
	return s.change(ctx, verb, func(v *view) (script, error) {
		var checks, changes script
		for _, name := range paths {
			if !slices.Contains(v.host.Quarantined, name) {
				checks.call("unlisted", name)
				continue
			}
			// Someone may be running an etcd on the quarantined data, to get keys back.
			dir := v.on(v.survey).KeptIn(name)
			p, err := locate(world.HostSpec{Access: v.Access, SSH: v.SSH, Runner: schema.RunnerProcess, DataDir: dir.Data, WALDir: dir.WAL})
			if err != nil {
				return nil, err
			}
			kept, err := s.steadyView(ctx, p)
			if err == nil {
				err = kept.vacant()
			}
			if err != nil {
				return nil, err
			}
			checks = append(checks, kept.stillVacant(), call("unneeded", name))
			changes.call(function, name)
		}
		return append(checks, changes...), nil
	})
}

func (s *session) Quiet(ctx context.Context) error {
	if s.memberHost.Cleanup == nil {
		return nil
	}
	var commands script
	for _, name := range s.memberHost.Cleanup.StopUnits {
		commands.call("stop_unit", name, vendorGrace)
	}
	return s.run(ctx, "stop the vendor's units for", commands)
}

func (s *session) Tidy(ctx context.Context, name string) error {
	cleanup := s.memberHost.Cleanup
	if cleanup == nil {
		return nil
	}
	if err := s.memberHost.dir.CheckName(name); err != nil {
		return err
	}
	envFiles := slices.Sorted(maps.Keys(cleanup.EnvKeys))
	for _, file := range slices.Concat(envFiles, cleanup.Paths) {
		if !path.IsAbs(file) || path.Clean(file) == "/" {
			return fmt.Errorf("cleanup names %q, which is not an absolute path below the root; correct that path in etcd.cleanup", file)
		}
	}
	var reads script
	for _, file := range envFiles {
		reads.call("file", file)
	}
	return s.change(ctx, "clean up after", func(v *view) (script, error) {
		var commands script
		for _, file := range envFiles {
			d, err := v.survey.document(file)
			if err != nil {
				return nil, err
			}
			if blanked := envfile.Blank(d.content, cleanup.EnvKeys[file]); !bytes.Equal(blanked, d.content) {
				commands.unchanged(d)
				commands.keep(v.folder, d)
				commands.rewrite(d, blanked)
			}
		}
		commands.set("log", v.logFolder())
		for _, file := range cleanup.Paths {
			commands.call("tidy", path.Clean(file), v.record(path.Join("aside", name)))
		}
		return commands, nil
	}, reads...)
}

func (s *session) Clear(ctx context.Context) error {
	return s.change(ctx, "clear the configuration of", func(v *view) (script, error) {
		commands, err := s.supervisor().clear(v)
		// If the unit or the manifest belongs to another etcd, the certificates may belong to that etcd too.
		if v.elsewhere == "" {
			for _, name := range tlsfile.IssuedPaths(v.TLS) {
				commands.call("take", name, v.folder.Retired(name))
			}
		}
		if v.host.Disk.State == world.DiskEmpty && v.vacant() == nil {
			commands.call("drop_remains")
		}
		commands.record(v.folder.ConfigFile(nil))
		return commands, err
	})
}
