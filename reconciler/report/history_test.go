package report

import (
	"strings"
	"testing"
	"unicode"
)

func TestNoTextOfARecordCanForgeALine(t *testing.T) {
	const x = "\n\r\x1b[2K\u202e\u2028"
	line := Record{
		Event:  Event{Action: x, Node: x, Result: x, Message: "m" + x, Code: x},
		Reason: x, Commit: x, Author: x, Command: x, By: x,
	}.String()
	if strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		t.Errorf("got %q", line)
	}
}
