package world

import (
	"net/netip"
	"strings"
	"time"
)

// Power is the state of a machine's power. Only PowerOff proves that it runs nothing.
type Power string

// The states of power. PowerChanging stands for every state that is neither on nor off.
const (
	PowerOn       Power = "on"
	PowerOff      Power = "off"
	PowerChanging Power = "changing"
)

// Condition is the status of a Node's condition, as Kubernetes spells it.
type Condition string

// The statuses. A Node that has never reported has none.
const (
	ConditionTrue    Condition = "True"
	ConditionFalse   Condition = "False"
	ConditionUnknown Condition = "Unknown"
)

// KubeNode is a Node of Kubernetes.
type KubeNode struct {
	Name string `json:"name"`
	UID  string `json:"uid"`
	// Ready, Reason, Since and Heartbeat are the Ready condition's status, reason, last transition and last heartbeat.
	Ready     Condition `json:"ready,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	Since     time.Time `json:"since,omitzero"`
	Heartbeat time.Time `json:"heartbeat,omitzero"`
	// Terminating is true for a Node that was deleted, and that its Finalizers still hold.
	Terminating bool     `json:"terminating,omitempty"`
	Finalizers  []string `json:"finalizers,omitempty"`
	// OutOfService is true if it has the taint node.kubernetes.io/out-of-service.
	OutOfService bool           `json:"outOfService,omitempty"`
	PodCIDRs     []netip.Prefix `json:"podCIDRs,omitempty"`
	// Traits is nil unless this Node was asked for by name.
	Traits *NodeTraits `json:"traits,omitempty"`
}

// Termination says what holds a Node that is terminating.
func (n KubeNode) Termination() string {
	if len(n.Finalizers) == 0 {
		return "the Node is being deleted"
	}
	return "the Node is being deleted, and is held by the finalizer " + strings.Join(n.Finalizers, ", and by ")
}

// NodeTraits are what people and controllers have set on a Node, and what is lost with it.
type NodeTraits struct {
	Labels        map[string]string `json:"labels,omitempty"`
	Annotations   map[string]string `json:"annotations,omitempty"`
	Taints        []Taint           `json:"taints,omitempty"`
	Unschedulable bool              `json:"unschedulable,omitempty"`
}

// Taint is a taint of a Node. Its key and effect identify it.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}
