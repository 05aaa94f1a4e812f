package etcdflag

import "testing"

func TestACompactionThatWouldNeverEndIsRefused(t *testing.T) {
	for _, name := range []string{"compaction-batch-limit", "experimental-compaction-batch-limit"} {
		if FormMissed(name, "-1") == "" || FormMissed(name, "1000") != "" {
			t.Errorf("%s must refuse a negative value, and accept the default", name)
		}
	}
}
