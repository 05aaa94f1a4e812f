package eval

import (
	"cuelang.org/go/cue/ast"
	"cuelang.org/go/cue/token"
)

// shape is what the syntax says of one path, across files. It covers only
// labels that are written out, not those that are computed or come from a template.
type shape struct {
	path   string
	fields map[string]*shape
	// generated is the most labels that one comprehension is known to compute here.
	generated float64
	// first and last are where the label is written.
	first, last token.Pos
}

// declare records a label written below s.
func (s *shape) declare(name string, at token.Pos) *shape {
	if s.fields == nil {
		s.fields = map[string]*shape{}
	}
	field := s.fields[name]
	if field == nil {
		field = &shape{path: name, first: at}
		if s.path != "" {
			field.path = s.path + "." + name
		}
		s.fields[name] = field
	}
	field.last = at
	return field
}

// field returns nil if the label is not written, or s is nil.
func (s *shape) field(name string) *shape {
	if s == nil {
		return nil
	}
	return s.fields[name]
}

// lookup finds what a reference such as `a.b` names, starting from the package's shape.
func (s *shape) lookup(reference ast.Expr) *shape {
	switch x := reference.(type) {
	case *ast.SelectorExpr:
		return s.lookup(x.X).field(labelName(x.Sel))
	case *ast.Ident:
		// The parser leaves a name from another file unresolved.
		if _, topLevel := x.Scope.(*ast.File); topLevel || x.Node == nil {
			return s.field(x.Name)
		}
	}
	return nil
}

// size is the number of fields that the syntax shows, or 0 if s is nil.
func (s *shape) size() float64 {
	if s == nil {
		return 0
	}
	return max(float64(len(s.fields)), s.generated)
}
