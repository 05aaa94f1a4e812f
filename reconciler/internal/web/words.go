package web

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// visible spells out the characters that would hide or reorder text, so that a remedy
// that is copied is the one that was read. Invalid UTF-8 becomes U+FFFD.
func visible(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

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

// span words a number of seconds as its namesake in page.js does.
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
