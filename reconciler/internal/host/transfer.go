package host

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/schema"
)

// unstagePatience is how long a failed install tries to delete the files that it has uploaded.
const unstagePatience = 5 * time.Second

// unused is vacant for an install. It also fails if systemd or the kubelet cannot say what it runs.
func (v *view) unused() error {
	if err := v.vacant(); err != nil {
		return err
	}
	if why := v.host.Process.Unknown; why != "" {
		return errors.New(strings.TrimSpace(why + ". " + v.host.Remedy))
	}
	return nil
}

// stream runs one command that reads or prints a file. It takes no lock, so
// the command must change nothing that etcd or another run uses.
func (s *session) stream(ctx context.Context, command string, in io.Reader, out io.Writer) error {
	return s.driver.shell.Stream(ctx, s.memberHost.SSH, s.driver.changeScript(s.memberHost, script{transferLibrary, command}), in, out)
}

func (s *session) Fetch(ctx context.Context, to string, progress func(done, total int64)) error {
	const verb = "copy"
	pieces, stamps, err := s.measure(ctx, verb)
	if err != nil {
		return err
	}
	// The error of the last look names the data dir already, so it is returned as it is.
	var lastLook error
	err = datadir.Receive(ctx, to, pieces, func(p datadir.Piece, to io.Writer) ([]byte, error) {
		body := &summed{to: to, left: p.Size}
		if err := s.stream(ctx, call("send", p.Path), nil, body); err != nil {
			return nil, err
		}
		// Text that is not hexadecimal gives a short sum, which then fails the comparison.
		sum, _ := hex.DecodeString(string(body.sum))
		return sum, nil
	}, func() error {
		var now []byte
		if _, now, lastLook = s.measure(ctx, verb); lastLook == nil && !bytes.Equal(stamps, now) {
			return datadir.ErrChanged
		}
		return lastLook
	}, progress)
	if lastLook != nil {
		return lastLook
	}
	return s.explain(verb, err)
}

// measure lists the member's files with their sizes, and fails if an etcd uses them. The stamps change if a file does.
func (s *session) measure(ctx context.Context, verb string) (pieces []datadir.Piece, stamps []byte, err error) {
	v, err := s.steadyView(ctx, s.memberHost)
	if err == nil {
		err = v.vacant()
	}
	if err == nil {
		pieces, err = v.on(v.survey).Pieces()
	}
	if err != nil {
		return nil, nil, s.failure(verb, err)
	}
	paths := make([]string, len(pieces))
	for i, p := range pieces {
		paths[i] = p.Path
	}
	if stamps, err = s.ask(ctx, verb, script{transferLibrary, v.stillVacant(), call("stamps", paths...)}); err != nil {
		return nil, nil, err
	}
	lines := strings.Split(string(stamps), "\n")
	for i := range pieces {
		text, _, _ := strings.Cut(lines[min(i, len(lines)-1)], " ")
		// 48 bits are more than any file has, and keep the total from overflowing.
		size, err := strconv.ParseUint(text, 10, 48)
		if err != nil {
			return nil, nil, s.failure(verb, fmt.Errorf("stat gave %.40q as the size of %s; install coreutils", text, paths[i]))
		}
		pieces[i].Size = int64(size)
	}
	return pieces, stamps, nil
}

// summed receives what the script function send prints. It passes the file on,
// keeps the checksum that follows the file, and refuses any more.
type summed struct {
	to   io.Writer
	left int64
	sum  []byte
}

func (s *summed) Write(p []byte) (int, error) {
	body := p[:min(s.left, int64(len(p)))]
	s.left -= int64(len(body))
	if s.sum = append(s.sum, p[len(body):]...); len(s.sum) > hex.EncodedLen(sha256.Size) {
		return 0, datadir.ErrChanged
	}
	_, err := s.to.Write(body)
	return len(p), err
}

func (s *session) Install(ctx context.Context, from string, progress func(done, total int64)) error {
	const verb = "install a member in"
	pieces, err := datadir.Installable(from)
	if err != nil {
		return s.failure(verb, err)
	}
	var staging datadir.Staging
	err = s.change(ctx, verb, func(v *view) (_ script, err error) {
		if err := v.unused(); err != nil {
			return nil, err
		}
		if staging, err = v.on(v.survey).Stage(v.host.Disk); err != nil {
			return nil, err
		}
		return v.prepareInstall(staging, pieces), nil
	})
	if err != nil {
		return err
	}
	tally := datadir.NewTally(ctx, pieces, progress)
	for _, p := range pieces {
		if err := s.upload(ctx, p, staging.Path(p), tally); err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unstagePatience)
			defer cancel()
			// If this fails, the next install deletes the files.
			_ = s.run(ctx, verb, script{transferLibrary, call("unstage", staging.LogTarget)})
			return s.explain(verb, err)
		}
	}
	return s.change(ctx, verb, func(v *view) (script, error) {
		if err := v.unused(); err != nil {
			return nil, err
		}
		if _, err := v.on(v.survey).Stage(v.host.Disk); err != nil {
			return nil, err
		}
		return v.commitInstall(staging), nil
	})
}

// beginInstall returns the commands that both scripts of an install begin with.
func (v *view) beginInstall() script {
	owner := supervisors[v.Runner].owner(v)
	if v.Runner == schema.RunnerExternal {
		owner = script{"owner_of_data"}
	}
	return slices.Concat(script{transferLibrary, v.stillVacant()}, owner)
}

func (v *view) prepareInstall(staging datadir.Staging, pieces []datadir.Piece) script {
	commands := v.beginInstall()
	if staging.Leftover != "" {
		commands.call("drop_leftover", staging.Leftover, staging.LeftoverLog, staging.Data)
	}
	commands.call("unstage", staging.LogTarget)
	commands.call("make_way")
	commands.call("give_data", v.logFolder())
	data, log := staging.Needs(pieces)
	folders := []string{staging.Data, staging.Member(), path.Join(staging.Member(), "snap")}
	if staging.Log == "" {
		commands.call("room", v.dir.Data, mebibytes(data))
		folders = append(folders, path.Join(staging.Member(), "wal"))
	} else {
		commands.call("rooms", mebibytes(data), path.Dir(staging.LogTarget), mebibytes(log))
		folders = append(folders, staging.LogRoot, staging.Log)
	}
	for _, folder := range folders {
		commands.call("make_dir", folder, "700")
	}
	return commands
}

func mebibytes(bytes int64) string { return strconv.FormatInt(localfs.MiB(bytes), 10) }

// upload reads a file twice if that goes through a shell. The checksum that the copy must have then does not come from the bytes that are being sent.
func (s *session) upload(ctx context.Context, p datadir.Piece, to string, tally *datadir.Tally) error {
	if at := s.memberHost; at.Access == schema.AccessLocal && !at.SSH.Sudo {
		_, err := guarded(ctx, &s.driver.guard, "copying to "+at.DataDir, func() (struct{}, error) { return struct{}{}, datadir.Copy(p, to, tally) })
		return err
	}
	file, err := localfs.OpenRegular(p.Path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	var want []byte
	stored := summed{to: io.Discard}
	var reading errgroup.Group
	reading.Go(func() (err error) {
		want, err = datadir.Send(p, io.Discard)
		return err
	})
	if err := cmp.Or(s.stream(ctx, call("receive", to), io.TeeReader(file, tally), &stored), reading.Wait()); err != nil {
		return err
	}
	if string(stored.sum) != hex.EncodeToString(want) {
		return fmt.Errorf("%s did not arrive whole; run the command again", to)
	}
	return nil
}

func (v *view) commitInstall(staging datadir.Staging) script {
	commands := v.beginInstall()
	if staging.Log != "" {
		commands.feed(nil, "write", path.Join(staging.Member(), staging.Name), "600")
		commands.call("hand_over", staging.Log)
	}
	commands.call("hand_over", staging.Member())
	commands.call("make_way")
	commands.call("land", staging.Member(), v.dir.Data)
	if staging.Log != "" {
		commands.call("land", staging.Log, path.Dir(staging.LogTarget))
		commands.call("remove", path.Join(v.dir.Data, "member", staging.Name))
	}
	commands.call("unstage", staging.LogTarget)
	return commands
}
