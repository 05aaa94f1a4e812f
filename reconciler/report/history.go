package report

import (
	"fmt"
	"strings"
	"time"
)

// String renders the record as one line. What users wrote is quoted, so that it cannot pass for another part.
func (r Record) String() string {
	line := strings.TrimSpace(fmt.Sprintf("%s  %-7s  %s %s", r.Time.Local().Format(time.RFC3339), r.Result, r.Action, r.Node))
	if r.Result != Started && r.Seconds > 0 {
		line += fmt.Sprintf(" (%.1fs)", r.Seconds)
	}
	parts := []string{line}
	add := func(format, text string) {
		if text != "" {
			parts = append(parts, fmt.Sprintf(format, text))
		}
	}
	add("reason %q", r.Reason)
	if r.Message != r.Reason {
		add("message %q", r.Message)
	}
	add("code %s", r.Code)
	add("commit %.12s", r.Commit)
	add("author %q", r.Author)
	if r.By == "" {
		add("%s", r.Command)
	} else {
		add("%s", strings.TrimSpace(r.Command+" by "+r.By))
	}
	return visible(strings.Join(parts, "  "))
}
