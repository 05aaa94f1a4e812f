package eval

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cuelang.org/go/cue/ast"
	cueerrors "cuelang.org/go/cue/errors"
	"cuelang.org/go/cue/token"
)

// Fault is one mistake in the files. It converts to schema.Problem.
type Fault struct {
	Code    string
	File    string
	Line    int
	Column  int
	Field   string
	Message string
	Remedy  string
}

func faultAt(at Pos, code, field, message, remedy string) Fault {
	return Fault{Code: code, File: at.File, Line: at.Line, Column: at.Column, Field: field, Message: message, Remedy: remedy}
}

// parseFault reports an error from before evaluation at its innermost cause,
// which for a failed import may be in the imported file.
func parseFault(err cueerrors.Error) Fault {
	var at Pos
	for cause := error(err); cause != nil; cause = errors.Unwrap(cause) {
		if e, ok := errors.AsType[cueerrors.Error](cause); ok && len(placesOf(e)) > 0 {
			at = placesOf(e)[0]
		}
	}
	message, remedy := messageOf(err), "Correct the CUE syntax here or just before. Text and addresses go in double quotes."
	if strings.Contains(message, "illegal character") {
		remedy = "Delete the character, which may be invisible. Pasted text needs plain spaces and straight quotes, and comments begin with //."
	}
	return faultAt(at, "syntax", "", message, remedy)
}

// failure is an error of CUE's evaluator.
type failure struct {
	err error
	// value, if it is set, gives the field to report, in place of the error's own path.
	value *Value
}

// finding gathers CUE's errors about one field. A value that fits no branch
// of a disjunction gives one error per branch, but is one mistake.
type finding struct {
	path     []string
	messages []string
	places   []Pos
	choice   bool
}

// explain rewrites CUE's errors as Faults, one for each field.
func explain(failures []failure, syntax []*ast.File, written *shape) []Fault {
	if len(failures) == 0 {
		return nil
	}
	var findings []*finding
	byKey := map[string]*finding{}
	for _, failure := range failures {
		for _, e := range cueerrors.Errors(failure.err) {
			path, places := e.Path(), placesOf(e)
			if failure.value != nil {
				path = failure.value.labels()
			}
			key := fieldPath(path)
			if key == "" && len(places) > 0 {
				key = places[0].String()
			}
			if byKey[key] == nil {
				byKey[key] = &finding{path: path}
				findings = append(findings, byKey[key])
			}
			byKey[key].add(messageOf(e), places)
		}
	}
	templates := templateSpans(syntax)
	explained := slices.ContainsFunc(findings, func(f *finding) bool { return len(f.messages) > 0 })
	var faults []Fault
	for _, f := range findings {
		// A disjunction of structs fails in its fields, which have findings of their own.
		if len(f.messages) > 0 || !explained {
			faults = append(faults, f.fault(f.place(templates, written)))
		}
	}
	return faults
}

func (f *finding) add(message string, places []Pos) {
	if strings.Contains(message, "empty disjunction") {
		f.choice = true
	} else if !slices.Contains(f.messages, message) {
		f.messages = append(f.messages, message)
	}
	for _, place := range places {
		if !slices.Contains(f.places, place) {
			f.places = append(f.places, place)
		}
	}
}

// place picks one of the positions that CUE lists for an error. The mistake is more likely where the field is written than in the
// template that rejects it.
func (f *finding) place(templates []span, written *shape) Pos {
	var nearest Pos
	for _, label := range f.path {
		if written = written.field(strings.Trim(label, `"`)); written != nil {
			nearest = position(written.last)
		}
	}
	data := slices.DeleteFunc(slices.Clone(f.places), func(p Pos) bool {
		return slices.ContainsFunc(templates, func(s span) bool { return s.holds(p) })
	})
	for _, p := range data {
		if p.File == nearest.File && p.Line == nearest.Line {
			return p
		}
	}
	for _, p := range slices.Concat(data, []Pos{nearest}, f.places) {
		if p.Line > 0 {
			return p
		}
	}
	return Pos{}
}

func (f *finding) fault(at Pos) Fault {
	field := fieldPath(f.path)
	message := strings.Join(f.messages[:min(len(f.messages), 4)], "; ")
	if f.choice {
		message = strings.TrimSuffix("fits none of the alternatives that the files allow: "+message, ": ")
	}
	var others []string
	for _, p := range f.places {
		line := fmt.Sprintf("%s:%d", p.File, p.Line)
		if (p.File != at.File || p.Line != at.Line) && len(others) < 3 && !slices.Contains(others, line) {
			others = append(others, line)
		}
	}
	if len(others) > 0 {
		message += " (see also " + strings.Join(others, ", ") + ")"
	}
	return faultAt(at, "cue", field, message, remedyFor(message))
}

func remedyFor(message string) string {
	switch {
	case strings.Contains(message, "none of the alternatives"):
		return "Use one of those alternatives."
	case strings.Contains(message, "imported and not used"):
		return "Remove the import."
	case strings.Contains(message, "required but not present"):
		return "Add the field."
	case strings.Contains(message, "conflicting values"), strings.Contains(message, "incompatible list lengths"):
		return "Make the values agree, or remove one of the values. In CUE, a later value does not override an earlier value."
	case strings.Contains(message, "reference") && strings.Contains(message, "not found"):
		return "If the word is meant as text, put the word in double quotes. Otherwise declare a field of that name, or correct the name."
	}
	return "Correct the value, or the CUE expression or constraint that applies to it."
}

// messageOf joins an error and its causes, without the path that Error adds.
func messageOf(err error) string {
	var parts []string
	for ; err != nil; err = errors.Unwrap(err) {
		e, ok := err.(cueerrors.Error) //nolint:errorlint // Each link of the chain is wanted, not the first match.
		if !ok {
			parts = append(parts, err.Error())
			break
		}
		format, args := e.Msg()
		if text := fmt.Sprintf(format, args...); text != "" {
			parts = append(parts, text)
		}
	}
	return oneLine(strings.Join(slices.Compact(parts), ": "))
}

func oneLine(text string) string {
	const limit = 300
	text = strings.Join(strings.Fields(text), " ")
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return text
}

func placesOf(err cueerrors.Error) []Pos {
	var places []Pos
	for _, p := range cueerrors.Positions(err) {
		if place := position(p); place.Line > 0 {
			places = append(places, place)
		}
	}
	return places
}

func fieldPath(labels []string) string {
	var path strings.Builder
	for i, label := range labels {
		switch _, err := strconv.Atoi(label); {
		case err == nil:
			path.WriteString("[" + label + "]")
		case i > 0:
			path.WriteString("." + label)
		default:
			path.WriteString(label)
		}
	}
	return path.String()
}

type span struct{ from, to Pos }

func (s span) holds(p Pos) bool {
	order := func(a, b Pos) int { return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column)) }
	return p.File == s.from.File && order(s.from, p) <= 0 && order(p, s.to) <= 0
}

// templateSpans finds the definitions and pattern constraints.
func templateSpans(syntax []*ast.File) []span {
	var spans []span
	for _, file := range syntax {
		ast.Walk(file, func(node ast.Node) bool {
			field, ok := node.(*ast.Field)
			if !ok {
				return true
			}
			_, pattern := field.Label.(*ast.ListLit)
			definition := strings.HasPrefix(strings.TrimPrefix(labelName(field.Label), "_"), "#")
			if pattern || definition || field.Constraint != token.ILLEGAL {
				spans = append(spans, span{position(field.Pos()), position(field.End())})
				return false
			}
			return true
		}, nil)
	}
	return spans
}

// labelName is empty for a label that is computed.
func labelName(label ast.Label) string {
	name, _, err := ast.LabelName(label)
	if err != nil {
		return ""
	}
	return name
}
