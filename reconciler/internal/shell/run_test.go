package shell

import (
	"testing"

	"github.com/quorate/quorate/reconciler/internal/shell/sshtest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestRun(t *testing.T) {
	p := NewPool()
	defer p.Close()
	for _, target := range []world.SSH{{}, sshtest.Start(t, sshtest.Options{Env: []string{"A=b c"}})} {
		out, err := p.Run(t.Context(), target, "umask")
		if string(out) != "0077\n" || err != nil {
			t.Fatalf("%q, %v", out, err)
		}
	}
}
