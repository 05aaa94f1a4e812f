//go:build !linux

package source

import "syscall"

// ownSession gives git a process group to be killed by, and no terminal to prompt on.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
