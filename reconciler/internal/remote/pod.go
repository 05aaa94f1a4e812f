package remote

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quorate/quorate/reconciler/internal/host"
	"github.com/quorate/quorate/reconciler/internal/manifest"
	"github.com/quorate/quorate/reconciler/internal/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	// podPatience is how many seconds a kubelet gets to give a new manifest a process. It may have an image to pull.
	podPatience = 120
	// startNote differs at each start. A kubelet knows a static pod by its content, and would take
	// a manifest that came back unchanged for the old pod, with that one's delay between restarts.
	startNote = "quorate/start"
)

// staticPod is an etcd that a kubelet runs from a manifest.
type staticPod struct{}

// parked has the manifest while etcd is stopped, and retired once it is cleared. No kubelet looks there.
func (p place) parked() string  { return p.record("parked.yaml") }
func (p place) retired() string { return p.record("retired.yaml") }

func (p place) manifestCalls() script {
	return script{call("file", p.Manifest), call("file", p.parked()), call("file", p.retired())}
}

func (staticPod) calls(p place) (before, after script) {
	return append(p.manifestCalls(), "all=1", "kubelets"), nil
}

func (v *view) kubeletRuns() bool { return v.survey.text("kubelets", "") != "" }

// firstOf returns the first of the files that exists, or the zero document.
func (s *survey) firstOf(files ...string) (document, error) {
	for _, file := range files {
		if d, err := s.document(file); d.exists || err != nil {
			return d, err
		}
	}
	return document{}, nil
}

// pod returns the site's manifest, in place or parked. Without one, the document does not exist.
func (v *view) pod() (d document, pod manifest.Pod, err error) {
	if d, err = v.survey.firstOf(v.Manifest, v.parked()); d.exists {
		if pod, err = manifest.Parse(d.content); err != nil {
			err = fmt.Errorf("%s: %w", d.path, err)
		}
	}
	if err != nil || pod.Setup.Flags["config-file"] == "" {
		return d, pod, err
	}
	pod.Setup.Flags, err = v.survey.merged([]string{"--config-file", pod.Setup.Flags["config-file"]}, nil, "", "")
	return d, pod, err
}

var (
	globbing = strings.NewReplacer("*", "?", "[", "?", " ", "?", `\`, "?")
	// criLine is a line of a container's log: its time, its stream, and whether it is whole.
	criLine = regexp.MustCompile(`^\S+ std(?:out|err) [FP] (.*)`)
)

func (staticPod) judge(v *view) {
	s := v.survey
	d, pod, err := v.pod()
	if err != nil && v.user == nil {
		v.unknown("the manifest cannot be read: "+err.Error(), "Mend it or move it away, or correct etcd.manifest.")
	}
	if !d.exists || err != nil {
		return
	}
	live := d.path == v.Manifest
	if v.isElsewhere(&pod.Setup) {
		if live && (v.kubeletRuns() || slices.ContainsFunc(s.tasks(), func(t *task) bool { return t.contained() && t.isEtcd() && !t.usesSite() })) {
			v.unknown(fmt.Sprintf("%s runs an etcd with the data dir %s, not %s", v.Manifest, v.elsewhere, v.DataDir),
				fmt.Sprintf("If that is this node's member, set its etcd.dataDir to %q. If it is not needed, move the manifest out of its folder.", v.elsewhere))
		}
		return
	}
	v.host.Armed = true
	if live {
		s.need("pod", v.Manifest, globbing.Replace(cmp.Or(pod.Namespace, "default")+"_"+pod.Name)+"-*", pod.Container)
	}
	found, launch := &v.host.Process, v.records.Launch
	found.Log = s.text("log-path", "")
	unedited := live && launch != nil && v.records.Config != nil && launch.Manifest == digest(d.content)
	if v.user != nil {
		v.host.Setup = withPod(v.host.Setup, pod.Setup)
		v.host.Edited = edited(v.host.Setup, &pod.Setup)
		found.Managed = unedited && v.user.contained() && agrees(v.host.Setup.Flags, launch.Flags)
		return
	}
	v.host.Setup = &pod.Setup
	if !live {
		return
	}
	found.LastWords = v.lastWords(podLine)
	switch age := s.number("now", "") - s.number("changed", v.Manifest); {
	case found.LastWords != "":
	case !v.kubeletRuns():
		found.LastWords = "no kubelet is running to start " + v.Manifest
	case found.Log != "" && path.Base(found.Log) != "0.log":
		// The logs are numbered by restart. In a crash loop, only a process that has got as far as its files counts.
		v.ended = found.Log
	case age <= podPatience:
		found.Running, found.Managed = true, unedited
	case found.Log == "":
		found.LastWords, found.Log = "the kubelet has not started "+v.Manifest+", perhaps for lack of its image", journalCommand("kubelet")
	}
	found.Returning = !found.Running
}

// podLine takes etcd's text from a line that a container runtime or Docker has logged.
func podLine(line string) (string, bool) {
	if parts := criLine.FindStringSubmatch(line); parts != nil {
		return parts[1], true
	}
	var entry struct{ Log string }
	err := json.Unmarshal([]byte(line), &entry)
	return strings.TrimSuffix(entry.Log, "\n"), err == nil
}

// withPod adds to a process's setup what only its manifest knows, including the host's names for its paths.
func withPod(process *world.Setup, pod world.Setup) *world.Setup {
	if process == nil {
		return &pod
	}
	for name := range process.Flags {
		if isPath(name) && pod.Flags[name] != "" {
			process.Flags[name] = pod.Flags[name]
		}
	}
	pod.Flags = process.Flags
	return &pod
}

// agrees allows for flags that the manifest had before Quorate edited it.
func agrees(running, given map[string]string) bool {
	for name, value := range given {
		if running[name] != value {
			return false
		}
	}
	return true
}

var (
	imageTag  = regexp.MustCompile(`:v?(\d+\.\d+\.\d+)[^:/@]*(@.*)?$`)
	runAsUser = regexp.MustCompile(`(?m)^[^#\n]*\brunAsUser"?: *(\d+)`)
)

func (d Driver) imageVersion(ctx context.Context, p place, image string) (string, error) {
	if image == "" {
		s, err := d.survey(ctx, p, p.manifestCalls(), nil)
		if err != nil {
			return "", err
		}
		template, err := s.firstOf(p.Manifest, p.parked(), p.retired())
		if err != nil {
			return "", err
		}
		if !template.exists {
			return "", &runner.UnusableError{Cause: fmt.Errorf("there is no %s to take the image from", p.Path(p.Manifest)), Remedy: "Set etcd.image."}
		}
		pod, err := manifest.Parse(template.content)
		if err != nil {
			return "", fmt.Errorf("%s: %w", p.Path(template.path), err)
		}
		image = pod.Setup.Image
	}
	if found := imageTag.FindStringSubmatch(image); found != nil {
		return found[1], nil
	}
	return "", nil
}

func (staticPod) owner(v *view) script {
	if v.user != nil {
		return script{call("owner_of_process", v.user.pid)}
	}
	template, _ := v.survey.firstOf(v.Manifest, v.parked(), v.retired())
	if found := runAsUser.FindSubmatch(template.content); found != nil {
		return script{call("set_owner", string(found[1]))}
	}
	return nil
}

func (p staticPod) start(ctx context.Context, _ *Session, v *view, launch world.Launch) (script, error) {
	template, err := v.survey.firstOf(v.Manifest, v.parked(), v.retired())
	if err != nil {
		return nil, err
	}
	flags, err := v.flags(ctx, launch)
	if err != nil {
		return nil, err
	}
	drop := []string{"force-new-cluster", "initial-cluster-token", "wal-dir"}
	if previous := v.records.Config; previous != nil {
		drop = slices.AppendSeq(drop, maps.Keys(previous.Settings))
	}
	if previous := v.records.Launch; previous != nil {
		drop = slices.AppendSeq(drop, maps.Keys(previous.Flags))
	}
	config := launch.Config
	content, err := manifest.Edit(template.content, manifest.Change{Flags: flags, Drop: drop, Image: config.Image, Probe: config.Probe, Version: launch.Version})
	if err == nil {
		content, err = annotate(content, startNote, rand.Text())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmp.Or(template.path, v.Manifest), err)
	}

	live, _ := v.survey.document(v.Manifest)
	orders := append(script{v.stillVacant()}, p.owner(v)...)
	orders.unchanged(live)
	orders.call("give_data", v.logFolder())
	v.keepManifest(&orders, template)
	orders.record(v.folder.LaunchFile(&host.Launch{Flags: lasting(flags), Manifest: digest(content)}))
	orders.record(v.folder.ConfigFile(&config))
	if live.exists || !template.exists {
		orders.rewrite(live, content)
	} else {
		orders.feed(content, "write_like", v.Manifest, template.path)
	}
	orders.call("remove", v.parked())
	return orders, nil
}

// keepManifest saves one that someone else wrote.
func (v *view) keepManifest(orders *script, d document) {
	if v.records.Launch == nil || v.records.Launch.Manifest != digest(d.content) {
		orders.keep(v.folder, d)
	}
}

// setAside gives the orders that move the site's own manifest to a place among the records.
func (v *view) setAside(to string) (script, error) {
	d, _, err := v.pod()
	if err != nil || !d.exists || d.path == to || v.elsewhere != "" {
		return nil, err
	}
	var orders script
	orders.unchanged(d)
	orders.call("take", d.path, to)
	return orders, nil
}

func (staticPod) stop(v *view) (script, error) { return v.setAside(v.parked()) }

func (staticPod) clear(v *view) (script, error) {
	orders, err := v.setAside(v.retired())
	return append(orders, call("remove", v.parked())), err
}

// annotate sets one of a pod's annotations, and keeps the rest of its manifest.
func annotate(content []byte, name, value string) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 {
		return nil, errors.New("it is empty")
	}
	node := document.Content[0]
	for _, key := range []string{"metadata", "annotations", name} {
		if node.Kind != yaml.MappingNode {
			*node = yaml.Node{Kind: yaml.MappingNode}
		}
		at := 0
		for at < len(node.Content) && node.Content[at].Value != key {
			at += 2
		}
		if at == len(node.Content) {
			node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, &yaml.Node{})
		}
		node = node.Content[at+1]
	}
	node.SetString(value)
	if json.Valid(content) {
		var fields map[string]any
		if err := document.Decode(&fields); err != nil {
			return nil, err
		}
		return json.MarshalIndent(fields, "", "  ")
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(&document), encoder.Close())
	return text.Bytes(), err
}
