package audit

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/quorate/quorate/reconciler/internal/state/versioned"
	"github.com/quorate/quorate/reconciler/report"
)

const chunkSize = 64 << 10

// Query selects records. The zero value selects all.
type Query struct {
	Match func(report.Record) bool
	// Last keeps only that many of the matching records, from the end.
	Last int
	// Damaged is told of each line that is skipped, by its number from 1.
	Damaged func(line int, cause error)

	// reach is how many bytes from the end Last may search, or 0 for all.
	reach int64
}

func (q Query) matches(r report.Record) bool { return q.Match == nil || q.Match(r) }

// Tail returns the last n records, oldest first, and reads only the end of the file. It skips
// damaged lines. With versioned.ErrNewer it still returns the records that it could read.
func Tail(stateDir string, n int) ([]report.Record, error) {
	records := []report.Record{}
	if n <= 0 {
		return records, nil
	}
	err := Read(context.Background(), stateDir, Query{Last: n, reach: maxLine + int64(n)*maxText}, func(r report.Record) error {
		records = append(records, r)
		return nil
	})
	return records, err
}

// Read calls each with the selected records, oldest first. It ignores lines that are appended meanwhile, and
// a missing log has no records. If some lines have a newer format, Read passes on all the others before it
// returns versioned.ErrNewer, so that a downgrade does not hide the history.
func Read(ctx context.Context, stateDir string, q Query, each func(report.Record) error) error {
	file, err := os.Open(Path(stateDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return unreadable(err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return unreadable(err)
	}
	var start int64
	if q.Last > 0 {
		if start, err = q.start(ctx, file, info.Size()); err != nil {
			return err
		}
	}
	return q.forward(ctx, file, start, info.Size(), each)
}

func unreadable(err error) error {
	return fmt.Errorf("cannot read the audit log: %w. Check that the path is a file which this user may read, and try again", err)
}

// start searches backwards for the last q.Last matching records, and returns the offset of the earliest of them.
func (q Query) start(ctx context.Context, file *os.File, size int64) (int64, error) {
	buffer, found := make([]byte, chunkSize), 0
	// end is where the line that is being searched for ends.
	end := size
	for high := size; high > 0; high -= chunkSize {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		if q.reach > 0 && size-high >= q.reach {
			return min(end+1, size), nil
		}
		low := max(high-chunkSize, 0)
		chunk := buffer[:high-low]
		if _, err := file.ReadAt(chunk, low); err != nil {
			return 0, unreadable(err)
		}
		for i := bytes.LastIndexByte(chunk, '\n'); i >= 0; i = bytes.LastIndexByte(chunk[:i], '\n') {
			begin := low + int64(i) + 1
			var line []byte
			if end <= high {
				line = chunk[i+1 : end-low]
			} else if end-begin < maxLine {
				line = make([]byte, end-begin)
				if _, err := file.ReadAt(line, begin); err != nil {
					return 0, unreadable(err)
				}
			}
			if r, err := decode(line); err == nil && q.matches(r) {
				if found++; found == q.Last {
					return begin, nil
				}
			}
			end = begin - 1
		}
	}
	return 0, nil
}

func (q Query) forward(ctx context.Context, file *os.File, start, size int64, each func(report.Record) error) error {
	in := bufio.NewReaderSize(io.NewSectionReader(file, start, size-start), int(min(size-start+1, maxLine)))
	// The lines before start are counted only if a damaged line needs its number.
	earlier := -1
	var newer, newest int
	for number := 1; ctx.Err() == nil; number++ {
		line, long, err := nextLine(in)
		if errors.Is(err, io.EOF) {
			if newer > 0 {
				return fmt.Errorf("%s has lines of format version %d, and this Quorate reads up to %d, so it left out %d of the lines: %w. Use the newer Quorate",
					file.Name(), newest, formatVersion, newer, versioned.ErrNewer)
			}
			return nil
		}
		if err != nil {
			return unreadable(err)
		}
		if !long && len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		r, cause := decode(line)
		if long {
			cause = errors.New("it is longer than any record")
		}
		switch version, isNewer := errors.AsType[*versioned.NewerError](cause); {
		case isNewer:
			newer, newest = newer+1, max(newest, version.Found)
		case cause == nil && q.matches(r):
			if err := each(r); err != nil {
				return err
			}
		case cause != nil && q.Damaged != nil:
			if earlier < 0 {
				if earlier, err = countLines(io.NewSectionReader(file, 0, start)); err != nil {
					return unreadable(err)
				}
			}
			q.Damaged(earlier+number, cause)
		}
	}
	return context.Cause(ctx)
}

// nextLine passes over a line that does not fit the buffer, and reports it as long.
func nextLine(in *bufio.Reader) (line []byte, long bool, err error) {
	line, err = in.ReadSlice('\n')
	for errors.Is(err, bufio.ErrBufferFull) {
		line, long = nil, true
		_, err = in.ReadSlice('\n')
	}
	if errors.Is(err, io.EOF) && (long || len(line) > 0) {
		err = nil
	}
	return line, long, err
}

func countLines(in io.Reader) (count int, err error) {
	buffer := make([]byte, chunkSize)
	for err == nil {
		var n int
		n, err = in.Read(buffer)
		count += bytes.Count(buffer[:n], []byte{'\n'})
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return count, err
}
