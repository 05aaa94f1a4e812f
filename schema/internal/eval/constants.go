package eval

import (
	"math"
	"strconv"

	"cuelang.org/go/cue/ast"
	"cuelang.org/go/cue/literal"
	"cuelang.org/go/cue/token"
)

// constants works out numbers and lengths from the syntax alone. It maps the
// package's top-level names to their values, which the parser leaves
// unresolved when they are in another file.
type constants map[string]ast.Expr

// maxDepth ends the search through references that form a cycle.
const maxDepth = 12

func newConstants(files []*ast.File) constants {
	c := constants{}
	for _, file := range files {
		for _, decl := range file.Decls {
			if field, ok := decl.(*ast.Field); ok {
				c[labelName(field.Label)] = field.Value
			}
		}
	}
	return c
}

// resolve follows references and parentheses, and stops at a loop's variable.
// It returns nil if it loses the trail.
func (c constants) resolve(expr ast.Expr, depth int) ast.Expr {
	for ; depth < maxDepth; depth++ {
		switch x := expr.(type) {
		case *ast.ParenExpr:
			expr = x.X
		case *ast.SelectorExpr:
			expr = fieldOf(c.resolve(x.X, depth+1), labelName(x.Sel))
		case *ast.Ident:
			if _, isLoopVariable := x.Scope.(*ast.ForClause); isLoopVariable {
				return x
			}
			switch target := x.Node.(type) {
			case nil:
				expr = c[x.Name]
			case *ast.LetClause:
				expr = target.Expr
			case ast.Expr:
				expr = target
			default:
				return nil
			}
		default:
			return expr
		}
	}
	return nil
}

func fieldOf(expr ast.Expr, name string) ast.Expr {
	if lit, ok := expr.(*ast.StructLit); ok {
		for _, decl := range lit.Elts {
			if field, ok := decl.(*ast.Field); ok && labelName(field.Label) == name {
				return field.Value
			}
		}
	}
	return nil
}

// isList reports whether expr is plainly a list.
func (c constants) isList(expr ast.Expr) bool {
	switch x := c.resolve(expr, 0).(type) {
	case *ast.ListLit:
		return true
	case *ast.CallExpr:
		return listFunction(x) != ""
	}
	return false
}

// length is the number of elements of a list, or 1 if it is unknown.
func (c constants) length(expr ast.Expr) float64 {
	switch x := c.resolve(expr, 0).(type) {
	case *ast.ListLit:
		n := 0.0
		for _, element := range x.Elts {
			switch element.(type) {
			case *ast.Comprehension, *ast.Ellipsis:
			default:
				n++
			}
		}
		return max(n, 1)
	case *ast.CallExpr:
		if isRange(x) {
			n := math.Floor((c.number(x.Args[1], 0) - c.number(x.Args[0], 0)) / c.number(x.Args[2], 0))
			if n > 1 && !math.IsInf(n, 0) {
				return n
			}
		}
	}
	return 1
}

// number is NaN if the value is unknown.
func (c constants) number(expr ast.Expr, depth int) float64 {
	switch x := c.resolve(expr, depth).(type) {
	case *ast.BasicLit:
		var info literal.NumInfo
		if literal.ParseNum(x.Value, &info) == nil {
			if n, err := strconv.ParseFloat(info.String(), 64); err == nil {
				return n
			}
		}
	case *ast.Ident:
		// A loop's variable counts as its mean, which gives the total of an inner range that ends at it.
		if clause, ok := x.Scope.(*ast.ForClause); ok && clause.Value.Name == x.Name {
			if call, ok := c.resolve(clause.Source, depth+1).(*ast.CallExpr); ok && isRange(call) {
				return (c.number(call.Args[0], depth+1) + c.number(call.Args[1], depth+1) - c.number(call.Args[2], depth+1)) / 2
			}
		}
	case *ast.UnaryExpr:
		if x.Op == token.SUB {
			return -c.number(x.X, depth+1)
		}
	case *ast.BinaryExpr:
		a, b := c.number(x.X, depth+1), c.number(x.Y, depth+1)
		switch x.Op { //nolint:exhaustive // Other operators are left to evaluation.
		case token.ADD:
			return a + b
		case token.SUB:
			return a - b
		case token.MUL:
			return a * b
		}
	}
	return math.NaN()
}
