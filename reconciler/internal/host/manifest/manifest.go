// Package manifest reads and edits the manifest of a static pod that runs etcd.
// An edit keeps the comments, the order and everything that it was not asked to change.
package manifest

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quorate/quorate/reconciler/internal/etcd/setup"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Pod is what a manifest says of its etcd.
type Pod struct {
	Setup                      world.Setup
	Namespace, Name, Container string
}

// Parse reads a manifest in YAML or JSON. Of a command that is wrapped in a
// shell, it finds the flags that the script spells out. A path that no hostPath
// mount covers is returned as it is written.
func Parse(content []byte) (Pod, error) {
	p, err := read(content)
	if err != nil {
		return Pod{}, err
	}
	found := Pod{Namespace: p.Metadata.Namespace, Name: p.Metadata.Name, Container: p.etcd.Name}
	if found.Namespace == "" {
		found.Namespace = "default"
	}
	found.Setup = world.Setup{Image: p.etcd.Image, Flags: p.hostFlags(), Probe: p.found(p.etcd.Liveness)}
	return found, nil
}

// pod is the part of a Kubernetes Pod that bears on etcd.
type pod struct {
	Kind     string
	Metadata struct {
		Name, Namespace string
		Labels          map[string]string
	}
	Spec struct {
		Containers []container
		Volumes    []volume
	}
	// etcd is the container that runs etcd, and index is its position among the pod's containers.
	etcd  container
	index int
}

type container struct {
	Name, Image   string
	PullPolicy    string `yaml:"imagePullPolicy"`
	Command, Args []string
	Env           []variable
	Ports         []containerPort
	Mounts        []volumeMount `yaml:"volumeMounts"`
	Liveness      *probe        `yaml:"livenessProbe"`
	Readiness     *probe        `yaml:"readinessProbe"`
	Startup       *probe        `yaml:"startupProbe"`
}

type variable struct {
	Name, Value string
	ValueFrom   yaml.Node `yaml:"valueFrom"`
}

type containerPort struct {
	Name   string
	Number string `yaml:"containerPort"`
}

func read(content []byte) (*pod, error) {
	var p pod
	if err := yaml.Unmarshal(content, &p); err != nil {
		return nil, fmt.Errorf("the file is not the manifest of a pod: %w; correct the file", err)
	}
	if p.Kind != "Pod" {
		return nil, fmt.Errorf("the manifest's kind is %q, not \"Pod\"; name the manifest of etcd's static pod", p.Kind)
	}
	// A sidecar may share etcd's image, or run `etcd grpc-proxy`, so the most reliable test is tried first.
	for _, sign := range []func(container) bool{
		func(c container) bool { return c.Name == "etcd" },
		func(c container) bool { return c.commandLine().found },
		func(c container) bool { return strings.HasPrefix(path.Base(c.Image), "etcd") },
	} {
		if p.index = slices.IndexFunc(p.Spec.Containers, sign); p.index < 0 {
			continue
		}
		if slices.ContainsFunc(p.Spec.Containers[p.index+1:], sign) {
			return nil, errors.New(`several of the pod's containers could be etcd; give the member's container the name "etcd"`)
		}
		p.etcd = p.Spec.Containers[p.index]
		return &p, nil
	}
	return nil, errors.New("none of the pod's containers runs etcd; name the manifest of etcd's static pod")
}

// flags returns the flags as etcd sees them, with the container's paths.
func (p *pod) flags() map[string]string {
	return setup.Flags(p.etcd.commandLine().args, p.etcd.environment())
}

func (p *pod) hostFlags() map[string]string {
	flags, mounts := p.flags(), p.mounts()
	for name, value := range flags {
		if isPath(name) && path.IsAbs(value) {
			if onHost, _ := mounts.toHost(value); onHost != "" {
				flags[name] = onHost
			}
		}
	}
	return flags
}
