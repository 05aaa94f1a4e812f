package runner

import (
	"errors"
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// InstallIt is the remedy for a program that is missing.
const InstallIt = "Install etcd on the member's host, correct etcd.binary, or have Quorate fetch etcd with etcd.release."

// ArchiveRecord is the file beside an etcd that Quorate has installed. It has the SHA-256 of the archive.
const ArchiveRecord = "archive.sha256"

// UnusableError says why a program cannot run etcd. Remedy is a sentence that says what to do.
type UnusableError struct {
	Cause  error
	Remedy string
	// Missing is true if there is no such program.
	Missing bool
}

func (e *UnusableError) Error() string { return fmt.Sprintf("%v. %s", e.Cause, e.Remedy) }
func (e *UnusableError) Unwrap() error { return e.Cause }

// Unusable turns an error into the observation of a program that cannot be used.
func Unusable(err error) world.Binary {
	if unusable, ok := errors.AsType[*UnusableError](err); ok {
		return world.Binary{Unusable: unusable.Cause.Error(), Remedy: unusable.Remedy, Missing: unusable.Missing}
	}
	return world.Binary{Unusable: err.Error()}
}
