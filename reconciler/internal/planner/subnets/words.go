package subnets

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/quorate/quorate/reconciler/internal/world"
)

var identifier = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9]*$`)

// field is the path of a node's field, as CUE spells it.
func field(h *holder, name string) string {
	label := h.name
	if !identifier.MatchString(label) {
		label = strconv.Quote(label)
	}
	return "nodes." + label + "." + name
}

func list[T fmt.Stringer](items []T) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = item.String()
	}
	return strings.Join(parts, " and ")
}

func sentence(clause string) string { return strings.ToUpper(clause[:1]) + clause[1:] + "." }

// printable keeps a key that anyone could have written from garbling a terminal.
func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

// place is where a person finds a record: its key in etcd, or its name for kubectl.
func (p *planner) place(record *world.SubnetRecord) string {
	if p.Store.API && !p.onNodes() {
		return "hostsubnet/" + record.Node
	}
	return record.Key
}

func (p *planner) deleteCommand(record *world.SubnetRecord) string {
	return p.deleteAt(p.place(record))
}

// deleteAt is a command for any POSIX shell that deletes exactly what is at that place.
func (p *planner) deleteAt(key string) string {
	if p.Store.API || p.onNodes() {
		return "`kubectl delete " + world.ShellWord(printable(key)) + "`"
	}
	if printable(key) == key {
		return p.Etcdctl.Command("del", key)
	}
	// No argument can carry a NUL byte, but a transaction's keys may be escaped.
	return "`printf '\\n%s\\n\\n\\n' " + world.ShellWord("del "+strconv.Quote(key)) + " | " + p.Etcdctl.Line("txn") + "`"
}
