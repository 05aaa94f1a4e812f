package host

import "syscall"

// Free is the bytes that can still be written in the folder. It is at least 1, or 0 if that cannot be told.
func Free(dir string) int64 {
	var fs syscall.Statfs_t
	if syscall.Statfs(dir, &fs) != nil {
		return 0
	}
	return max(1, int64(fs.Bavail)*int64(fs.Bsize)) //nolint:gosec,unconvert // No volume is that large, and the types differ by system.
}
