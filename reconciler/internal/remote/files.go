package remote

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/datadir"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/world"
)

var _ datadir.Files = (*survey)(nil)

// Resolve implements datadir.Files.
func (s *survey) Resolve(name string) (string, error) {
	if link, target, ok := strings.Cut(s.text("dangling", name), "\x00"); ok {
		return "", &host.DanglingError{Link: link, Target: path.Clean(target)}
	}
	resolved, err := s.get("resolved", name)
	if errors.Is(err, fs.ErrNotExist) {
		// What is missing resolves like anything else, so this must not pass for it.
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

func (s *survey) mountPoints(k kind) []string {
	points := s.lines(k, "")
	for i := range points {
		points[i] = path.Clean(unescape(strings.TrimSpace(points[i])))
	}
	return points
}

// lineage returns a path and the folders above it, but for the root.
func lineage(name string) []string {
	var names []string
	for ; len(name) > 1; name = path.Dir(name) {
		names = append(names, name)
	}
	return names
}

// MountOf implements datadir.Files.
func (s *survey) MountOf(name string) string {
	name = path.Clean(name)
	resolved, err := s.Resolve(name)
	if errors.Is(err, errNotAsked) && s.has("list", name) {
		// The log's folders are listed by their resolved names.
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

// unmounted returns the mount point of a volume that the host is set up to have at or above one of the paths, and lacks.
func (s *survey) unmounted(names ...string) string {
	volumes, mounts := s.mountPoints("volumes"), s.mountPoints("mounts")
	for _, name := range names {
		for _, above := range lineage(name) {
			resolved, err := s.Resolve(above)
			if err != nil {
				continue
			}
			for _, point := range lineage(resolved) {
				declared := slices.Contains(volumes, point) || point == resolved && slices.Contains(volumes, above)
				if declared && !slices.Contains(mounts, point) {
					return point
				}
			}
		}
	}
	return ""
}

// IsLink implements datadir.Files.
func (s *survey) IsLink(name string) bool { return s.has("link", name) }

// List implements datadir.Files.
func (s *survey) List(folder string) ([]datadir.Entry, error) {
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
func (s *survey) Whole(name string) bool { return s.has("packed", name) || s.has("file", name) }

// Open implements datadir.Files.
func (s *survey) Open(name string) (datadir.File, error) {
	if packed, ok := s.parts[part{"packed", name}]; ok {
		return unpack(name, packed)
	}
	if content, ok := s.parts[part{"file", name}]; ok {
		return fetched{start: content, size: int64(len(content))}, nil
	}
	start, err := s.get("head", name)
	return fetched{start: start, size: max(int64(len(start)), s.number("size", name)), cut: true}, err
}

// fetched is the start of a file. The rest is unknown if it is cut, and otherwise zeros.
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

// unpack holds none of the zeros at a file's end, which are most of a 64 MB segment.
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

// on returns the place's data dir as the survey found it.
func (p place) on(s *survey) datadir.Dir {
	dir := p.dir
	dir.On = s
	return dir
}

// judgeDisk is the local driver's verdict, and then what the host's list of volumes adds.
func (p place) judgeDisk(s *survey, running bool) world.Disk {
	dir := p.on(s)
	disk := dir.Inspect(running)
	log := dir.SeparateWAL()
	if log == "" {
		log = path.Join(dir.Data, "member", "wal")
	}
	// A running etcd shows that its data is where it is, whatever the list says.
	if point := s.unmounted(dir.DB(), log); point != "" && (!running || disk.Member == 0) {
		return world.Disk{
			State: world.DiskNotMounted, Mount: disk.Mount, WALMount: disk.WALMount,
			Detail: fmt.Sprintf("/etc/fstab or a mount unit puts a volume at %s, which is not mounted; mount it, or remove that entry", point),
		}
	}
	return disk
}

func (s *survey) tlsFiles(tls world.TLS) map[string]world.TLSFile {
	paths := slices.Concat(host.TLSPaths(tls))
	if len(paths) == 0 {
		return nil
	}
	files := map[string]world.TLSFile{}
	for _, name := range paths {
		files[name] = host.TLSFileOf(s.get("certificates", name))
	}
	return files
}
