package web

import (
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// visible makes sure that a remedy that is copied from the page is the one that was read there.
func visible(text string) string { return world.Visible(text, '\n', '\t') }

func clip(text string, runes int) string {
	for i := range text {
		if runes--; runes < 0 {
			return text[:i] + "…"
		}
	}
	return text
}

func shortCommit(id string) string { return id[:min(len(id), 12)] }

func stamp(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

// span formats a number of seconds in the same way as the function span in page.js.
func span(seconds float64) string {
	switch s := int64(max(seconds, 0)); {
	case s < 120:
		return fmt.Sprintf("%d s", s)
	case s < 2*3600:
		return fmt.Sprintf("%d min", s/60)
	case s < 2*86400:
		return fmt.Sprintf("%d h", s/3600)
	default:
		return fmt.Sprintf("%d days", s/86400)
	}
}

// phrase is a part of a message. Code is true for a part that the message has in backquotes.
type phrase struct {
	Text string
	Code bool
}

// phrases cuts a message at its backquotes. A backquote that a shell would read as part of a quoted word does not end a command.
func phrases(text string) (parts []phrase) {
	for {
		before, rest, opens := strings.Cut(text, "`")
		end := closingQuote(rest)
		if !opens || end < 0 {
			return append(parts, phrase{Text: text})
		}
		parts, text = append(parts, phrase{Text: before}, phrase{Text: rest[:end], Code: true}), rest[end+1:]
	}
}

func closingQuote(command string) int {
	quoted := false
	for i := 0; i < len(command); i++ {
		switch c := command[i]; {
		case c == '\'':
			quoted = !quoted
		case quoted:
		case c == '\\':
			i++
		case c == '`':
			return i
		}
	}
	return -1
}
