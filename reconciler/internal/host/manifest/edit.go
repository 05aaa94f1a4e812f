package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/quorate/quorate/reconciler/internal/etcd/setup"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema/etcdflag"
)

// Change is what Edit does to a manifest.
type Change struct {
	// Flags are the flags to set. Paths in them are the host's, not the container's.
	Flags map[string]string
	// Drop lists flags to remove, unless Flags has them.
	Drop []string
	// Former has the flags that were set before. They are removed too unless Flags has them, also if etcd has renamed them since.
	Former map[string]string
	// Image is left alone if it is empty.
	Image string
	// If Probe is set, the pod gets a liveness probe that tests only this member and not its cluster.
	Probe *world.Probe
	// Version is etcd's, or empty if it is not known.
	Version string
	// Start, unless it is empty, is stored in an annotation, and must be new for each start. A kubelet identifies a static pod
	// by its content. It would take an unchanged manifest for the old pod, and keep that pod's delay between restarts.
	Start string
}

// clientURLsNote is where kubeadm looks for the endpoints of a cluster that it joins or upgrades.
const clientURLsNote = "kubeadm.kubernetes.io/etcd.advertise-client-urls"

const skeleton = `apiVersion: v1
kind: Pod
metadata:
  annotations:
    ` + clientURLsNote + `: ""
  labels:
    component: etcd
    tier: control-plane
  name: etcd
  namespace: kube-system
spec:
  containers:
  - command:
    - etcd
    imagePullPolicy: IfNotPresent
    name: etcd
    resources:
      requests:
        cpu: 100m
        memory: 100Mi
  hostNetwork: true
  priority: 2000001000
  priorityClassName: system-node-critical
  securityContext:
    seccompProfile:
      type: RuntimeDefault
`

const orExternal = `or use runner "external"`

var flagName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)

// editor changes a document. pod is a typed copy of the document, as it was at the last refresh.
type editor struct {
	document        yaml.Node
	root, container node
	pod             *pod
}

// Edit returns existing with change made, and the very same bytes if that alters nothing.
// If existing is empty, it returns a new manifest like kubeadm's.
func Edit(existing []byte, change Change) ([]byte, error) {
	fresh := len(bytes.TrimSpace(existing)) == 0
	if fresh {
		if change.Image == "" {
			return nil, errors.New("there is no manifest to take the image from; set etcd.image")
		}
		existing = []byte(skeleton)
	}
	e, err := open(existing)
	if err != nil {
		return nil, err
	}
	encode := encodeYAML
	if json.Valid(existing) {
		encode = encodeJSON
	}
	untouched, err := encode(&e.document)
	if err != nil {
		return nil, err
	}
	if err := e.apply(change, fresh); err != nil {
		return nil, err
	}
	edited, err := encode(&e.document)
	if err != nil {
		return nil, err
	}
	if bytes.Equal(edited, untouched) {
		return existing, nil
	}
	return edited, nil
}

func open(content []byte) (*editor, error) {
	p, err := read(content)
	if err != nil {
		return nil, err
	}
	e := &editor{pod: p}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	if err := decoder.Decode(&e.document); err != nil {
		return nil, err
	}
	var next yaml.Node
	err = decoder.Decode(&next)
	alone := errors.Is(err, io.EOF) || err == nil && next.Content[0].Tag == "!!null" && errors.Is(decoder.Decode(&next), io.EOF)
	switch line := p.etcd.commandLine(); {
	case !alone:
		return nil, errors.New("the manifest has several YAML documents, and the kubelet reads only the first; remove the other documents")
	case hasAlias(&e.document):
		return nil, errors.New("the manifest has YAML aliases, so one edit could change several places; replace each alias with its value")
	case line.shell:
		return nil, errors.New("the manifest starts etcd through a shell, whose script cannot be edited safely; make etcd itself the command, " + orExternal)
	case !line.found && len(line.args) == 0:
		return nil, errors.New("the container's command does not name etcd, so flags cannot be added safely; make etcd itself the command, " + orExternal)
	case p.flags()["config-file"] != "":
		return nil, errors.New("the manifest's etcd has a --config-file, and so ignores flags; turn that file into flags, " + orExternal)
	}
	e.root = node{e.document.Content[0]}
	e.container = node{e.root.get("spec").get("containers").Content[p.index]}
	return e, nil
}

func (e *editor) refresh() error {
	p := &pod{index: e.pod.index}
	if err := e.document.Decode(p); err != nil {
		return err
	}
	p.etcd = p.Spec.Containers[p.index]
	e.pod = p
	return nil
}

func (e *editor) apply(change Change, fresh bool) error {
	before := e.pod
	for _, name := range slices.AppendSeq(slices.Clone(change.Drop), maps.Keys(change.Former)) {
		if _, kept := change.Flags[name]; !kept && (!etcdflag.Renamed(name) || slices.Contains(change.Drop, name)) {
			if err := e.dropFlag(name); err != nil {
				return err
			}
		}
	}
	// Folders are mounted before files, because a file can then use its folder's mount.
	names := slices.Sorted(maps.Keys(change.Flags))
	for _, folders := range []bool{true, false} {
		for _, name := range names {
			if strings.HasSuffix(name, "-dir") != folders || etcdflag.Renamed(name) {
				continue
			}
			if err := e.setFlag(name, change.Flags[name]); err != nil {
				return err
			}
		}
	}
	if err := e.editRenamed(change); err != nil {
		return err
	}
	if err := e.checkReferences(before); err != nil {
		return err
	}
	if change.Image != "" {
		e.container.set("image", text(change.Image))
	}
	notes, urls := e.root.get("metadata").get("annotations"), e.pod.flags()["advertise-client-urls"]
	if note := notes.get(clientURLsNote); note.Node != nil && urls != before.flags()["advertise-client-urls"] {
		note.Style = 0
		note.become(text(urls))
	}
	if change.Start != "" {
		e.root.section("metadata").section("annotations").set("quorate/start", text(change.Start))
	}
	return e.editProbes(before, change, fresh)
}

// words returns the nodes of etcd's arguments, and the flags that they make.
func (e *editor) words() ([]*yaml.Node, []setup.Argument) {
	line := e.pod.etcd.commandLine()
	all := slices.Concat(e.container.get("command").items(), e.container.get("args").items())
	return all[line.offset:], setup.Arguments(line.args)
}

func (e *editor) discard(words []*yaml.Node) {
	for _, word := range words {
		e.container.get("command").discard(word)
		e.container.get("args").discard(word)
	}
}

func (e *editor) dropVariable(flag string) error {
	env := e.container.get("env")
	for _, entry := range slices.Clone(env.items()) {
		if name := (node{entry}).get("name"); name.Node != nil && name.Value == setup.Variable(flag) {
			if env.discard(entry); len(env.Content) == 0 {
				e.container.remove("env")
			}
		}
	}
	return e.refresh()
}

func (e *editor) dropFlag(name string) error {
	words, args := e.words()
	for _, arg := range args {
		if arg.Name == name {
			e.discard(words[arg.At : arg.At+arg.Words])
		}
	}
	return e.dropVariable(name)
}

func (e *editor) setFlag(name, value string) error {
	switch {
	case !flagName.MatchString(name) || name == "config-file":
		return fmt.Errorf("%q is not a flag that a manifest can be given; remove that flag from etcd.settings", name)
	case !utf8.ValidString(value) || strings.ContainsRune(value, 0):
		return fmt.Errorf("the value of --%s is not text; correct that value", name)
	case isPath(name) && value != "":
		var err error
		if value, err = e.reach(name, value); err != nil {
			return err
		}
	}
	// etcd exits if a flag is also set by its variable.
	if err := e.dropVariable(name); err != nil {
		return err
	}
	words, args := e.words()
	word, present := text("--"+name+"="+literal(value)), false
	for _, arg := range args {
		if arg.Name != name {
			continue
		}
		if present = true; arg.Value != value {
			node{words[arg.At]}.become(word)
			e.discard(words[arg.At+1 : arg.At+arg.Words])
		}
	}
	if !present {
		e.insert(word, words, args, name)
	}
	return e.refresh()
}

// insert puts a new flag where it keeps sorted flags sorted.
func (e *editor) insert(word node, words []*yaml.Node, args []setup.Argument, name string) {
	at := 0
	for _, arg := range args {
		if arg.Name < name {
			at = arg.At + arg.Words
		}
	}
	list := e.container.get("args")
	if len(list.items()) == 0 || at < len(words) && !slices.Contains(list.Content, words[at]) {
		list = e.container.get("command")
	}
	index := len(list.Content)
	if at < len(words) {
		index = slices.Index(list.Content, words[at])
	}
	list.Content = slices.Insert(list.Content, index, word.Node)
}

// checkReferences refuses an edit that removed a variable which something else still uses.
func (e *editor) checkReferences(before *pod) error {
	c := e.pod.etcd
	texts := slices.Concat(c.Command, c.Args)
	for _, v := range c.Env {
		texts = append(texts, v.Value)
	}
	now := c.environment()
	for _, v := range before.etcd.Env {
		if _, kept := now[v.Name]; kept {
			continue
		}
		if slices.Contains(reference.FindAllString(strings.Join(texts, "\n"), -1), "$("+v.Name+")") {
			return fmt.Errorf("the variable %s has to be removed, but the manifest refers to the variable elsewhere; replace those references with the variable's value", v.Name)
		}
	}
	return nil
}
