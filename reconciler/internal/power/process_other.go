//go:build !linux

package power

import "syscall"

// ownSession gives a program a process group to be killed by, and no terminal to prompt on.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
