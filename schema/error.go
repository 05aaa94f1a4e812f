package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

// maxShown keeps one mistake in a template from printing a line for every node.
const maxShown = 50

// Error is every mistake found in a configuration, in the order of the files.
type Error struct {
	Problems []Problem
}

// Error renders the first 50 problems, and counts the rest.
func (e *Error) Error() string {
	var lines []string
	for _, p := range e.Problems[:min(len(e.Problems), maxShown)] {
		lines = append(lines, p.String())
	}
	if rest := len(e.Problems) - maxShown; rest > 0 {
		lines = append(lines, fmt.Sprintf("... and %d more", rest))
	}
	return strings.Join(lines, "\n")
}

// String renders `file:line:column: field: message`, leaving out the parts
// that are unknown, and then the remedy on an indented line.
func (p Problem) String() string {
	var text strings.Builder
	switch {
	case p.Line > 0:
		fmt.Fprintf(&text, "%s:%d:%d: ", p.File, p.Line, p.Column)
	case p.File != "":
		text.WriteString(p.File + ": ")
	}
	if p.Field != "" {
		text.WriteString(p.Field + ": ")
	}
	text.WriteString(p.Message)
	if p.Remedy != "" {
		text.WriteString("\n    " + p.Remedy)
	}
	return text.String()
}

// findings collects problems, so that one run reports them all.
type findings struct {
	errors   []Problem
	warnings []Problem
}

func (f *findings) fail(at *eval.Value, code, message, remedy string) {
	f.errors = append(f.errors, problemAt(at, code, message, remedy))
}

func (f *findings) warn(at *eval.Value, code, message, remedy string) {
	f.warnings = append(f.warnings, problemAt(at, code, message, remedy))
}

// addFaults adds CUE's own errors, except for fields already reported as unknown:
// a template that refuses a typo has nothing to add to the nearest name.
func (f *findings) addFaults(faults []eval.Fault) {
	unknown := map[string]bool{}
	for _, p := range f.errors {
		unknown[p.Field] = unknown[p.Field] || p.Code == "unknown-field"
	}
	for _, fault := range faults {
		if !unknown[fault.Field] {
			f.errors = append(f.errors, withoutSecret(Problem(fault)))
		}
	}
}

func problemAt(at *eval.Value, code, message, remedy string) Problem {
	return Problem{
		Code: code, File: at.Pos.File, Line: at.Pos.Line, Column: at.Pos.Column,
		Field: at.Path(), Message: message, Remedy: remedy,
	}
}

// tidy sorts problems by place. It drops repeats, which arise when several
// members inherit one faulty value.
func tidy(problems []Problem) []Problem {
	slices.SortFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column),
			cmp.Compare(a.Field, b.Field), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(problems)
}

func newError(problems ...Problem) *Error {
	return &Error{Problems: tidy(problems)}
}
