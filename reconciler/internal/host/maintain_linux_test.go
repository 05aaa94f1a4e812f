package host_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/schema"
)

func TestACommandIsObservedWhileItRuns(t *testing.T) {
	t.Parallel()
	for _, m := range []*member{newMember(t, schema.BuiltinBinary), newRemoteMember(t)} {
		must(t, m.change(func(ctx context.Context, s host.Session) error {
			return s.BeginCommand(ctx, "first", "cp1", []string{"sh", "-c", `until [ -e "$0/go" ] || ! [ -d "$0" ]; do sleep 0.05; done`, m.root})
		}))
		etcdtest.Equal(t, m.inspect().CommandLog, m.at.DataDir+".quorate/maintain.log")
		wantError(t, m.start(m.founding()), "still runs")
		must(t, os.WriteFile(filepath.Join(m.root, "go"), nil, 0o600))
		etcdtest.Eventually(t, "the command to end", func() bool { return m.inspect().CommandLog == "" })
	}
}
