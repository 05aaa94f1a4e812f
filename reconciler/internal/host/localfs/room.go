package localfs

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// MiB returns a size in MiB, rounded up.
func MiB(bytes int64) int64 { return (bytes + 1<<20 - 1) >> 20 }

// Free returns the bytes that can still be written in the folder. It is at least 1, or 0 if that cannot be told.
func Free(folder string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(folder, &stat) != nil || stat.Blocks == 0 {
		return 0
	}
	return max(1, int64(stat.Bavail)*int64(stat.Bsize)) //nolint:unconvert // The type of Bsize differs between systems.
}

// Room fails if the folder's file system is known to have fewer bytes free.
func Room(folder string, need int64) error {
	if free := Free(folder); free != 0 && free < need {
		return fmt.Errorf("%s needs %d MiB, and its disk has %d MiB free; make room on that disk and run the command again", folder, MiB(need), free>>20)
	}
	return nil
}

// IfFull adds the remedy to an error that comes from a full disk.
func IfFull(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%w; make room on that disk and run the command again", err)
	}
	return err
}
