// Package kube is the way to the Kubernetes API server.
package kube

import "github.com/quorate/quorate/schema"

// Link keeps the connection to the API server from one observation to the next. Its zero value is ready.
type Link struct{}

// Client is one API server, as a kubeconfig describes it.
type Client struct {
	config schema.Kubernetes
}

// Client returns the client for that configuration.
func (l *Link) Client(config schema.Kubernetes) *Client { return &Client{config: config} }

// Close ends the connections.
func (l *Link) Close() {}
