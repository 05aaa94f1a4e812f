package eval

import (
	"fmt"
	"slices"

	"cuelang.org/go/cue/ast"
)

// CUE's time grows with the square of a struct's size, and an evaluation cannot
// be interrupted. So the limits are applied to the syntax, before it starts.
const (
	// MaxNodes limits the nodes, the fields of any other struct, and list.Range.
	MaxNodes = 10_000
	// maxIterations limits one nest of `for` clauses.
	maxIterations = 100_000
)

// shape is the set of labels written at one path, across files.
type shape struct {
	path   string
	fields map[string]*shape
}

func (s *shape) field(name string) *shape {
	if s.fields == nil {
		s.fields = map[string]*shape{}
	}
	if s.fields[name] == nil {
		s.fields[name] = &shape{path: name}
		if s.path != "" {
			s.fields[name].path = s.path + "." + name
		}
	}
	return s.fields[name]
}

// loop is a `for` clause around the syntax being measured.
type loop struct {
	clause *ast.ForClause
	// length is 1 where only evaluation can tell.
	length float64
	// filtered is set when an `if` may drop iterations.
	filtered bool
}

// sizer finds a lower bound of each struct's size, and stops at the first excess.
type sizer struct {
	constants constants
	faults    []Fault
}

func checkSize(files []*ast.File) []Fault {
	s := sizer{constants: newConstants(files)}
	root := &shape{}
	for _, file := range files {
		for _, decl := range file.Decls {
			s.measure(decl, root, nil)
		}
	}
	return s.faults
}

func (s *sizer) measure(node ast.Node, at *shape, loops []loop) {
	if len(s.faults) > 0 {
		return
	}
	ast.Walk(node, func(node ast.Node) bool {
		switch x := node.(type) {
		case *ast.Field:
			s.field(x, at, loops)
		case *ast.Comprehension:
			s.comprehension(x, at, loops)
		case *ast.LetClause:
			s.measure(x.Expr, &shape{path: x.Ident.Name}, loops)
		case *ast.ListLit:
			for _, element := range x.Elts {
				s.element(element, loops)
			}
		default:
			return len(s.faults) == 0
		}
		return false
	}, nil)
}

// element measures a list's element, whose fields do not add to its neighbours'.
func (s *sizer) element(element ast.Expr, loops []loop) {
	loops = slices.Clone(loops)
	for i := range loops {
		loops[i].filtered = true
	}
	s.measure(element, &shape{}, loops)
}

func (s *sizer) field(field *ast.Field, at *shape, loops []loop) {
	name := labelName(field.Label)
	if name != "" {
		child := at.field(name)
		if len(at.fields) > MaxNodes {
			s.faults = append(s.faults, TooMany(position(field.Pos()), at.path))
		}
		s.measure(field.Value, child, loops)
		return
	}
	count := 1.0
	inner := slices.Clone(loops)
	for i, l := range loops {
		if !l.filtered && mentions(field.Label, l.clause) {
			count *= l.length
			// The loop is spent on this label: each value inside is a struct of its own.
			inner[i].filtered = true
		}
	}
	if count > MaxNodes {
		s.faults = append(s.faults, TooMany(position(field.Pos()), at.path))
	}
	s.measure(field.Value, &shape{}, inner)
}

func (s *sizer) comprehension(x *ast.Comprehension, at *shape, loops []loop) {
	loops = slices.Clone(loops)
	for _, clause := range x.Clauses {
		switch c := clause.(type) {
		case *ast.ForClause:
			s.measure(c.Source, &shape{}, loops)
			loops = append(loops, loop{clause: c, length: s.constants.length(c.Source)})
		case *ast.IfClause:
			for i := range loops {
				loops[i].filtered = true
			}
		}
	}
	s.measure(x.Value, at, loops)
	iterations := 1.0
	for _, l := range loops {
		iterations *= l.length
	}
	if iterations > maxIterations && len(s.faults) == 0 {
		s.faults = append(s.faults, faultAt(position(x.Pos()), "too-large", at.path,
			fmt.Sprintf("these `for` clauses run %.0f times, and the limit is %d", iterations, maxIterations),
			"Loop over fewer values."))
	}
}

func mentions(label ast.Label, clause *ast.ForClause) bool {
	found := false
	ast.Walk(label, func(node ast.Node) bool {
		if ident, ok := node.(*ast.Ident); ok {
			found = found || ident.Name == clause.Value.Name || clause.Key != nil && ident.Name == clause.Key.Name
		}
		return !found
	}, nil)
	return found
}

// TooMany is the Fault for a struct that has more than MaxNodes fields.
func TooMany(at Pos, path string) Fault {
	if path == "nodes" {
		return faultAt(at, "too-large", path, fmt.Sprintf("there are more than %d nodes, which is the limit", MaxNodes),
			"Declare fewer nodes. Absent ones count, and can be deleted once they are cleaned up.")
	}
	return faultAt(at, "too-large", path, fmt.Sprintf("this struct has more than %d fields, which is the limit", MaxNodes),
		"Declare fewer fields.")
}
