package eval

import (
	"fmt"
	"strconv"
	"strings"

	"cuelang.org/go/cue/ast"
	"cuelang.org/go/cue/token"
)

// A guard is CUE that is added to the files' syntax, so that a size which only
// evaluation can tell is refused before it is built. It fails with one of these
// markers in its error, and otherwise changes nothing.
const (
	rangeMarker      = "quorate: long range"
	nodesMarker      = "quorate: many nodes"
	fieldsMarker     = "quorate: many fields"
	iterationsMarker = "quorate: many iterations"
)

// guardFault recognises the error of a guard.
func guardFault(at Pos, message string) (Fault, bool) {
	switch {
	case strings.Contains(message, rangeMarker):
		return faultAt(at, "too-large", "",
			fmt.Sprintf("this list.Range has more than %d elements, which is the limit, as it is for nodes", MaxNodes),
			"Use a shorter range."), true
	case strings.Contains(message, nodesMarker):
		return TooMany(at, "nodes"), true
	case strings.Contains(message, fieldsMarker):
		return TooMany(at, ""), true
	case strings.Contains(message, iterationsMarker):
		return tooManyIterations(at, ""), true
	}
	return Fault{}, false
}

// unless returns `[if excess != _|_ if excess {marker & 0}, value][0]`.
// A condition that cannot be evaluated leaves the value to speak for itself.
func unless(excess ast.Expr, marker string, at token.Pos, value ast.Expr) ast.Expr {
	text := ast.NewString(marker)
	text.ValuePos = at
	guard := &ast.Comprehension{
		Clauses: []ast.Clause{
			&ast.IfClause{Condition: ast.NewBinExpr(token.NEQ, excess, &ast.BottomLit{})},
			&ast.IfClause{Condition: excess},
		},
		Value: &ast.StructLit{Elts: []ast.Decl{&ast.EmbedDecl{Expr: ast.NewBinExpr(token.AND, text, integer(0))}}},
	}
	return &ast.IndexExpr{X: ast.NewList(guard, value), Index: integer(0)}
}

func integer(n int) ast.Expr {
	return ast.NewLit(token.INT, strconv.Itoa(n))
}

// guardRanges limits every list.Range in a file.
func guardRanges(file *ast.File) {
	// A list that guardLoops measures is in the syntax twice.
	guarded := map[*ast.CallExpr]bool{}
	ast.Walk(file, nil, func(node ast.Node) {
		call, ok := node.(*ast.CallExpr)
		if !ok || !isRange(call) || guarded[call] {
			return
		}
		guarded[call] = true
		start, end, step := call.Args[0], call.Args[1], call.Args[2]
		count := ast.NewBinExpr(token.QUO, ast.NewBinExpr(token.SUB, end, start), step)
		call.Args[1] = unless(ast.NewBinExpr(token.GTR, count, integer(MaxNodes)), rangeMarker, call.Pos(), end)
	})
}

// guardLoops limits the product of the lengths of lists. The guard goes before
// the comprehension's first clause, where it runs once.
func guardLoops(x *ast.Comprehension, lists []ast.Expr, limit int, marker string) {
	product := integer(1)
	for _, list := range lists {
		product = ast.NewBinExpr(token.MUL, product, ast.NewCall(ast.NewPredeclared("len"), list))
	}
	condition := unless(ast.NewBinExpr(token.GTR, product, integer(limit)), marker, x.Pos(), ast.NewBool(true))
	x.Clauses = append([]ast.Clause{&ast.IfClause{If: x.Pos(), Condition: condition}}, x.Clauses...)
}

// dependsOn reports whether expr refers to something that scope declares.
func dependsOn(expr ast.Expr, scope ast.Node) bool {
	inside := span{position(scope.Pos()), position(scope.End())}
	found := false
	ast.Walk(expr, func(node ast.Node) bool {
		if ident, ok := node.(*ast.Ident); ok && ident.Node != nil {
			found = found || inside.holds(position(ident.Node.Pos()))
		}
		return !found
	}, nil)
	return found
}

// listFunction names the function of the package "list" that is called, if it is one.
func listFunction(call *ast.CallExpr) string {
	selector, ok := call.Fun.(*ast.SelectorExpr)
	if !ok {
		return ""
	}
	pkg, ok := selector.X.(*ast.Ident)
	if !ok {
		return ""
	}
	if spec, ok := pkg.Node.(*ast.ImportSpec); !ok || spec.Path.Value != `"list"` {
		return ""
	}
	return labelName(selector.Sel)
}

func isRange(call *ast.CallExpr) bool {
	return listFunction(call) == "Range" && len(call.Args) == 3
}
