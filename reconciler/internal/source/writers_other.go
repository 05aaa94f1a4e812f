//go:build !linux

package source

import "github.com/quorate/quorate/reconciler/internal/world"

// writers finds none, since only Linux tells whether a file is open for writing.
type writers struct{}

func (*writers) start()                        {}
func (*writers) stop()                         {}
func (*writers) follow(map[string]bool)        {}
func (*writers) atWork(*survey) *world.Problem { return nil }
