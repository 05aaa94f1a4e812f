package envfile_test

import (
	"maps"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/envfile"
)

// What is read can be written and read again, and an edit of one variable changes no other.
func FuzzEdits(f *testing.F) {
	rendered, err := envfile.Render(vars{"A": "a \"b\"\n$c", "K": "v"})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(rendered)
	f.Add([]byte("export A=1 K=$(a b) # c\r\nK='x' # d\\\n e\nK=1; export K; run\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		want := envfile.Parse(content)
		if again, err := envfile.Render(want); err == nil && !maps.Equal(envfile.Parse(again), want) {
			t.Fatalf("%q is written as %q", want, again)
		}
		if _, ok := want["K"]; ok {
			want["K"] = ""
		}
		if blanked := envfile.Blank(content, []string{"K"}); !maps.Equal(envfile.Parse(blanked), want) {
			t.Fatalf("blanked %q to %q", content, blanked)
		}
		delete(want, "K")
		if disabled := envfile.Disable(content, func(key string) bool { return key == "K" }); !maps.Equal(envfile.Parse(disabled), want) {
			t.Fatalf("disabled %q to %q", content, disabled)
		}
	})
}
