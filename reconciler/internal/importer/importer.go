// Package importer describes a running cluster as a configuration. It only reads.
package importer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// The codes of the warnings, and of the reasons why a cluster cannot be imported.
const (
	codeInexpressible world.Code = "not-expressible"
	codeUnreadable    world.Code = "host-unreadable"
	codeUnsettled     world.Code = "member-unsettled"
	codeStore         world.Code = "subnet-store"
	codeNotRead       world.Code = "hosts-not-read"
	codeIgnored       world.Code = "setting-ignored"
	codeNoIssuer      world.Code = "no-issuer"
	codeManaged       world.Code = "managed-elsewhere"
)

// Result is the configuration as one CUE file, or the Problems that prevent one.
type Result struct {
	CUE                []byte
	Config             *schema.Config
	Warnings, Problems []world.Problem
}

func (r *Result) warn(code world.Code, node, message, remedy string) {
	r.Warnings = append(r.Warnings, world.Problem{Code: code, Node: node, Message: message, Remedy: remedy})
}

func (r *Result) fail(code world.Code, node, message, remedy string) {
	r.Problems = append(r.Problems, world.Problem{Code: code, Node: node, Message: message, Remedy: remedy})
}

// Describe turns what was read into a configuration. It does no I/O.
func Describe(s *Survey, opts Options) Result {
	r := Result{Problems: slices.Clone(s.Problems), Warnings: slices.Clone(s.Warnings)}
	doc := &document{name: s.Name}
	if s.Network != nil {
		doc.network = networkFields(*s.Network)
	}
	doc.members, doc.workers = r.nodes(s, opts)
	r.explain(doc, s)
	r.explainIssuer(doc, s, opts)
	if len(doc.members) == 0 {
		return r
	}

	// The schema finds what the checks above do not, such as a name that it cannot hold.
	if _, err := doc.load(); err != nil {
		r.addSchemaProblems(err)
	}
	if len(r.Problems) > 0 {
		return r
	}
	doc.dropDefaults()
	doc.hoistURLs()
	doc.hoist()
	var err error
	if r.Config, err = doc.load(); err != nil {
		r.addSchemaProblems(err)
		return r
	}
	r.CUE = doc.render()
	return r
}

func (r *Result) addSchemaProblems(err error) {
	invalid, ok := errors.AsType[*schema.Error](err)
	if !ok {
		r.fail(codeInexpressible, "", err.Error(), "")
		return
	}
	for _, p := range invalid.Problems {
		r.fail(codeInexpressible, "", fmt.Sprintf("the files would be refused at %s: %s", p.Field, p.Message), p.Remedy)
	}
}

// explain notes what the import could not see or had to assume, both as a comment in the file and as a warning.
func (r *Result) explain(doc *document, s *Survey) {
	if manager := s.manager(); manager != "" {
		r.warn(codeManaged, "", manager+` manages this cluster's membership, and may undo what Quorate does to the membership, so the runner is "external"`,
			"Add and remove members through "+manager+". Use Quorate to observe the members, and to clean up after removed members.")
		doc.notes = append(doc.notes, manager+" runs these members and manages the membership.")
	}
	if !s.HostsUnread {
		return
	}
	unknown := []string{"what runs etcd", "its data dirs", "its listen URLs", "its settings"}
	if slices.ContainsFunc(s.Members, func(m Member) bool { return secure(slices.Concat(m.PeerURLs, m.ClientURLs)) }) {
		unknown = append(unknown, "the paths in tls.server and tls.peer")
	}
	r.warn(codeNotRead, "", `no host was read, so the runner is "external", and these are defaults or placeholders: `+strings.Join(unknown, ", "),
		"Import again with --ssh, and --sudo unless you log in as root. Or correct the files before the first apply.")
	doc.notes = append(doc.notes, "No host was read, so Quorate will not start or configure etcd.\nThese are defaults or placeholders:\n  - "+
		strings.Join(unknown, "\n  - ")+"\nImport again with --ssh to fill them in.")
}

// explainIssuer says how a new member gets its certificates, if nothing would bring them.
func (r *Result) explainIssuer(doc *document, s *Survey, opts Options) {
	needsCertificates := func(n node) bool {
		return !slices.Contains(n.fields, field{"etcd/runner", quote(string(schema.RunnerExternal))}) &&
			!slices.Contains(n.fields, field{"etcd/join", quote(string(schema.JoinExternal))}) &&
			len(n.fields.under("etcd/tls/server"))+len(n.fields.under("etcd/tls/peer")) > 0
	}
	if opts.Client.Issuer == nil && !s.HostsUnread && slices.ContainsFunc(doc.members, needsCertificates) {
		r.warn(codeNoIssuer, "", "Quorate has no key of the cluster's authority, so it cannot give a new member its certificates",
			"Import again with --cakey, or set etcd.tls.issuer later. Or put the certificates on each new host yourself, and name those files in etcd.tls.")
	}
}
