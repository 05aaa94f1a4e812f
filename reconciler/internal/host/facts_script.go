package host

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/host/localfs"
	"github.com/quorate/quorate/reconciler/internal/host/process"
	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/host/tlsfile"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// scriptFacts has the facts that a survey script gathered.
type scriptFacts struct{ answer }

// Resolve implements datadir.Files.
func (s scriptFacts) Resolve(name string) (string, error) {
	if link, target, ok := strings.Cut(s.text("dangling", name), "\x00"); ok {
		return "", &localfs.DanglingError{Link: link, Target: path.Clean(target)}
	}
	resolved, err := s.get("resolved", name)
	if errors.Is(err, fs.ErrNotExist) {
		// A missing path resolves like any other, so "no such file" here means that the survey has no answer.
		err = &fs.PathError{Op: "resolve", Path: name, Err: errNotAsked}
	}
	return string(resolved), err
}

var octal = regexp.MustCompile(`\\[0-3][0-7]{2}`)

// unescape reads a mount point as the kernel and fstab write it.
func unescape(text string) string {
	return octal.ReplaceAllStringFunc(text, func(code string) string {
		n, _ := strconv.ParseUint(code[1:], 8, 8)
		return string([]byte{byte(n)})
	})
}

func (s answer) mountPoints(k kind) []string {
	points := s.lines(k, "")
	for i := range points {
		points[i] = path.Clean(unescape(strings.TrimSpace(points[i])))
	}
	return points
}

// lineage returns a path and the folders above it, except the root.
func lineage(name string) []string {
	var names []string
	for ; len(name) > 1; name = path.Dir(name) {
		names = append(names, name)
	}
	return names
}

// MountOf implements datadir.Files.
func (s scriptFacts) MountOf(name string) string {
	name = path.Clean(name)
	resolved, err := s.Resolve(name)
	if errors.Is(err, errNotAsked) && s.has("list", name) {
		// The survey lists the log's folders by their resolved names, so such a name needs no resolving.
		resolved, err = name, nil
	}
	if err != nil {
		return ""
	}
	mounts := s.mountPoints("mounts")
	for _, above := range lineage(resolved) {
		if slices.Contains(mounts, above) {
			return above
		}
	}
	return "/"
}

// IsLink implements datadir.Files.
func (s scriptFacts) IsLink(name string) bool { return s.has("link", name) }

// List implements datadir.Files.
func (s scriptFacts) List(folder string) ([]datadir.Entry, error) {
	listing, err := s.get("list", folder)
	var entries []datadir.Entry
	for entry := range strings.SplitSeq(string(listing), "\x00") {
		if entry != "" {
			entries = append(entries, datadir.Entry{Name: entry[1:], Folder: entry[0] == 'd'})
		}
	}
	slices.SortFunc(entries, func(a, b datadir.Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

// Whole implements datadir.Files.
func (s scriptFacts) Whole(name string) bool { return s.has("packed", name) || s.has("file", name) }

// Open implements datadir.Files.
func (s scriptFacts) Open(name string) (datadir.File, error) {
	if packed, ok := s.answer[part{"packed", name}]; ok {
		return unpack(name, packed)
	}
	if content, ok := s.answer[part{"file", name}]; ok {
		return fetched{start: content, size: int64(len(content))}, nil
	}
	start, err := s.get("head", name)
	return fetched{start: start, size: max(int64(len(start)), s.number("size", name)), cut: true}, err
}

func (s scriptFacts) readFile(name string) ([]byte, error) { return s.get("file", name) }
func (s scriptFacts) machine() string                      { return s.text("machine", "") }
func (s scriptFacts) hasLog() bool                         { return s.has("log", "") }
func (s scriptFacts) logTail() string                      { return s.text("log", "") }
func (s scriptFacts) stamps() string                       { return s.text("stamps", "") }

func (s scriptFacts) tlsFile(name string) world.TLSFile {
	file := tlsfile.Describe(s.get("certificates", name))
	if block, _ := pem.Decode([]byte(s.text("public-key", name))); block != nil && block.Type == "PUBLIC KEY" {
		file.PublicKey = block.Bytes
	}
	file.NoKey = s.has("no-key", name)
	return file
}

func (s scriptFacts) writtenFolders() (folders []folderState) {
	for _, name := range s.subjects("read-only") {
		folders = append(folders, folderState{path: name, readOnly: true})
	}
	for _, line := range s.lines("room", "") {
		var blocks, free, size uint64
		if n, _ := fmt.Sscan(line, &blocks, &free, &size); n == 3 {
			_, name, _ := strings.Cut(line, " /")
			folders = append(folders, folderState{path: "/" + name, size: blocks * size, free: free * size})
		}
	}
	return folders
}

func (s scriptFacts) processes() (found process.Found, _ error) {
	for _, pid := range s.subjects("use") {
		p := process.Info{
			Use: process.Use(s.text("use", pid)), Recorded: s.has("recorded", pid), Leader: s.text("recorded", pid) == pid,
			Exe: s.line("exe", pid), Cwd: s.line("cwd", pid), OtherLog: s.text("other-log", pid),
		}
		if p.PID, _ = strconv.Atoi(pid); p.PID <= 0 || !p.Parse(s.text("stat", pid), s.text("cmdline", pid)) {
			continue
		}
		if p.Use != process.Hidden {
			// The script sends a newline in a value as byte 1.
			p.Env = process.ParseEnv(strings.Split(strings.NewReplacer("\n", "\x00", "\x01", "\n").Replace(s.text("environ", pid)), "\x00"))
		}
		for _, line := range s.lines("data-files", pid) {
			if fields := strings.Fields(line); len(fields) == 3 {
				p.Files = append(p.Files, datadir.Descriptor{Link: fields[0], Name: fields[1], State: datadir.DescriptorState(fields[2])})
			}
		}
		found.Processes = append(found.Processes, p)
	}
	for _, line := range s.lines("locks", "") {
		if fields := strings.Fields(line); len(fields) == 3 {
			pid, _ := strconv.Atoi(fields[0])
			found.Locks = append(found.Locks, process.Lock{PID: pid, Write: fields[1] == "WRITE", Sure: fields[2] == "1"})
		}
	}
	return found, nil
}

func (s scriptFacts) network() runner.Network {
	addresses := func(k kind, subject string) (found []netip.Addr) {
		for _, line := range s.lines(k, subject) {
			if address, err := netip.ParseAddr(line); err == nil && !slices.Contains(found, address) {
				found = append(found, address)
			}
		}
		return found
	}
	return runner.Network{
		Lookup: func(_ context.Context, _, name string) ([]netip.Addr, error) {
			if found := addresses("addresses", name); len(found) > 0 {
				return found, nil
			}
			return nil, fmt.Errorf("%s has no address on the member's host", name)
		},
		Has: func(address netip.Addr) bool {
			return address.IsLoopback() || slices.Contains(addresses("own", ""), address)
		},
	}
}

// fetched is a file of which only the start is held. If cut is true, the rest was not fetched. Otherwise the rest is zeros.
type fetched struct {
	start []byte
	size  int64
	cut   bool
}

func (f fetched) Size() int64 { return f.size }
func (fetched) Close() error  { return nil }

func (f fetched) ReadAt(buffer []byte, offset int64) (int, error) {
	have, end := int64(len(f.start)), min(offset+int64(len(buffer)), f.size)
	if offset >= f.size {
		return 0, io.EOF
	}
	if f.cut && end > have {
		return 0, datadir.ErrNotFetched
	}
	n := int(end - offset)
	clear(buffer[copy(buffer, f.start[min(offset, have):]):n])
	if n < len(buffer) {
		return n, io.EOF
	}
	return n, nil
}

// unpack decompresses a file. It does not store the zeros at the end, which are most of a 64 MB segment.
func unpack(name string, packed []byte) (fetched, error) {
	var file fetched
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	for buffer := make([]byte, 64<<10); err == nil; {
		var n int
		n, err = reader.Read(buffer)
		if bytes.Count(buffer[:n], []byte{0}) != n {
			file.start = append(append(file.start, make([]byte, file.size-int64(len(file.start)))...), buffer[:n]...)
		}
		file.size += int64(n)
	}
	if !errors.Is(err, io.EOF) {
		return fetched{}, &fs.PathError{Op: "fetch", Path: name, Err: err}
	}
	return file, nil
}
