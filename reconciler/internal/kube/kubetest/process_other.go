//go:build !linux

package kubetest

import "syscall"

func mortal() *syscall.SysProcAttr { return nil }
