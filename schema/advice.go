package schema

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/schema/etcdflag"
	"github.com/quorate/quorate/schema/internal/eval"
	"github.com/quorate/quorate/schema/internal/rules"
	"github.com/quorate/quorate/schema/internal/spelling"
)

// vagueNames are fields that are more likely a guess at another name, such as clientPort, than written in the wrong place.
var vagueNames = []string{"port", "dir", "members", "prefix", "endpoint"}

// adviseOnField gives the remedy for a field that the struct with this rule must not have.
func (d *decoder) adviseOnField(name string, rule *rules.Rule) string {
	if strings.EqualFold(name, "password") {
		return passwordRemedy
	}
	if credentialField.MatchString(name) {
		return credentialsRemedy
	}
	near := spelling.Nearest(name, rule.Names)
	if places := strings.Join(placesOf(name, d.schema), ", or "); places != "" && !slices.Contains(vagueNames, name) {
		if near != "" {
			return fmt.Sprintf("Did you mean %q? The field %s belongs %s.", near, name, places)
		}
		return "It belongs " + places + "."
	}
	return didYouMean(near, "Remove the field. If the field is a helper of your own, begin its name with _ to hide it.")
}

// placesOf says where the schema has a field of this name.
func placesOf(name string, schema *rules.Rule) []string {
	var places, paths []string
	// visit is given the words for the struct that path starts from.
	var visit func(rule *rules.Rule, path, start, under string)
	visit = func(rule *rules.Rule, path, start, under string) {
		// A node's `ssh` and `etcd` repeat the top-level ones, which are named already.
		if rule.Fields[name] != nil && !slices.Contains(paths, path) {
			if path == "" {
				places = append(places, start)
			} else {
				places, paths = append(places, under+"`"+path[1:]+"`"), append(paths, path)
			}
		}
		for _, inner := range rule.Names {
			visit(rule.Fields[inner], path+"."+inner, start, under)
		}
		if rule.Kind == eval.List {
			visit(rule.Element, path, start, "in an element of ")
		}
	}
	visit(schema, "", "at the top level", "under ")
	visit(schema.Field("nodes").Element, "", "in a node, under `nodes`", "under a node's own ")
	return places
}

// correction returns what was probably meant by a string that is not of the schema's type of that name, or "".
func correction(text, typeName string, rule *rules.Rule) string {
	guess := ""
	switch {
	case typeName == "Unit" && !strings.Contains(text, "."):
		guess = text + ".service"
	case typeName == "FlagName":
		guess = strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimLeft(text, "-")), "_", "-"), "etcd-")
		if near := spelling.Nearest(guess, etcdflag.Settings(0)); near != "" {
			guess = near
		}
	}
	if !rule.Accepts(&eval.Value{Text: guess}) {
		return ""
	}
	return guess
}

func didYouMean(guess, otherwise string) string {
	if guess == "" {
		return otherwise
	}
	return fmt.Sprintf("Did you mean %q?", guess)
}

func alternatives[T ~string](values []T) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(string(value))
	}
	return strings.Join(quoted, " or ")
}

// quote shows a value in a message, with invisible characters spelt out.
func quote(text string) string {
	const limit = 120
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "..."
	}
	return strconv.Quote(text)
}
