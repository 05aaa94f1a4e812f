package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
	"github.com/quorate/quorate/schema/internal/rules"
	"github.com/quorate/quorate/schema/internal/spelling"
)

// conform checks v, and all that is in it, against schema.cue. It marks each value that it
// reports as Invalid. Later checks skip such values, so that one mistake gives one error.
func (d *decoder) conform(v *eval.Value, declared *rules.Rule) {
	rule := declared.For(v.Kind)
	switch {
	case v.Kind == eval.Invalid:
	case v.Kind != rule.Kind:
		d.wrongType(v, declared)
	case v.Kind == eval.Int && !rule.InRange(v.Text):
		d.reject(v, "invalid-value", fmt.Sprintf("must be %s, not %s", wanted(rule), v.Text), "Write a number in that range.")
	case rule.Choices != nil && !slices.Contains(rule.Choices, v.Text):
		d.reject(v, "invalid-value", fmt.Sprintf("must be %s, not %s", wanted(rule), quote(v.Text)),
			didYouMean(spelling.Nearest(v.Text, rule.Choices), "Use "+wanted(rule)+"."))
	case !d.passesChecks(v, rule):
	case rule.Element != nil:
		for i, item := range v.Children {
			if rule.Label != nil {
				d.conform(labelOf(item), rule.Label)
			}
			d.conform(item, elementRule(rule, i))
		}
	case v.Kind == eval.Struct:
		d.conformFields(v, rule)
	}
}

func (d *decoder) passesChecks(v *eval.Value, rule *rules.Rule) bool {
	switch failed := rule.Failed(v); {
	case failed == nil:
		return true
	case failed.Predicate == "":
		d.unexplained = append(d.unexplained, v)
	default:
		d.refuse(v, &flaw{cmp.Or(failed.Code, "invalid-value"), failed.Predicate, didYouMean(correction(v.Text, failed.Type, rule), failed.Remedy)})
	}
	return false
}

// reportUnexplained reports the values that schema.cue refuses and that no parser has objected to since.
func (d *decoder) reportUnexplained() {
	for _, v := range d.unexplained {
		if v.Kind != eval.Invalid {
			d.refuse(v, invalid("does not have the form that this field needs", "`quorate schema` prints the form of each field."))
		}
	}
}

func (d *decoder) conformFields(v *eval.Value, rule *rules.Rule) {
	for _, child := range v.Children {
		if known := rule.Fields[child.Name]; known != nil {
			d.conform(child, known)
			continue
		}
		d.reject(child, "unknown-field", "unknown field; allowed here are "+strings.Join(rule.Names, ", "), d.adviseOnField(child.Name, rule))
		// The field that was probably meant counts as written and wrong, so that its absence is not reported too.
		for _, name := range rule.Names {
			if v.Field(name) == nil && spelling.Nearest(child.Name, []string{name}) != "" {
				v.Children = append(v.Children, &eval.Value{Name: name, Parent: v, Pos: child.Pos})
			}
		}
	}
	for _, name := range rule.Names {
		// A top-level field may be in a file that failed, and checkCount has a better error for missing nodes.
		if rule.Fields[name].Required && (v.Parent != nil || !d.partial && name != "nodes") {
			d.require(field{rule: rule, at: v}, name)
		}
	}
}

// require reports a field that the struct f lacks.
func (d *decoder) require(f field, name string) {
	if missing := f.get(name); !missing.set() {
		d.fail(f.at, "missing-field", name+" is required", fmt.Sprintf("Add the field, as in `%s: %s`.", name, missing.rule.Example))
	}
}

func (d *decoder) wrongType(v *eval.Value, rule *rules.Rule) {
	want := wanted(rule)
	remedy := "Write " + want + "."
	switch {
	case v.Kind == eval.Null:
		remedy = "Write " + want + ", or leave the field out."
	case v.Kind == eval.Struct && rule.Kind == eval.String:
		remedy += " A word without quotes stands for the field of that name."
	case v.Kind == eval.String && rule.Kind == eval.List && !isSecret(v):
		remedy = fmt.Sprintf("Put the value in brackets: [%s].", quote(v.Text))
	case v.Kind == eval.String && rule.Kind == eval.Int && strings.Trim(v.Text, "0123456789") == "" && v.Text != "",
		v.Kind == eval.String && rule.Kind == eval.Bool && (v.Text == "true" || v.Text == "false"):
		remedy = "Write the value without the quotes."
	}
	d.reject(v, "wrong-type", fmt.Sprintf("must be %s, not %s", want, describe(v)), remedy)
}

// wanted puts a rule into words that can follow "must be".
func wanted(rule *rules.Rule) string {
	switch {
	case rule.Want != "":
		return rule.Want
	case rule.Choices != nil:
		return alternatives(rule.Choices)
	case rule.Kind == eval.Int:
		least, most := rule.Range()
		return fmt.Sprintf("a whole number from %d to %d", least, most)
	case rule.Kind == eval.Struct:
		return "a struct with the fields " + strings.Join(rule.Names, ", ")
	}
	return map[eval.Kind]string{eval.String: "a string in double quotes", eval.Bool: "true or false", eval.List: "a list in brackets"}[rule.Kind]
}

func describe(v *eval.Value) string {
	if v.Text != "" && v.Kind != eval.Null && isSecret(v) {
		return "this value, which is not shown in case it is a secret"
	}
	return cmp.Or(map[eval.Kind]string{
		eval.String: "the string " + quote(v.Text), eval.Int: "the number " + v.Text, eval.Float: "the decimal number " + v.Text,
		eval.Bytes: "bytes in single quotes", eval.List: "a list", eval.Struct: "a struct",
	}[v.Kind], v.Text)
}
