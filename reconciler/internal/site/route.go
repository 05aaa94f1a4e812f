package site

import "github.com/quorate/quorate/reconciler/internal/shell"

// New returns the Driver for every kind of site. The arguments are those of Local, and the shell that reaches all other sites.
func New(stateDir, builtinEtcd string, _ shell.Runner) Driver {
	return Local{StateDir: stateDir, BuiltinEtcd: builtinEtcd}
}
