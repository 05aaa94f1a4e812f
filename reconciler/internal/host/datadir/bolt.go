package datadir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"slices"
)

// The layout of a bbolt file, which is the same for every etcd 3. It is read
// here, not with bbolt, because bbolt locks the file against etcd and trusts
// what it maps: a corrupt page is a fault or an endless loop in the caller.
const (
	boltMagic   = 0xED0CDAED
	boltVersion = 2

	pageHeaderSize   = 16
	metaSize         = 64
	elementSize      = 16
	bucketHeaderSize = 16
	minPageSize      = 1 << 10
	maxPageSize      = 1 << 24

	branchPage    = 0x01
	leafPage      = 0x02
	bucketElement = 0x01

	// maxDepth is far beyond any real tree, and keeps a forged one off the stack.
	maxDepth = 64
)

var native = binary.NativeEndian

// database is what Quorate needs to know about etcd's db. A db that is missing or has no bytes gives the zero value.
type database struct {
	exists  bool
	hasKeys bool
	// applied is the index of the last log entry that was applied to the db.
	applied uint64
	// version is the cluster's version, if the members have agreed on one.
	version string
}

// readDatabase reads the db without locking it. If the file has at most
// thoroughUpTo bytes, every page in use is visited, as at etcd's start.
func readDatabase(files Files, path string, thoroughUpTo int64) (database, error) {
	file, err := files.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return database{}, nil
	}
	if err != nil {
		return database{}, err
	}
	defer func() { _ = file.Close() }()
	if file.Size() == 0 {
		return database{}, nil
	}
	bolt := boltFile{file: file, path: path, size: uint64(file.Size()), seen: map[uint64]bool{}}
	root, err := bolt.readMeta()
	if err != nil {
		return database{}, err
	}

	db, thorough := database{exists: true}, file.Size() <= thoroughUpTo
	err = bolt.walk(root, 0, func(name, bucket []byte, isBucket bool) error {
		if !isBucket {
			return nil
		}
		inKey, inMeta, inCluster := string(name) == "key", string(name) == "meta", string(name) == "cluster"
		if !thorough && !inKey && !inMeta && !inCluster {
			return nil
		}
		err := bolt.walkBucket(bucket, func(key, value []byte, _ bool) error {
			if inMeta && string(key) == "consistent_index" && len(value) == 8 {
				db.applied = binary.BigEndian.Uint64(value)
			}
			if inCluster && string(key) == "clusterVersion" {
				db.version = string(value)
			}
			db.hasKeys = db.hasKeys || inKey
			if inKey && !thorough {
				return fs.SkipDir
			}
			return nil
		})
		if errors.Is(err, fs.SkipDir) {
			return nil
		}
		return err
	})
	if err != nil {
		return database{}, err
	}
	return db, nil
}

type boltFile struct {
	file     File
	path     string
	size     uint64
	pageSize uint64
	seen     map[uint64]bool
	// spare has the buffers of pages that have been visited. A new buffer for each page would cost more than reading the page.
	spare [][]byte
}

// A visitor must not keep the key or the value after it has returned.
type visitor func(key, value []byte, isBucket bool) error

// readMeta returns the root page of the newer of the two transactions whose headers are valid.
func (b *boltFile) readMeta() (root uint64, err error) {
	var newest uint64
	// The second header is at the page size, which only a valid header can tell.
	for offset := uint64(0); offset <= maxPageSize; offset = max(2*offset, minPageSize) {
		if b.pageSize != 0 && offset != b.pageSize {
			continue
		}
		meta, err := b.read(nil, offset+pageHeaderSize, metaSize)
		if isBadContent(err) || errors.Is(err, ErrNotFetched) {
			break
		}
		if err != nil {
			return 0, err
		}
		sum := fnv.New64a()
		_, _ = sum.Write(meta[:56])
		pageSize, transaction := uint64(native.Uint32(meta[8:])), native.Uint64(meta[48:])
		valid := native.Uint32(meta) == boltMagic && native.Uint32(meta[4:]) == boltVersion &&
			native.Uint64(meta[56:]) == sum.Sum64() && pageSize >= minPageSize && pageSize <= maxPageSize
		if valid && (b.pageSize == 0 || transaction > newest) {
			b.pageSize, root, newest = pageSize, native.Uint64(meta[16:]), transaction
		}
	}
	if b.pageSize == 0 {
		return 0, badContent(b.path, "is not a database")
	}
	return root, nil
}

// read appends a part of the file to data.
func (b *boltFile) read(data []byte, offset, length uint64) ([]byte, error) {
	if offset+length <= b.size {
		had := len(data)
		data = slices.Grow(data, int(length))[:had+int(length)]
		if _, err := b.file.ReadAt(data[had:], int64(offset)); !errors.Is(err, io.EOF) {
			return data, err
		}
	}
	return nil, badContent(b.path, "is cut short")
}

func (b *boltFile) broken(id uint64) error {
	return badContent(b.path, fmt.Sprintf("is broken at page %d", id))
}

// walkBucket visits the pairs of a bucket. A small bucket has no page of its own, and its pairs follow its header.
func (b *boltFile) walkBucket(bucket []byte, visit visitor) error {
	if len(bucket) < bucketHeaderSize {
		return badContent(b.path, "has a broken bucket")
	}
	if root := native.Uint64(bucket); root != 0 {
		return b.walk(root, 0, visit)
	}
	return b.walkPage(0, bucket[bucketHeaderSize:], 0, visit)
}

// walk visits the pairs under a page. No page is read twice, so it ends whatever the file holds.
func (b *boltFile) walk(id uint64, depth int, visit visitor) error {
	if b.seen[id] || depth > maxDepth {
		return b.broken(id)
	}
	if id >= b.size/b.pageSize {
		return badContent(b.path, "is cut short")
	}
	b.seen[id] = true
	var page []byte
	if last := len(b.spare) - 1; last >= 0 {
		page, b.spare = b.spare[last], b.spare[:last]
	}
	page, err := b.read(page[:0], id*b.pageSize, b.pageSize)
	if err != nil {
		return err
	}
	if native.Uint64(page) != id {
		return b.broken(id)
	}
	if overflow := uint64(native.Uint32(page[12:])); overflow > 0 {
		if page, err = b.read(page, (id+1)*b.pageSize, overflow*b.pageSize); err != nil {
			return err
		}
	}
	err = b.walkPage(id, page, depth, visit)
	b.spare = append(b.spare, page)
	return err
}

func (b *boltFile) walkPage(id uint64, page []byte, depth int, visit visitor) error {
	if len(page) < pageHeaderSize {
		return b.broken(id)
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if kind != branchPage && kind != leafPage || pageHeaderSize+count*elementSize > len(page) {
		return b.broken(id)
	}
	for i := range count {
		element := page[pageHeaderSize+i*elementSize:]
		if kind == branchPage {
			if err := b.walk(native.Uint64(element[8:]), depth+1, visit); err != nil {
				return err
			}
			continue
		}
		keyStart := uint64(native.Uint32(element[4:]))
		valueStart := keyStart + uint64(native.Uint32(element[8:]))
		valueEnd := valueStart + uint64(native.Uint32(element[12:]))
		if valueEnd > uint64(len(element)) {
			return b.broken(id)
		}
		if err := visit(element[keyStart:valueStart], element[valueStart:valueEnd], native.Uint32(element)&bucketElement != 0); err != nil {
			return err
		}
	}
	return nil
}

// WalkDatabase visits every pair in every bucket of a bbolt file, in order, holding one path of pages at a time.
// Whatever the file holds, it ends, and damage is an error that names path. visit must not keep the key or the value.
func WalkDatabase(file File, path string, visit func(bucket string, key, value []byte) error) error {
	bolt := boltFile{file: file, path: path, size: uint64(file.Size()), seen: map[uint64]bool{}}
	root, err := bolt.readMeta()
	if err != nil {
		return err
	}
	return bolt.walk(root, 0, func(name, bucket []byte, isBucket bool) error {
		if !isBucket {
			return nil
		}
		in := string(name)
		return bolt.walkBucket(bucket, func(key, value []byte, _ bool) error { return visit(in, key, value) })
	})
}

// CheckPages visits every page that a database uses, and describes the first broken page, if there is
// one. It tells progress how many bytes it has read, and stops if progress returns an error.
func CheckPages(path string, progress func(done int64) error) (problem string, err error) {
	file, err := LocalFiles{}.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	err = WalkDatabase(&meteredFile{File: file, progress: progress}, "it", func(string, []byte, []byte) error { return nil })
	if isBadContent(err) {
		return err.Error(), nil
	}
	return "", err
}

type meteredFile struct {
	File
	done     int64
	progress func(done int64) error
}

func (f *meteredFile) ReadAt(buffer []byte, offset int64) (int, error) {
	if err := f.progress(f.done); err != nil {
		return 0, err
	}
	f.done += int64(len(buffer))
	return f.File.ReadAt(buffer, offset)
}
