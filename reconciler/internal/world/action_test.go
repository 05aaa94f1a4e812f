package world

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestTheManualHasEachActionWithItsTraits(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/reference/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	consent := map[Consent]string{ConsentAlways: "always", ConsentSometimes: "sometimes", ConsentNever: "never"}
	gated := map[bool]string{false: "yes", true: "no"}
	for _, action := range Actions() {
		traits := action.Traits()
		if row := fmt.Sprintf("| `%s` | %s | %s | %s | ", action, traits.Lane, consent[traits.Consent], gated[traits.Harmless]); !strings.Contains(string(manual), row) {
			t.Errorf("docs/reference/commands.md needs a row that begins with: %s", row)
		}
	}
}

func TestAnActionWithoutTraitsNeedsConsentAndTheGate(t *testing.T) {
	if step := (Step{Action: "member.new"}); !step.Disruptive() || step.Action.Traits().Harmless {
		t.Errorf("got %+v", step.Action.Traits())
	}
}
