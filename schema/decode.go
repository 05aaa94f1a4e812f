package schema

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

// decoder turns evaluated values into a Config. Its readers take nil for a
// field that was left out, and return false both for that and for a value that
// they reported, so that one mistake does not set off further checks.
type decoder struct {
	findings
	// dir is where relative paths start.
	dir string
	// stateDirs are the folders that are, or may turn out to be, the state folder.
	stateDirs []string
	// partial is set when some of the input is missing or broken. That
	// something is undeclared is then no news.
	partial bool
}

// is reports whether v is set and of the kind that want describes.
func (d *decoder) is(v *eval.Value, kind eval.Kind, want string) bool {
	if v == nil || v.Kind == eval.Invalid {
		return false
	}
	if v.Kind == kind {
		return true
	}
	remedy := "Write " + want + "."
	switch {
	case v.Kind == eval.Null:
		remedy = "Write " + want + ", or leave the field out."
	case v.Kind == eval.Struct && kind == eval.String:
		remedy += " A word without quotes stands for the field of that name."
	case v.Kind == eval.String && kind == eval.List && !isSecret(v):
		remedy = fmt.Sprintf("Put it in brackets: [%s].", quote(v.Text))
	case v.Kind == eval.String && kind == eval.Int && strings.Trim(v.Text, "0123456789") == "" && v.Text != "",
		v.Kind == eval.String && kind == eval.Bool && (v.Text == "true" || v.Text == "false"):
		remedy = "Write it without the quotes."
	}
	d.fail(v, "wrong-type", fmt.Sprintf("must be %s, not %s", want, describe(v)), remedy)
	return false
}

func describe(v *eval.Value) string {
	if v.Text != "" && v.Kind != eval.Null && isSecret(v) {
		return "this value, which is not shown in case it is a secret"
	}
	switch v.Kind {
	case eval.String:
		return "the string " + quote(v.Text)
	case eval.Int:
		return "the number " + v.Text
	case eval.Float:
		return "the decimal number " + v.Text
	case eval.Bytes:
		return "bytes in single quotes"
	case eval.List:
		return "a list"
	case eval.Struct:
		return "a struct"
	default:
		return v.Text
	}
}

// quote shows a value in a message, with invisible characters spelt out.
func quote(text string) string {
	const limit = 120
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return strconv.Quote(text)
}

// object reports whether v is a struct, and reports the fields it must not have.
func (d *decoder) object(v *eval.Value, fields vocabulary) bool {
	if v == nil || v.Kind != eval.Struct {
		return d.is(v, eval.Struct, "a struct with the fields "+strings.Join(fields.known, ", "))
	}
	for _, field := range v.Children {
		if name := field.Name; !slices.Contains(fields.known, name) {
			d.fail(field, "unknown-field", "unknown field; allowed here are "+strings.Join(fields.known, ", "), fields.advise(name))
		}
	}
	return true
}

// require returns a field of the struct v, and reports it if it is missing.
func (d *decoder) require(v *eval.Value, name, example string) *eval.Value {
	field := v.Field(name)
	if field == nil && !misspelt(v, name) {
		d.fail(v, "missing-field", name+" is required", fmt.Sprintf("Add it, as in `%s: %s`.", name, example))
	}
	return field
}

// misspelt reports whether a field of v looks like a typo for name.
func misspelt(v *eval.Value, name string) bool {
	return v != nil && slices.ContainsFunc(v.Children, func(field *eval.Value) bool {
		return field.Name != name && nearest(field.Name, []string{name}) != ""
	})
}

func (d *decoder) text(v *eval.Value) (string, bool) {
	if !d.is(v, eval.String, "a string in double quotes") {
		return "", false
	}
	return v.Text, true
}

func (d *decoder) boolean(v *eval.Value) bool {
	return d.is(v, eval.Bool, "true or false") && v.Text == "true"
}

func (d *decoder) integer(v *eval.Value, least, most int) (int, bool) {
	if v == nil {
		return 0, false
	}
	want := fmt.Sprintf("a whole number from %d to %d", least, most)
	if !d.is(v, eval.Int, want) {
		return 0, false
	}
	n, err := strconv.Atoi(v.Text)
	if err != nil || n < least || n > most {
		d.fail(v, "invalid-value", fmt.Sprintf("must be %s, not %s", want, v.Text), "Write a number in that range.")
		return 0, false
	}
	return n, true
}

func (d *decoder) list(v *eval.Value) ([]*eval.Value, bool) {
	if !d.is(v, eval.List, "a list in brackets") {
		return nil, false
	}
	return v.Children, true
}

// choice reads one of a fixed set of strings.
func (d *decoder) choice(v *eval.Value, values vocabulary) (string, bool) {
	if v == nil {
		return "", false
	}
	if v.Kind == eval.String && slices.Contains(values.known, v.Text) {
		return v.Text, true
	}
	allowed := values.alternatives()
	if d.is(v, eval.String, allowed) {
		remedy := "Use " + allowed + "."
		if near := nearest(v.Text, values.known); near != "" {
			remedy = fmt.Sprintf("Did you mean %q?", near)
		}
		d.fail(v, "invalid-value", fmt.Sprintf("must be %s, not %s", allowed, quote(v.Text)), remedy)
	}
	return "", false
}

// parse reads a string with a parser whose errors say what is wrong with it.
func parse[T any](d *decoder, v *eval.Value, parser func(string) (T, *flaw)) (result T, ok bool) {
	text, ok := d.text(v)
	if !ok {
		return result, false
	}
	parsed, bad := parser(text)
	if bad != nil {
		d.fail(v, bad.code, shown(v)+" "+bad.predicate, bad.remedy)
		return result, false
	}
	return parsed, true
}

// placed is a value and where it was set. At is nil if the files leave it out.
type placed[T any] struct {
	value T
	at    *eval.Value
}

func (p placed[T]) or(fallback placed[T]) placed[T] {
	if p.at != nil {
		return p
	}
	return fallback
}

func values[T any](list []placed[T]) []T {
	var plain []T
	for _, p := range list {
		plain = append(plain, p.value)
	}
	return plain
}

// read is parse that keeps the place. A value that it reported is zero, but has a place.
func read[T any](d *decoder, v *eval.Value, parser func(string) (T, *flaw)) placed[T] {
	value, _ := parse(d, v, parser)
	return placed[T]{value, v}
}

// readList leaves out the elements that it reported.
func readList[T any](d *decoder, v *eval.Value, parser func(string) (T, *flaw)) []placed[T] {
	items, _ := d.list(v)
	var list []placed[T]
	for _, item := range items {
		if value, ok := parse(d, item, parser); ok {
			list = append(list, placed[T]{value, item})
		}
	}
	return list
}

// number reads a whole number from 1 up.
func (d *decoder) number(v *eval.Value, most int) placed[int] {
	value, _ := d.integer(v, 1, most)
	return placed[int]{value, v}
}

func (d *decoder) flag(v *eval.Value) placed[bool] {
	return placed[bool]{d.boolean(v), v}
}

// flaw is what is wrong with a string, as the rest of a sentence about it.
type flaw struct {
	code, predicate, remedy string
}

func invalid(predicate, remedy string) *flaw {
	return &flaw{code: "invalid-value", predicate: predicate, remedy: remedy}
}
