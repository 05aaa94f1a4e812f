package runner

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// RotateSize is the size from which a log is renamed at the next start. One older log is kept.
	RotateSize = 8 << 20
	// TailSize is how much of the end of a log is read. It has room for the stacks of all goroutines, which follow the cause of a crash.
	TailSize = 512 << 10
	// An error that is followed by more than errorReach lines did not end etcd.
	errorReach = 10
	maxQuotes  = 2
	maxQuote   = 240

	// RunMark starts the line that separates one run from the last.
	RunMark = "--- quorate starts etcd"
)

// LastWords quotes why the last run in log ended, or returns "" if it reported no fault.
func LastWords(log string) string {
	if start := strings.LastIndex(log, "\n"+RunMark); start >= 0 {
		log = log[start:]
	}
	var (
		quotes    []string
		lastError string
		noRoom    string
		since     int
		signalled bool
		served    bool
	)
	for line := range strings.Lines(log) {
		since++
		// After a signal, etcd logs the closing of its listeners as errors, which explain nothing.
		signalled = signalled || strings.Contains(line, "signal; shutting down") || strings.Contains(line, "signal, shutting down")
		// An etcd that has served ends with a fatal line, or is killed. It survives its errors, such as those of its first seconds.
		served = served || strings.Contains(line, "ready to serve client requests")
		switch level, text := parseLine(line); level {
		case fatalLine:
			// A cause is quoted once, although the runtime repeats a logged panic and each layer of etcd repeats a failed start.
			cause := strings.TrimPrefix(text[strings.LastIndex(text, ": ")+1:], " ")
			if len(quotes) < maxQuotes && !slices.ContainsFunc(quotes, func(q string) bool { return strings.Contains(q, cause) }) {
				quotes = append(quotes, text)
			}
		case errorLine:
			if lastError, since = text, 0; strings.Contains(text, world.NoSpace) {
				noRoom = text
			}
		case otherLine:
		}
	}
	// A full volume can end etcd with a line that names only the consequence, such as a log that cannot be repaired.
	if noRoom != "" && len(quotes) > 0 && !strings.Contains(strings.Join(quotes, ""), world.NoSpace) {
		quotes = []string{noRoom, quotes[0]}
	}
	if len(quotes) == 0 && !signalled && !served && since <= errorReach {
		quotes = []string{lastError}
	}
	for i := range quotes {
		quotes[i] = OneLine(quotes[i])
	}
	return strings.Join(quotes, "; ")
}

type severity int

const (
	otherLine severity = iota
	errorLine
	fatalLine
)

var (
	// plainLine is the format of etcd 3.4, and consoleLine that of --log-format=console.
	plainLine   = regexp.MustCompile(`^[\d-]+ [\d:.]+ ([A-Z]) \| (?:[\w/]+: )?(.*)`)
	consoleLine = regexp.MustCompile(`^\d\S+\t([a-z]+)\t\S+\t(.*)`)
	// bareFault is what the Go runtime, the flag parser and the shell print.
	bareFault = regexp.MustCompile(`^(panic: |fatal error: |flag provided but not defined|flag needs an argument|invalid (boolean )?value |sh: )`)
	// mildFault matches the causes for which etcd exits, but which it logs below the fatal level.
	mildFault = regexp.MustCompile(`permanently removed from the cluster|^failed to verify flags|^error verifying flags|^failed to start etcd`)
)

// JournalLine returns a message from systemd's journal as a line of a log. Up to 3.4,
// etcd writes to the journal itself, and its level is then only in the entry's priority.
func JournalLine(priority int, message string) string {
	const critical, failure = 2, 3
	level := "I"
	switch found, _ := parseLine(message); {
	case found != otherLine || strings.HasPrefix(message, "{"):
		return message
	case priority <= critical:
		level = "C"
	case priority == failure:
		level = "E"
	}
	return "0 0 " + level + " | " + message
}

type logEntry struct{ Level, Msg, Error string }

// entryField matches a field of a JSON line up to the end of its text, or to where the line was cut.
var entryField = regexp.MustCompile(`[{,]"(level|msg|error)":("(?:[^"\\]|\\[^u]|\\u[0-9a-f]{4})*)`)

// cutEntry reads what is left of a line. If the log shares a volume that is full, etcd's fatal line ends where the room did.
func cutEntry(line string) (entry logEntry) {
	fields := map[string]*string{"level": &entry.Level, "msg": &entry.Msg, "error": &entry.Error}
	for _, match := range entryField.FindAllStringSubmatch(line, -1) {
		if field := fields[match[1]]; *field == "" {
			_ = json.Unmarshal([]byte(match[2]+`"`), field)
		}
	}
	return entry
}

func parseLine(line string) (severity, string) {
	line = strings.TrimRight(line, "\r\n")
	var level, text string
	if strings.HasPrefix(line, "{") {
		if strings.HasPrefix(line, `{"level":"info"`) {
			return otherLine, ""
		}
		var entry logEntry
		if json.Unmarshal([]byte(line), &entry) != nil {
			entry = cutEntry(line)
		}
		level, text = entry.Level, entry.Msg
		if entry.Error != "" {
			text += ": " + entry.Error
		}
	} else if bareFault.MatchString(line) {
		return fatalLine, line
	} else if parts := plainLine.FindStringSubmatch(line); parts != nil {
		level, text = parts[1], parts[2]
	} else if parts := consoleLine.FindStringSubmatch(line); parts != nil {
		level, text = parts[1], parts[2]
	}
	switch {
	case level == "fatal", level == "panic", level == "C", mildFault.MatchString(text):
		return fatalLine, text
	case level == "error", level == "E":
		return errorLine, text
	default:
		return otherLine, ""
	}
}

// OneLine makes another program's output safe and short enough to quote.
func OneLine(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == ' ' })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxQuote {
		return string(line[:maxQuote]) + "..."
	}
	return string(line)
}
