package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host/manifest"
	"github.com/quorate/quorate/reconciler/internal/host/records"
	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema/etcdflag"
)

// podPatience is how many seconds a kubelet gets to start the pod of a new manifest. It may have to pull an image.
const podPatience = 120

// kubeletPatience is how many seconds a kubelet gets to begin a new pod, before it is restarted. The image is pulled only after that.
const kubeletPatience = "20"

// staticPod is an etcd that a kubelet runs from a manifest.
type staticPod struct{}

// parked is where the manifest is kept while etcd is stopped, and retired is where it is kept after Clear. No kubelet reads either.
func (p memberHost) parked() string  { return p.record("parked.yaml") }
func (p memberHost) retired() string { return p.record("retired.yaml") }

func (p memberHost) manifestCalls() script {
	return script{call("file", p.Manifest), call("file", p.parked()), call("file", p.retired())}
}

func (staticPod) calls(p memberHost) (before, after script) {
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

// pod returns the member's manifest, whether it is in the kubelet's folder or parked. If there is none, the document does not exist.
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
	// criLine matches a line of a container's log: its time, its stream, whether it is whole, and its text.
	criLine = regexp.MustCompile(`^\S+ std(?:out|err) [FP] (.*)`)
)

// logPattern matches the names of the log folders of a pod's runs.
func logPattern(pod manifest.Pod) string {
	return globbing.Replace(cmp.Or(pod.Namespace, "default")+"_"+pod.Name) + "-*"
}

func (staticPod) judge(v *view) {
	s := v.survey
	d, pod, err := v.pod()
	if err != nil && v.etcd == nil {
		v.unknown("the manifest cannot be read: "+err.Error(), "Repair the manifest or move it away, or correct etcd.manifest.")
	}
	if !d.exists || err != nil {
		return
	}
	live := d.path == v.Manifest
	if v.isElsewhere(&pod.Setup) {
		if live && (v.kubeletRuns() || slices.ContainsFunc(s.tasks(), func(t *task) bool { return t.contained() && t.IsEtcd() && !t.UsesData() })) {
			v.unknown(fmt.Sprintf("%s runs an etcd with the data dir %s, not %s", v.Manifest, v.elsewhere, v.DataDir),
				fmt.Sprintf("If that etcd is this node's member, set the node's etcd.dataDir to %q. If that etcd is not needed, move the manifest out of its folder.", v.elsewhere))
		}
		return
	}
	v.host.Armed = true
	if live {
		s.need("pod", v.Manifest, logPattern(pod), pod.Container)
	}
	if v.host.Next = nextStart(pod.Setup.Flags); isForced(pod.Setup.Flags) {
		// Any edit makes the kubelet restart etcd, so Disarm must not touch a manifest, even if Quorate wrote it.
		v.host.Next.ForcedByOthers = []string{d.path}
	}
	found, launch := &v.host.Process, v.records.Launch
	found.Log = s.text("log-path", "")
	unedited := live && launch != nil && v.records.Config != nil && launch.Manifest == digest(d.content)
	if v.etcd != nil {
		v.host.Setup = withPod(v.host.Setup, pod.Setup)
		v.host.Edited = edited(v.host.Setup, &pod.Setup)
		found.Managed = unedited && v.etcd.contained() && agrees(etcdflag.Read(v.host.Setup.Flags, launch.Flags), launch.Flags)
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
		// The kubelet numbers the logs by restart, so this pod is in a crash loop. It counts as running only while etcd has its files open.
		v.ended = found.Log
	case age <= podPatience:
		found.Running, found.Managed = true, unedited
	case found.Log == "":
		found.LastWords, found.Log = "the kubelet has not started "+v.Manifest+", perhaps because the host lacks the image", journalCommand("kubelet")
	}
	found.Returning = !found.Running
}

// kubeadmOf judges a manifest whose folder the survey has read.
func (s *survey) kubeadmOf(file string) manifest.Kubeadm {
	return manifest.KubeadmOf(file, func(name string) []byte {
		// A file that cannot be read counts as missing.
		content, _ := s.readFile(name)
		return content
	})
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

// withPod adds to a process's setup what only the manifest shows: the image, the probe, and the host's names for its paths.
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

// agrees reports whether etcd runs with every flag that Quorate gave it. It may have more flags, which the manifest had before.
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

func (d *driver) imageVersion(ctx context.Context, p memberHost, image string) (string, error) {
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
	if v.etcd != nil {
		return script{call("owner_of_process", v.etcd.pid)}
	}
	template, _ := v.template()
	if found := runAsUser.FindSubmatch(template.content); found != nil {
		return script{call("set_owner", string(found[1]))}
	}
	return nil
}

// template returns the manifest that a start edits. The document does not exist if the member has never had a manifest.
func (v *view) template() (document, error) {
	return v.survey.firstOf(v.Manifest, v.parked(), v.retired())
}

func (staticPod) obstacle(v *view) *world.Obstacle {
	template, err := v.template()
	if err == nil && template.exists {
		if _, err = manifest.Edit(template.content, manifest.Change{}); err != nil {
			err = fmt.Errorf("%s cannot be edited: %w", template.path, err)
		}
	}
	switch {
	case err != nil:
		return &world.Obstacle{Cause: err.Error(), Remedy: "Change that manifest by hand, on one member at a time."}
	case v.etcd != nil && !v.kubeletRuns():
		return &world.Obstacle{Cause: "no kubelet is running to start " + v.Manifest, Remedy: "Start the kubelet."}
	}
	return nil
}

func (p staticPod) start(ctx context.Context, _ *session, v *view, launch world.Launch) (script, error) {
	template, err := v.template()
	if err != nil {
		return nil, err
	}
	flags, err := v.flags(ctx, launch)
	if err != nil {
		return nil, err
	}
	drop := []string{"force-new-cluster", "initial-cluster-token", "wal-dir"}
	former := map[string]string{}
	if previous := v.records.Config; previous != nil {
		maps.Copy(former, previous.Settings)
	}
	if previous := v.records.Launch; previous != nil {
		maps.Copy(former, previous.Flags)
	}
	config := launch.Config
	content, err := manifest.Edit(template.content, manifest.Change{Flags: flags, Drop: drop, Former: former, Image: config.Image, Probe: config.Probe, Version: launch.Version, Start: rand.Text()})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmp.Or(template.path, v.Manifest), err)
	}

	live, _ := v.survey.document(v.Manifest)
	commands := append(script{v.stillVacant()}, p.owner(v)...)
	commands.unchanged(live)
	commands.act("give_data", v.logFolder())
	pod, err := manifest.Parse(content)
	if err != nil {
		return nil, err
	}
	logs := "/var/log/pods/" + logPattern(pod)
	commands.act("note_pods", logs)
	v.keepManifest(&commands, template)
	commands.record(v.folder.LaunchFile(&records.Launch{Flags: lasting(flags), Manifest: digest(content)}))
	commands.record(v.folder.ConfigFile(&config))
	if live.exists || !template.exists {
		commands.rewrite(live, content)
	} else {
		commands.feed(content, "write_like", v.Manifest, template.path)
	}
	commands.act("remove", v.parked())
	commands.act("await_pod", logs, kubeletPatience)
	return commands, nil
}

// keepManifest copies a manifest into the records folder, unless Quorate wrote it.
func (v *view) keepManifest(commands *script, d document) {
	if v.records.Launch == nil || v.records.Launch.Manifest != digest(d.content) {
		commands.keep(v.folder, d)
	}
}

// setAside returns the commands that move the member's manifest to a path in the records folder.
func (v *view) setAside(to string) (script, error) {
	d, _, err := v.pod()
	if err != nil || !d.exists || d.path == to || v.elsewhere != "" {
		return nil, err
	}
	var commands script
	commands.unchanged(d)
	commands.call("take", d.path, to)
	return commands, nil
}

func (staticPod) stop(v *view, _ grace) (script, error) { return v.setAside(v.parked()) }

func (staticPod) clear(v *view) (script, error) {
	commands, err := v.setAside(v.retired())
	return append(commands, call("remove", v.parked())), err
}
