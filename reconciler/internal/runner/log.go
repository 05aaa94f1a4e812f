package runner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/quorate/quorate/reconciler/internal/host"
)

const (
	// RotateSize is that from which a log becomes, at the next start, the one older log that is kept.
	RotateSize = 8 << 20
	// tailSize has room for the stacks of all goroutines, which follow the cause of a crash.
	tailSize = 512 << 10
	// An error that is followed by more than errorReach lines was survived.
	errorReach = 10
	maxQuotes  = 2
	maxQuote   = 240

	// RunMark starts the line that separates one run from the last.
	RunMark = "--- quorate starts etcd"
)

// openLog opens the log for a new run to append to.
func openLog(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size() >= RotateSize {
		if err := os.Rename(path, path+".1"); err != nil {
			return nil, err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Fprintf(file, "\n%s at %s\n", RunMark, time.Now().UTC().Format(time.RFC3339)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// readLastWords returns "" for a log that cannot be read: the words only explain, and decide nothing.
func readLastWords(path string) string {
	file, err := host.OpenRegular(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return ""
	}
	tail := make([]byte, min(info.Size(), tailSize))
	n, err := file.ReadAt(tail, info.Size()-int64(len(tail)))
	if err != nil && !errors.Is(err, io.EOF) {
		return ""
	}
	return LastWords(string(tail[:n]))
}

// LastWords quotes why the last run in log ended, or returns "" if it reported no fault.
func LastWords(log string) string {
	if start := strings.LastIndex(log, "\n"+RunMark); start >= 0 {
		log = log[start:]
	}
	var (
		quotes    []string
		lastError string
		since     int
		signalled bool
	)
	for line := range strings.Lines(log) {
		since++
		// Listeners report being closed as errors.
		signalled = signalled || strings.Contains(line, "signal; shutting down") || strings.Contains(line, "signal, shutting down")
		switch level, text := parseLine(line); level {
		case fatalLine:
			// A logged panic is printed again by the runtime, and a failed start by each layer.
			cause := strings.TrimPrefix(text[strings.LastIndex(text, ": ")+1:], " ")
			if len(quotes) < maxQuotes && !slices.ContainsFunc(quotes, func(q string) bool { return strings.Contains(q, cause) }) {
				quotes = append(quotes, text)
			}
		case errorLine:
			lastError, since = text, 0
		case otherLine:
		}
	}
	if len(quotes) == 0 && !signalled && since <= errorReach {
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
	// mildFault is what etcd exits for, but logs below the fatal level.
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

func parseLine(line string) (severity, string) {
	line = strings.TrimRight(line, "\r\n")
	var level, text string
	if strings.HasPrefix(line, "{") {
		if strings.HasPrefix(line, `{"level":"info"`) {
			return otherLine, ""
		}
		var entry struct{ Level, Msg, Error string }
		if json.Unmarshal([]byte(line), &entry) != nil {
			return otherLine, ""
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
