package eval

import (
	"fmt"
	"slices"

	"cuelang.org/go/cue/ast"
)

// CUE's time grows with the square of a struct's size, and an evaluation cannot
// be interrupted. So the limits are applied to the syntax, before it starts.
// They catch mistakes; they do not bound what CUE can be made to compute.
var (
	// MaxNodes limits the nodes, the fields of any other struct, written lists and list.Range. Only a benchmark changes it.
	MaxNodes = 10_000
	// maxIterations limits one nest of `for` clauses.
	maxIterations = 100_000
)

// loop is a `for` clause around the syntax being measured.
type loop struct {
	clause *ast.ForClause
	owner  *ast.Comprehension
	// length is 1 where the syntax does not tell.
	length float64
	// filtered is set once an `if` may have dropped iterations.
	filtered bool
	// spent is set once each iteration has a struct of its own to add fields to.
	spent bool
}

// nest is loops whose lengths, multiplied, must stay within a limit.
type nest struct {
	loops []loop
	limit int
	// excess is the fault if they do not, and marker stands for it in a guard.
	excess Fault
	marker string
}

// sizer finds the structs that are written too large, and the nests to check.
type sizer struct {
	constants constants
	faults    []Fault
	nests     []nest
}

// limitSize refuses a package that is plainly too large, and adds guards to its
// syntax where only evaluation can tell. It returns the package's shape.
func limitSize(files []*ast.File) (*shape, []Fault) {
	s := sizer{constants: newConstants(files)}
	root := &shape{}
	for _, file := range files {
		for _, decl := range file.Decls {
			s.measure(decl, root, nil)
		}
	}
	if len(s.faults) > 0 {
		return root, s.faults
	}
	// A loop may run over a struct that is declared later, so nests wait for the whole shape.
	for _, n := range s.nests {
		if !s.admit(n, root) {
			return root, []Fault{n.excess}
		}
	}
	for _, file := range files {
		guardRanges(file)
	}
	return root, nil
}

func (s *sizer) measure(node ast.Node, at *shape, loops []loop) {
	ast.Walk(node, func(node ast.Node) bool {
		if len(s.faults) > 0 {
			return false
		}
		switch x := node.(type) {
		case *ast.Field:
			s.field(x, at, loops)
		case *ast.Comprehension:
			s.comprehension(x, at, loops)
		case *ast.LetClause:
			s.measure(x.Expr, &shape{path: x.Ident.Name}, spend(loops))
		case *ast.ListLit:
			s.list(x, at, loops)
		default:
			return true
		}
		return false
	}, nil)
}

func (s *sizer) list(x *ast.ListLit, at *shape, loops []loop) {
	if len(x.Elts) > MaxNodes {
		s.faults = append(s.faults, faultAt(position(x.Pos()), "too-large", at.path,
			fmt.Sprintf("this list has more than %d elements, which is the limit", MaxNodes), "Write a shorter list."))
		return
	}
	for _, element := range x.Elts {
		s.element(element, loops)
	}
}

// element measures a list's element, whose fields do not add to its neighbours'.
func (s *sizer) element(element ast.Expr, loops []loop) {
	x, ok := element.(*ast.Comprehension)
	if !ok {
		s.measure(element, &shape{}, spend(loops))
		return
	}
	inner, nests := s.clauses(x, "", loops)
	s.measure(x.Value, &shape{}, spend(inner))
	s.nests = append(s.nests, nests...)
}

func spend(loops []loop) []loop {
	loops = slices.Clone(loops)
	for i := range loops {
		loops[i].spent = true
	}
	return loops
}

func (s *sizer) field(field *ast.Field, at *shape, loops []loop) {
	if name := labelName(field.Label); name != "" {
		child := at.declare(name, field.Pos())
		if len(at.fields) > MaxNodes {
			s.faults = append(s.faults, TooMany(position(field.Pos()), at.path))
		}
		s.measure(field.Value, child, loops)
		return
	}
	var naming []loop
	count := 1.0
	inner := slices.Clone(loops)
	for i, l := range loops {
		if !l.filtered && !l.spent && mentions(field.Label, l.clause) {
			naming, count = append(naming, l), count*l.length
			inner[i].spent = true
		}
	}
	if len(naming) > 0 {
		at.generated = max(at.generated, count)
		marker := fieldsMarker
		if at.path == "nodes" {
			marker = nodesMarker
		}
		s.nests = append(s.nests, nest{naming, MaxNodes, TooMany(position(field.Pos()), at.path), marker})
	}
	s.measure(field.Value, &shape{}, inner)
}

func (s *sizer) comprehension(x *ast.Comprehension, at *shape, loops []loop) {
	inner, nests := s.clauses(x, at.path, loops)
	// The body comes first, since "too many nodes" says more than "too many iterations".
	s.measure(x.Value, at, inner)
	s.nests = append(s.nests, nests...)
}

// clauses returns the loops around a comprehension's body, and a nest for each `for`.
func (s *sizer) clauses(x *ast.Comprehension, path string, outer []loop) (loops []loop, nests []nest) {
	loops = slices.Clone(outer)
	for _, clause := range x.Clauses {
		switch c := clause.(type) {
		case *ast.ForClause:
			s.measure(c.Source, &shape{}, spend(loops))
			loops = append(loops, loop{clause: c, owner: x, length: s.constants.length(c.Source)})
			certain := slices.DeleteFunc(slices.Clone(loops), func(l loop) bool { return l.filtered })
			nests = append(nests, nest{certain, maxIterations, tooManyIterations(position(x.Pos()), path), iterationsMarker})
		case *ast.IfClause:
			for i := range loops {
				loops[i].filtered = true
			}
		}
	}
	return loops, nests
}

// admit reports whether a nest may be evaluated. It leaves the lengths that
// the syntax does not tell to a guard.
func (s *sizer) admit(n nest, root *shape) bool {
	outermost := n.loops[0].owner
	known := 1.0
	var unknown []ast.Expr
	for _, l := range n.loops {
		source := l.clause.Source
		// Only lists: taking the length of a struct that the loop adds to would be a cycle.
		if l.length == 1 && s.constants.isList(source) && !dependsOn(source, outermost) {
			unknown = append(unknown, source)
		}
		known *= max(l.length, root.lookup(source).size())
	}
	if known > float64(n.limit) {
		return false
	}
	if len(unknown) > 0 {
		guardLoops(outermost, unknown, n.limit/int(known), n.marker)
	}
	return true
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

func tooManyIterations(at Pos, path string) Fault {
	return faultAt(at, "too-large", path,
		fmt.Sprintf("these `for` clauses run more than %d times, which is the limit", maxIterations), "Loop over fewer values.")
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
