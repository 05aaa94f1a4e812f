package runner

import (
	"errors"
	"fmt"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// InstallIt is the remedy for a program that is missing.
const InstallIt = "Install etcd there, or correct etcd.binary."

// UnusableError is why a program cannot run etcd, and a sentence that says what ends that.
type UnusableError struct {
	Cause  error
	Remedy string
}

func (e *UnusableError) Error() string { return fmt.Sprintf("%v. %s", e.Cause, e.Remedy) }
func (e *UnusableError) Unwrap() error { return e.Cause }

// Mute is the error for a program that did not tell its version in time.
func Mute(path string, cause error) error {
	return &UnusableError{fmt.Errorf("%s --version did not answer: %w", path, cause), "Check that it is etcd, and that its file system responds."}
}

// Unusable is what is observed of a program that could not be asked.
func Unusable(err error) world.Binary {
	if unusable, ok := errors.AsType[*UnusableError](err); ok {
		return world.Binary{Unusable: unusable.Cause.Error(), Remedy: unusable.Remedy}
	}
	return world.Binary{Unusable: err.Error()}
}
