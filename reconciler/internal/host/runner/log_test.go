package runner

import (
	"strings"
	"testing"
)

func TestLastWords(t *testing.T) {
	t.Parallel()
	const (
		info     = `{"level":"info","msg":"fine"}` + "\n"
		failure  = `{"level":"error","msg":"cannot write","error":"disk full"}` + "\n"
		rollback = "tocommit(38) is out of range [lastIndex(0)]. Was the raft log corrupted, truncated, or lost?"
	)
	for name, tc := range map[string]struct{ log, want string }{
		"no fault":               {info, ""},
		"a final error":          {info + failure + info, "cannot write: disk full"},
		"a survived error":       {failure + strings.Repeat(info, errorReach+1), ""},
		"an error in a shutdown": {`{"level":"info","msg":"received signal; shutting down"}` + "\n" + failure, ""},
		"an error, then a kill":  {`{"level":"info","msg":"ready to serve client requests"}` + "\n" + failure, ""},
		"an earlier run's":       {"panic: old\n" + RunMark + "\n" + info, ""},
		"a panic, said twice":    {`{"level":"panic","msg":"` + rollback + `"}` + "\npanic: " + rollback + "\n\ngoroutine 1:\n", rollback},
		"the format of 3.4":      {"2026-01-02 03:04:05.678901 C | etcdmain: address already in use\n", "address already in use"},
		"the console format":     {"2026-01-02T03:04:05Z\tfatal\tetcd.go:1\tno room\n", "no room"},
		"a cut stack trace":      {`{"level":"fatal","msg":"no commit","error":"write \"db\": full","stacktrace":"go.etcd`, `no commit: write "db": full`},
		"a cut error":            {`{"level":"fatal","msg":"no commit","error":"no space le\u00`, "no commit: no space le"},
		"a consequence": {
			"0 0 E | no new wal file (no space left on device)\n0 0 E | failed to copy file\n0 0 C | WAL error cannot be repaired\n",
			"no new wal file (no space left on device); WAL error cannot be repaired",
		},
		"a cut warning":      {`{"level":"warn","msg":"slow`, ""},
		"control characters": {"panic: \x1b[2Ja\tb\n", "panic: [2Ja b"},
		"a long line":        {"panic: " + strings.Repeat("é", 999), "panic: " + strings.Repeat("é", maxQuote-7) + "..."},
	} {
		if got := LastWords(tc.log); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
