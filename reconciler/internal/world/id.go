// Package world holds the values that pass between observing, planning and
// acting: what is, what is remembered, and what to do. It does no I/O.
package world

import (
	"fmt"
	"strconv"
)

// MemberID identifies a member for life. Zero means "none" or "unknown".
type MemberID uint64

// ClusterID identifies a cluster until it is restored. Zero means "none" or "unknown".
type ClusterID uint64

func (id MemberID) String() string  { return formatID(uint64(id)) }
func (id ClusterID) String() string { return formatID(uint64(id)) }

// MarshalText writes the ID as etcdctl prints it.
func (id MemberID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// MarshalText writes the ID as etcdctl prints it.
func (id ClusterID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads a hexadecimal ID.
func (id *MemberID) UnmarshalText(text []byte) error { return parseID(text, (*uint64)(id)) }

// UnmarshalText reads a hexadecimal ID.
func (id *ClusterID) UnmarshalText(text []byte) error { return parseID(text, (*uint64)(id)) }

func formatID(id uint64) string {
	if id == 0 {
		return ""
	}
	return strconv.FormatUint(id, 16)
}

func parseID(text []byte, id *uint64) error {
	if len(text) == 0 {
		*id = 0
		return nil
	}
	n, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil {
		return fmt.Errorf("%q is not an ID of up to 16 hexadecimal digits", text)
	}
	*id = n
	return nil
}
