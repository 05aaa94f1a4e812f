package source

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

// gitMode is the type of an entry in a tree.
type gitMode uint32

const (
	typeMask      gitMode = 0o170000
	folderMode    gitMode = 0o040000
	linkMode      gitMode = 0o120000
	submoduleMode gitMode = 0o160000
)

var (
	errOutside   = errors.New("the link leads out of the repository, so its target is not part of the commit")
	errSubmodule = errors.New("the path is or leads into a submodule, whose files are not part of the commit")
)

// tree is a commit as a file system, as if it were checked out. It reads only the objects that are asked for.
type tree struct {
	store *objects
	// root is the top of the repository, and top the configuration's folder.
	root, top *node
	// listings are sorted by name, under the ID of their tree.
	listings map[string][]node
	// refusal names the first submodule or link that cannot be followed and might hide .cue files. It is kept here because
	// schema.ReadFS silently skips such a link.
	refusal error
}

// node is an entry of a tree, and its own fs.FileInfo.
type node struct {
	name, id string
	mode     gitMode
	parent   *node
}

func (n *node) Name() string     { return n.name }
func (n *node) IsDir() bool      { return n.Mode().IsDir() }
func (*node) Size() int64        { return 0 }
func (*node) ModTime() time.Time { return time.Time{} }

// Sys returns the node's path in the repository. schema.ReadFS compares these paths to recognise a link to an enclosing folder.
func (n *node) Sys() any { return n.place() }

func (n *node) place() string {
	if n.parent == nil {
		return "."
	}
	return path.Join(n.parent.place(), n.name)
}

func (n *node) Mode() fs.FileMode {
	switch n.mode {
	case folderMode, submoduleMode:
		return fs.ModeDir
	case linkMode:
		return fs.ModeSymlink
	default:
		return 0
	}
}

func (t *tree) list(folder *node) ([]node, error) {
	if !folder.IsDir() {
		return nil, syscall.ENOTDIR
	}
	if nodes, ok := t.listings[folder.id]; ok {
		return nodes, nil
	}
	text := t.store.whole(folder.id, "tree")
	if t.store.err != nil {
		return nil, t.store.err
	}
	nodes, err := parseTree(text, len(folder.id)/2)
	if err == nil {
		slices.SortFunc(nodes, func(a, b node) int { return strings.Compare(a.name, b.name) })
		t.listings[folder.id] = nodes
	}
	return nodes, err
}

// resolve follows name from the folder at, through symbolic links, which it counts.
func (t *tree) resolve(at *node, name string, links *int) (*node, error) {
	if path.IsAbs(name) {
		return nil, errOutside
	}
	for part := range strings.SplitSeq(name, "/") {
		nodes, err := t.list(at)
		switch {
		case err != nil:
			return nil, err
		case part == "" || part == ".":
			continue
		case part == "..":
			if at = at.parent; at == nil {
				return nil, errOutside
			}
			continue
		}
		i, found := slices.BinarySearchFunc(nodes, part, func(n node, name string) int { return strings.Compare(n.name, name) })
		if !found {
			return nil, syscall.ENOENT
		}
		next := nodes[i]
		next.parent = at
		switch next.mode {
		case submoduleMode:
			return nil, errSubmodule
		case linkMode:
			if *links++; *links > maxLinks {
				return nil, syscall.ELOOP
			}
			if at, err = t.resolve(at, t.store.whole(next.id, "blob"), links); err != nil {
				return nil, err
			}
		default:
			at = &next
		}
	}
	return at, nil
}

func (t *tree) find(name string) (*node, error) {
	n, err := t.resolve(t.top, name, new(int))
	if t.refusal == nil && (errors.Is(err, errOutside) || errors.Is(err, errSubmodule)) {
		t.refusal = fmt.Errorf("%s: %w. Commit the files themselves, or move that path out of the configuration's folder", printable(name), err)
	}
	return n, err
}

func (t *tree) Stat(name string) (fs.FileInfo, error) {
	n, err := t.find(name)
	if err != nil {
		return nil, err
	}
	return n, nil
}

func (t *tree) ReadDir(name string) ([]fs.DirEntry, error) {
	folder, err := t.find(name)
	if err != nil {
		return nil, err
	}
	nodes, err := t.list(folder)
	entries := make([]fs.DirEntry, len(nodes))
	for i := range nodes {
		entries[i] = fs.FileInfoToDirEntry(&nodes[i])
	}
	return entries, err
}

// Open returns a file that can be read until the tree is used again.
func (t *tree) Open(name string) (fs.File, error) {
	n, err := t.find(name)
	if err == nil {
		err = t.store.open(n.id, "blob")
	}
	if err != nil {
		return nil, err
	}
	return blob{t.store, n}, nil
}

type blob struct {
	*objects
	info *node
}

func (b blob) Stat() (fs.FileInfo, error) { return b.info, nil }
func (blob) Close() error                 { return nil }
