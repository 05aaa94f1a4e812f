package remote

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/quorate/quorate/reconciler/internal/envfile"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// vendorGrace is the time that systemd gives a unit to stop, by default, in seconds.
const vendorGrace = "90"

// Quarantine is site.Session's.
func (s *Session) Quarantine(ctx context.Context, name string) error {
	if err := s.place.dir.CheckName(name); err != nil {
		return err
	}
	return s.change(ctx, "set aside", func(v *view) (script, error) {
		if err := v.vacant(); err != nil {
			return nil, err
		}
		moves, err := v.on(v.survey).Moves()
		orders, root := script{v.stillVacant()}, ""
		for _, move := range moves {
			if move.Root != root {
				root = move.Root
				orders.call("claim", root, name)
			}
			function := "move"
			if move.Stays {
				function = "move_by_copy"
			}
			orders.call(function, append([]string{move.From, move.As}, move.Names...)...)
		}
		return orders, err
	})
}

// Purge is site.Session's.
func (s *Session) Purge(ctx context.Context, paths []string) error {
	return s.change(ctx, "delete what was set aside from", func(v *view) (script, error) {
		var checks, deletions script
		for _, name := range paths {
			if !slices.Contains(v.host.Quarantined, name) {
				checks.call("unlisted", name)
				continue
			}
			// Someone may be running etcd on it, to get keys back.
			dir := v.on(v.survey).KeptIn(name)
			p, err := locate(world.Site{Access: v.Access, SSH: v.SSH, Runner: schema.RunnerExternal, DataDir: dir.Data, WALDir: dir.WAL})
			if err != nil {
				return nil, err
			}
			kept, err := s.clearView(ctx, p)
			if err == nil {
				err = kept.vacant()
			}
			if err != nil {
				return nil, err
			}
			checks = append(checks, kept.stillVacant(), call("unneeded", name))
			deletions.call("purge", name)
		}
		return append(checks, deletions...), nil
	})
}

// Quiet is site.Session's.
func (s *Session) Quiet(ctx context.Context) error {
	if s.place.Cleanup == nil {
		return nil
	}
	var orders script
	for _, name := range s.place.Cleanup.StopUnits {
		orders.call("stop_unit", name, vendorGrace)
	}
	return s.run(ctx, "stop the vendor's units for", orders)
}

// Tidy is site.Session's.
func (s *Session) Tidy(ctx context.Context, name string) error {
	cleanup := s.place.Cleanup
	if cleanup == nil {
		return nil
	}
	if err := s.place.dir.CheckName(name); err != nil {
		return err
	}
	envFiles := slices.Sorted(maps.Keys(cleanup.EnvKeys))
	for _, file := range slices.Concat(envFiles, cleanup.Paths) {
		if !path.IsAbs(file) || path.Clean(file) == "/" {
			return fmt.Errorf("cleanup names %q, which is not an absolute path below the root; correct it", file)
		}
	}
	var reads script
	for _, file := range envFiles {
		reads.call("file", file)
	}
	return s.change(ctx, "clean up after", func(v *view) (script, error) {
		var orders script
		for _, file := range envFiles {
			d, err := v.survey.document(file)
			if err != nil {
				return nil, err
			}
			if blanked := envfile.Blank(d.content, cleanup.EnvKeys[file]); !bytes.Equal(blanked, d.content) {
				orders.unchanged(d)
				orders.keep(v.folder, d)
				orders.rewrite(d, blanked)
			}
		}
		orders.set("log", v.logFolder())
		for _, file := range cleanup.Paths {
			orders.call("tidy", path.Clean(file), v.record(path.Join("aside", name)))
		}
		return orders, nil
	}, reads...)
}
