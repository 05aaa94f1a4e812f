package remote

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"path"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/datadir"
	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/shell"
	"github.com/quorate/quorate/reconciler/internal/world"
)

//go:embed sh/*.sh
var sources embed.FS

// The functions that a script can call. A survey has none that changes anything.
var (
	surveyLibrary = library("common", "survey", "process")
	orderLibrary  = library("common", "order", "move", "service")
	// transferLibrary adds to orderLibrary.
	transferLibrary = library("transfer")
)

// library leaves out comments and indentation, as it is sent several times a second.
func library(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		source, err := sources.ReadFile("sh/" + name + ".sh")
		if err != nil {
			panic(err)
		}
		for line := range strings.Lines(string(source)) {
			if line = strings.TrimLeft(line, "\t"); line != "\n" && !strings.HasPrefix(line, "#") {
				text.WriteString(line)
			}
		}
	}
	return text.String()
}

// script is lines of shell. All that comes from outside enters it as a quoted word.
type script []string

func call(function string, args ...string) string {
	for _, arg := range args {
		function += " " + shell.Quote(arg)
	}
	return function
}

func (s *script) call(function string, args ...string) { *s = append(*s, call(function, args...)) }

func (s *script) set(variable, value string) { *s = append(*s, variable+"="+shell.Quote(value)) }

// feed calls a function with content on its standard input.
func (s *script) feed(content []byte, function string, args ...string) {
	*s = append(*s, shell.Print(content)+" | "+call(function, args...))
}

// record writes one of the site's records, or removes one that has no content.
func (s *script) record(file world.File) {
	if file.Content == nil {
		s.call("remove", file.Path)
		return
	}
	s.feed(file.Content, "write", file.Path, "600")
}

// document is a file as a survey found it. Orders about it fail if it has changed since.
type document struct {
	path    string
	content []byte
	exists  bool
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

func (s *script) unchanged(d document) {
	if !d.exists {
		s.call("unchanged", d.path, "absent")
		return
	}
	s.call("unchanged", d.path, digest(d.content))
}

// keep saves someone's file among the records. Each version of it has a name of its own.
func (s *script) keep(folder host.Folder, d document) {
	if d.exists {
		s.call("keep", d.path, folder.Original(d.path)+"."+digest(d.content)[:8])
	}
}

// rewrite gives a file new content. One that exists keeps its owner and mode.
func (s *script) rewrite(d document, content []byte) {
	s.unchanged(d)
	if d.exists {
		s.feed(content, "edit", d.path)
		return
	}
	s.feed(content, "write", d.path, "600")
}

// place is a site, with its paths worked out.
type place struct {
	world.Site
	dir    datadir.Dir
	folder host.Folder
}

func (p place) record(name string) string { return path.Join(string(p.folder), name) }

// text is the whole of a script about the place.
func (p place) text(library string, body script) string {
	var head script
	head.set("data", p.dir.Data)
	head.set("wal", p.dir.SeparateWAL())
	head.set("records", string(p.folder))
	return strings.Join(head, "\n") + "\n" + library + strings.Join(body, "\n") + "\n"
}
