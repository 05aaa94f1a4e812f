package kubetest

import "syscall"

// mortal has a program end with a test that panics or times out, and so runs no cleanup.
func mortal() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
