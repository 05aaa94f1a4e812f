package host

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// MiB rounds a size up.
func MiB(bytes int64) int64 { return (bytes + 1<<20 - 1) >> 20 }

// noRoom is the error for a folder whose file system is too full.
func noRoom(folder string, need, free int64) error {
	return fmt.Errorf("%s needs %d MiB, and its disk has %d MiB free; make room there and run again", folder, MiB(need), free>>20)
}

// Room fails if the folder's file system is known to have fewer bytes free.
func Room(folder string, need int64) error {
	var stat unix.Statfs_t
	if unix.Statfs(folder, &stat) != nil || stat.Blocks == 0 {
		return nil
	}
	//nolint:unconvert // The type of Bsize differs between systems.
	if free := int64(stat.Bavail) * int64(stat.Bsize); free < need {
		return noRoom(folder, need, free)
	}
	return nil
}

// IfFull adds the remedy to an error that comes from a full disk.
func IfFull(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%w; make room on that disk and run again", err)
	}
	return err
}
