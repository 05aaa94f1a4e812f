package acceptance

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/etcdtest"
	"github.com/quorate/quorate/schema"
)

const examples = "../../../examples"

func TestEveryExampleLoadsWithoutWarnings(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob(examples + "/*/cluster.cue")
	if err != nil || len(files) == 0 {
		t.Fatalf("found no examples: %v", err)
	}
	for _, file := range files {
		if config, err := schema.Load(filepath.Dir(file)); err != nil {
			t.Errorf("%s: %v", file, err)
		} else if len(config.Warnings) > 0 {
			t.Errorf("%s: %v", file, config.Warnings)
		}
	}
}

// The demo's ports are not reserved, so it runs before the parallel tests do.
func TestDemo(t *testing.T) {
	l := newLab(t, 0)
	etcdtest.KillUnder(t, l.root)
	dir, err := filepath.Abs(examples + "/demo")
	must(t, err)
	scratch := filepath.Join(l.root, "tmp")
	must(t, os.Mkdir(scratch, 0o700))
	cmd := l.process("go", "run", "-race=false", ".", etcdtest.Quorate(t))
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "TMPDIR="+scratch)
	out := l.finish(cmd)
	if out.exit != 0 {
		t.Fatal(out)
	}
	l.mentions(out.stdout, "done     member.promote cp4", "belongs to removed member", "done     member.promote cp3", "done     subnet.restore w1", "Healthy.")
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Fatalf("it left %v behind (%v)", left, err)
	}
}
