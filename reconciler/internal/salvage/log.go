package salvage

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"

	"github.com/quorate/quorate/reconciler/internal/datadir"
	"github.com/quorate/quorate/reconciler/internal/host"
)

// segments are the paths of consecutive files of a log, up to its last.
type segments []string

func parseSegment(path string) (sequence, first uint64) {
	// Package datadir lists only names of this form.
	_, _ = fmt.Sscanf(filepath.Base(path), "%016x-%016x.wal", &sequence, &first)
	return sequence, first
}

// after leaves out the files that have nothing past an index, so that damage there does no harm.
func (all segments) after(index uint64) (segments, error) {
	needed := all
	for i, path := range all {
		if _, first := parseSegment(path); first <= index+1 {
			needed = all[i:]
		}
	}
	start, _ := parseSegment(needed[0])
	for i, path := range needed {
		if sequence, _ := parseSegment(path); sequence != start+uint64(i) {
			return nil, damaged(filepath.Dir(path), fmt.Sprintf("the file before %s is missing", filepath.Base(path)))
		}
	}
	return needed, nil
}

// each visits every record, one at a time, and reports whether the last write was torn.
func (all segments) each(visit func(*walpb.Record) error) (torn bool, err error) {
	var sum uint32
	for i, path := range all {
		if sum, torn, err = readSegment(path, sum, i == len(all)-1, visit); err != nil {
			return false, err
		}
	}
	return torn, nil
}

// readSegment takes and returns the checksum that runs through all files. It is 0 before the first.
func readSegment(path string, sum uint32, last bool, visit func(*walpb.Record) error) (_ uint32, torn bool, _ error) {
	file, err := host.OpenRegular(path)
	if err != nil {
		return 0, false, err
	}
	defer func() { _ = file.Close() }()
	decoder := wal.NewDecoder(fileutil.NewFileReader(file))
	var r walpb.Record
	for err = decoder.Decode(&r); err == nil; err = decoder.Decode(&r) {
		if r.GetType() == wal.CrcType {
			if sum != 0 && r.GetCrc() != sum {
				return 0, false, damaged(path, "it does not continue the file before it")
			}
			decoder.UpdateCRC(r.GetCrc())
		} else if err := visit(&r); err != nil {
			return 0, false, err
		}
	}
	torn = last && errors.Is(err, io.ErrUnexpectedEOF)
	if !torn && !errors.Is(err, io.EOF) {
		return 0, false, damaged(path, err)
	}
	// etcd writes the head of a file before it gives it its name.
	if decoder.LastOffset() == 0 {
		return 0, false, damaged(path, "it has no records")
	}
	if last {
		if err := checkTail(file, decoder.LastOffset()); err != nil {
			return 0, false, err
		}
	}
	return decoder.LastCRC(), torn, nil
}

func checkTail(file *os.File, end int64) error {
	hole, err := datadir.WritesBeyond(file, end)
	if hole {
		return damaged(file.Name(), fmt.Sprintf("it cannot be read at byte %d, and has later writes beyond that", end))
	}
	return err
}
