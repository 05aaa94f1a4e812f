package host

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host/release"
	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

var releaseLibrary = library("transfer", "release")

// architectures maps what `uname -sm` prints to the name that etcd's archives have for it.
var architectures = map[string]string{"Linux x86_64": "amd64", "Linux aarch64": "arm64", "Linux ppc64le": "ppc64le", "Linux s390x": "s390x"}

func (d *driver) InstallRelease(ctx context.Context, change world.Installation, progress func(string)) error {
	p, err := locate(change.Host.HostSpec)
	if err != nil {
		return err
	}
	// Members may share a host, so each has staging folders of its own, and deletes only those that its own earlier attempts have left.
	stages := path.Join(path.Dir(change.Folder), ".staged-"+digest([]byte(p.DataDir))[:8]+"-")
	stage := stages + rand.Text()
	run := func(ctx context.Context, command string, in io.Reader) (string, error) {
		var out strings.Builder
		if err := d.shell.Stream(ctx, p.SSH, d.changeScript(p, script{releaseLibrary, command}), in, &out); err != nil {
			return "", fmt.Errorf("cannot install etcd in %s: %w", p.Path(change.Folder), p.withRemedy(err))
		}
		return strings.TrimSpace(out.String()), nil
	}
	platform, err := run(ctx, "uname -sm", nil)
	if err != nil {
		return err
	}
	if architectures[platform] == "" {
		return fmt.Errorf("the member's host is %q, and Quorate installs only etcd's releases for Linux on amd64, arm64, ppc64le and s390x. Install etcd there yourself, and name the program in etcd.binary", platform)
	}
	archive, err := release.Open(ctx, change.Release, architectures[platform], filepath.Join(d.programs.StateDir, "releases"), progress)
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }()

	if _, err := run(ctx, call("stage_release", stages, stage), nil); err != nil {
		return err
	}
	err = archive.Unpack(func(name string, size int64, content io.Reader) error {
		sent, meter := sha256.New(), release.Meter("sending "+name, size, progress)
		stored, err := run(ctx, call("receive", path.Join(stage, name)), io.TeeReader(content, io.MultiWriter(sent, meter)))
		if err == nil && stored != hex.EncodeToString(sent.Sum(nil)) {
			err = fmt.Errorf("%s did not arrive whole in %s; run the command again", name, p.Path(stage))
		}
		return err
	})
	if err == nil {
		_, err = run(ctx, call("land_release", stage, change.Folder, change.Release.Version, runner.ArchiveRecord, archive.SHA256), nil)
	}
	if err == nil {
		// The install has succeeded whatever becomes of the old releases. The next install tries again to delete them.
		_, _ = run(ctx, call("drop_releases", append([]string{stage, runner.ArchiveRecord, change.Folder}, change.Kept...)...), nil)
	} else {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unstagePatience)
		defer cancel()
		// If this fails, the next install deletes the folder.
		_, _ = run(ctx, call("rm -rf --", stage), nil)
	}
	return err
}
