package source

import "syscall"

// ownSession gives git a process group to be killed by, and no terminal to prompt on.
// git also dies with Quorate, so that it cannot write to a clone whose lock is free again.
func ownSession() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}
