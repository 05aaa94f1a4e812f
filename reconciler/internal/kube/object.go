package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// Kind is a kind of object that holds a node's subnets. Its value is the path of their list.
type Kind string

// The kinds.
const (
	KindNode       Kind = nodesPath
	KindHostSubnet Kind = openShiftPath + "/hostsubnets"
)

// Object is a Node or a HostSubnet.
type Object struct {
	Name, UID, ResourceVersion string
	// Terminating is true for one that was deleted, and that its Finalizers still hold.
	Terminating bool
	Finalizers  []string
	// PodCIDRs are a Node's. JSON is the whole of a HostSubnet.
	PodCIDRs []string
	JSON     []byte
}

// ErrChanged means that an object is no longer as it was read, and so was not written.
var ErrChanged = errors.New("the object has changed since it was read")

func (m metadata) object() Object {
	return Object{Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion, Terminating: m.Deleted != nil, Finalizers: m.Finalizers}
}

func (n *node) object() Object {
	o := n.Metadata.object()
	o.PodCIDRs = n.podCIDRs()
	return o
}

func (k Kind) decode(text []byte) (Object, error) {
	if k == KindNode {
		var n node
		err := json.Unmarshal(text, &n)
		return n.object(), err
	}
	var h hostSubnet
	err := h.UnmarshalJSON(text)
	return h.Object, err
}

// hostSubnet keeps its text, whose other fields are for the caller to judge.
type hostSubnet struct{ Object }

func (h *hostSubnet) UnmarshalJSON(text []byte) error {
	var head struct {
		Metadata metadata `json:"metadata"`
	}
	err := json.Unmarshal(text, &head)
	h.Object = head.Metadata.object()
	h.JSON = bytes.Clone(text)
	return err
}

// List returns all objects of a kind as they are now, and the version that a Watch goes on from.
func (c *Client) List(ctx context.Context, kind Kind) (objects []Object, version string, err error) {
	if kind == KindNode {
		nodes, version, err := c.listNodes(ctx)
		for i := range nodes {
			objects = append(objects, nodes[i].object())
		}
		return objects, version, err
	}
	subnets, version, err := list(ctx, c, string(kind), jsonType, func(body []byte, p *page[hostSubnet]) error { return json.Unmarshal(body, p) })
	for _, h := range subnets {
		objects = append(objects, h.Object)
	}
	return objects, version, err
}

// Watch hands on each change after that version, until take returns false, ctx ends or the server
// does. begun is false if the server did not accept the watch. What follows its end is not known.
func (c *Client) Watch(ctx context.Context, kind Kind, version string, take func(o Object, deleted bool) bool) (begun bool, err error) {
	// The server can only refuse within the stream, which is no fault of the connection.
	var broken error
	watch := request{method: http.MethodGet, path: string(kind), query: url.Values{"watch": {"true"}, "resourceVersion": {version}}}
	err = c.stream(ctx, watch, func(body io.Reader) error {
		begun = true
		for events := json.NewDecoder(body); ; {
			var event struct {
				Type   string          `json:"type"`
				Object json.RawMessage `json:"object"`
			}
			if err := events.Decode(&event); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			o, err := kind.decode(event.Object)
			if event.Type == "ERROR" || err != nil || o.Name == "" {
				broken = fmt.Errorf("the API server has ended the watch of %s", kind)
				return nil
			}
			if !take(o, event.Type == "DELETED") {
				return nil
			}
		}
	})
	return begun, errors.Join(err, broken)
}
