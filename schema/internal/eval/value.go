package eval

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cuelang.org/go/cue"
	"cuelang.org/go/cue/ast"
	cueerrors "cuelang.org/go/cue/errors"
	"cuelang.org/go/cue/token"
)

// Kind is the type of a Value.
type Kind int

// The kinds. Invalid marks a value for which a Fault was already reported.
const (
	Invalid Kind = iota
	Null
	Bool
	Int
	Float
	String
	Bytes
	List
	Struct
)

// Pos is a place in the files. Line and Column count from 1, and are 0 if unknown.
type Pos struct {
	File   string
	Line   int
	Column int
}

func (p Pos) String() string {
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

func position(p token.Pos) Pos {
	at := p.Position()
	return Pos{File: strings.TrimPrefix(at.Filename, "/"), Line: at.Line, Column: at.Column}
}

// Value is evaluated data and where it was written. It refers to nothing of
// CUE's, so the evaluator's much larger graph is garbage once Values exist.
type Value struct {
	Kind Kind
	// Name is the label in the parent struct, or the index in the parent list.
	Name string
	// Text is a string's content, or a number or bool in plain notation.
	Text     string
	Pos      Pos
	Parent   *Value
	Children []*Value
}

// Field returns a struct's field. It returns nil if there is none or v is nil.
func (v *Value) Field(name string) *Value {
	if v == nil || v.Kind != Struct {
		return nil
	}
	for _, child := range v.Children {
		if child.Name == name {
			return child
		}
	}
	return nil
}

// Path names the value as CUE would, such as `network.ranges[0].cidr`.
func (v *Value) Path() string {
	return fieldPath(v.labels())
}

func (v *Value) labels() []string {
	if v.Parent == nil {
		return nil
	}
	label := v.Name
	if v.Parent.Kind != List && ast.StringLabelNeedsQuoting(label) {
		label = strconv.Quote(label)
	}
	return append(v.Parent.labels(), label)
}

// converter copies CUE's values, and collects the errors that stand in their place.
type converter struct {
	errs []failure
	// open are the values that the files constrain but do not settle.
	open []Fault
}

func (c *converter) convert(src cue.Value, parent *Value, name string, written *shape) *Value {
	v := &Value{Name: name, Parent: parent, Pos: locate(src, written)}
	if v.Pos.Line == 0 && parent != nil {
		v.Pos = parent.Pos
	}
	src, _ = src.Default()
	var err error
	switch src.Kind() {
	case cue.NullKind:
		v.Kind, v.Text = Null, "null"
	case cue.BoolKind:
		var b bool
		b, err = src.Bool()
		v.Kind, v.Text = Bool, strconv.FormatBool(b)
	case cue.IntKind:
		v.Kind, v.Text = Int, fmt.Sprintf("%d", src)
	case cue.FloatKind:
		var f float64
		f, err = src.Float64()
		v.Kind, v.Text = Float, strconv.FormatFloat(f, 'f', -1, 64)
		if err != nil {
			v.Text, err = fmt.Sprint(src), nil
		}
	case cue.StringKind:
		v.Kind = String
		v.Text, err = src.String()
	case cue.BytesKind:
		v.Kind = Bytes
	case cue.ListKind:
		err = c.list(src, v)
	case cue.StructKind:
		err = c.fields(src, v, written)
	default:
		c.broken(src, v, written)
	}
	if err != nil {
		v.Kind = Invalid
		c.errs = append(c.errs, failure{err, v})
	}
	return v
}

// locate returns the position of a value. It prefers the place where the label is written, since CUE may point to a template. If a
// scalar's label is written twice, only CUE knows which of the places has the value.
func locate(src cue.Value, written *shape) Pos {
	if written != nil && written.first.IsValid() && (written.first == written.last || src.Kind() == cue.StructKind) {
		return position(written.first)
	}
	return position(src.Pos())
}

func (c *converter) list(src cue.Value, v *Value) error {
	items, err := src.List()
	if err != nil {
		return err
	}
	v.Kind = List
	for i := 0; items.Next(); i++ {
		v.Children = append(v.Children, c.convert(items.Value(), v, strconv.Itoa(i), nil))
	}
	return nil
}

func (c *converter) fields(src cue.Value, v *Value, written *shape) error {
	fields, err := src.Fields()
	if err != nil {
		return err
	}
	v.Kind = Struct
	for fields.Next() {
		name := fields.Selector().Unquoted()
		v.Children = append(v.Children, c.convert(fields.Value(), v, name, written.field(name)))
	}
	return nil
}

// broken handles a value that is not data. An error in one field makes every
// struct around it an error too; those are entered, so that their other
// fields are still checked.
func (c *converter) broken(src cue.Value, v *Value, written *shape) {
	err := src.Err()
	if err == nil {
		c.open = append(c.open, faultAt(v.Pos, "incomplete", v.Path(),
			fmt.Sprintf("has no single value, only the constraint %s", oneLine(fmt.Sprint(src))),
			"Give the field a value, or a default marked with *."))
		return
	}
	if cue.IsIncomplete(err) {
		c.errs = append(c.errs, failure{err, v})
		return
	}
	c.errs = append(c.errs, failure{err: err})
	if c.fields(src, v, written) != nil || slices.ContainsFunc(cueerrors.Path(err), isHidden) {
		return
	}
	// If no field is broken, the error is the struct's own, such as a failed comprehension. The struct may then lack fields, so all of
	// it counts as invalid.
	for _, child := range v.Children {
		if child.Broken() {
			return
		}
	}
	v.Kind, v.Children = Invalid, nil
}

func isHidden(label string) bool {
	return strings.HasPrefix(label, "_") || strings.HasPrefix(label, "#")
}

// Broken reports whether v, or anything in it, is Invalid.
func (v *Value) Broken() bool {
	for _, child := range v.Children {
		if child.Broken() {
			return true
		}
	}
	return v.Kind == Invalid
}
