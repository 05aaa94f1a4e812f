package world

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

var plainWord = regexp.MustCompile(`^[\w@%+:,./-][\w@%+=:,./~-]*$`)

// ShellWord quotes text so that a shell reads it as one word.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Command is a quorate command line, in backquotes, that can be pasted into a shell. target and flags are shell words already.
func Command(verb, target string, flags ...string) string {
	words := []string{"quorate", verb}
	if target != "" {
		words = append(words, target)
	}
	return "`" + strings.Join(append(words, flags...), " ") + "`"
}

// Count is a number with its noun, such as "1 voter" or "3 voters".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Visible spells out each character that could hide or reorder text, or move the cursor, unless keep lists it.
// So it does with each byte that is not UTF-8.
func Visible(text string, keep ...rune) string {
	var out strings.Builder
	for i, r := range text {
		switch {
		case r == unicode.ReplacementChar && !strings.HasPrefix(text[i:], string(r)):
			fmt.Fprintf(&out, `\x%02x`, text[i])
		case unicode.IsGraphic(r) || slices.Contains(keep, r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
