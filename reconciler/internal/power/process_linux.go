package power

import "syscall"

// ownSession gives a program a process group to be killed by, and no terminal to prompt on.
// It also dies with Quorate, so that it cannot switch a machine that a successor has taken over.
func ownSession() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}
