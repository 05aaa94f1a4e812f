package eval

import (
	"fmt"
	"math"
	"strconv"

	"cuelang.org/go/cue/ast"
	"cuelang.org/go/cue/literal"
	"cuelang.org/go/cue/token"
)

// rangeMarker appears in CUE's error when a guard that guardRanges added fails.
const rangeMarker = "list.Range is over Quorate's limit"

func rangeFault(at Pos) Fault {
	return faultAt(at, "too-large", "",
		fmt.Sprintf("this list.Range has more than %d elements, which is the limit, as it is for nodes", MaxNodes),
		"Use a shorter range.")
}

// guardRanges makes list.Range fail, rather than fill the memory, whatever
// its arguments are computed from. It replaces the argument `end` with
//
//	[if step != 0 && (end-start)*(end-start) > max*max*step*step {marker & 0}, end][0]
//
// in which squaring covers ranges that count down.
func guardRanges(file *ast.File) {
	if len(file.Decls) == 0 || !importsList(file) {
		return
	}
	ast.Walk(file, nil, func(node ast.Node) {
		call, ok := node.(*ast.CallExpr)
		if !ok || !isRange(call) {
			return
		}
		start, end, step := call.Args[0], call.Args[1], call.Args[2]
		number := func(n int) ast.Expr { return ast.NewLit(token.INT, strconv.Itoa(n)) }
		width := ast.NewBinExpr(token.SUB, end, start)
		marker := ast.NewString(rangeMarker)
		marker.ValuePos = call.Pos()
		tooLong := ast.NewBinExpr(token.LAND,
			ast.NewBinExpr(token.NEQ, step, number(0)),
			ast.NewBinExpr(token.GTR,
				ast.NewBinExpr(token.MUL, width, width),
				ast.NewBinExpr(token.MUL, number(MaxNodes*MaxNodes), step, step)))
		guard := &ast.Comprehension{
			Clauses: []ast.Clause{&ast.IfClause{Condition: tooLong}},
			Value:   &ast.StructLit{Elts: []ast.Decl{&ast.EmbedDecl{Expr: ast.NewBinExpr(token.AND, marker, number(0))}}},
		}
		call.Args[1] = &ast.IndexExpr{X: ast.NewList(guard, end), Index: number(0)}
	})
}

func importsList(file *ast.File) bool {
	for spec := range file.ImportSpecs() {
		if spec.Path.Value == `"list"` {
			return true
		}
	}
	return false
}

func isRange(call *ast.CallExpr) bool {
	selector, ok := call.Fun.(*ast.SelectorExpr)
	if !ok || len(call.Args) != 3 || labelName(selector.Sel) != "Range" {
		return false
	}
	pkg, ok := selector.X.(*ast.Ident)
	if !ok {
		return false
	}
	spec, ok := pkg.Node.(*ast.ImportSpec)
	return ok && spec.Path.Value == `"list"`
}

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

// resolve follows references and parentheses. It returns nil if it loses the trail.
func (c constants) resolve(expr ast.Expr) ast.Expr {
	for range maxDepth {
		switch x := expr.(type) {
		case *ast.ParenExpr:
			expr = x.X
		case *ast.Ident:
			switch target := x.Node.(type) {
			case nil:
				expr = c[x.Name]
			case *ast.LetClause:
				expr = target.Expr
			case *ast.Ident:
				// A loop's variable resolves to its own declaration.
				if _, isLoop := x.Scope.(*ast.ForClause); isLoop {
					return nil
				}
				expr = target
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

// length is the number of elements of a list, or 1 if it is unknown.
func (c constants) length(expr ast.Expr) float64 {
	switch x := c.resolve(expr).(type) {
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
			n := math.Ceil((c.number(x.Args[1], 0) - c.number(x.Args[0], 0)) / c.number(x.Args[2], 0))
			if n > 1 && !math.IsInf(n, 0) {
				return n
			}
		}
	}
	return 1
}

// number is NaN if the value is unknown.
func (c constants) number(expr ast.Expr, depth int) float64 {
	if depth > maxDepth {
		return math.NaN()
	}
	switch x := c.resolve(expr).(type) {
	case *ast.BasicLit:
		var info literal.NumInfo
		if literal.ParseNum(x.Value, &info) == nil {
			if n, err := strconv.ParseFloat(info.String(), 64); err == nil {
				return n
			}
		}
	case *ast.UnaryExpr:
		if x.Op == token.SUB {
			return -c.number(x.X, depth+1)
		}
	case *ast.BinaryExpr:
		a, b := c.number(x.X, depth+1), c.number(x.Y, depth+1)
		switch x.Op {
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
