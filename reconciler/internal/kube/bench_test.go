package kube_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/kube/kubetest"
)

// BenchmarkKubeNodes lists Nodes that each report 50 images, as many as a kubelet does.
func BenchmarkKubeNodes(b *testing.B) {
	const count = 5000
	server := kubetest.Start(b, kubetest.Options{NoControllers: true})
	images := make([]string, 50)
	for i := range images {
		images[i] = fmt.Sprintf(`{"names": ["registry.example/team/app%d@sha256:%064x", "registry.example/team/app%[1]d:v1"], "sizeBytes": 1}`, i, i)
	}
	for i := range count {
		server.Create(b, kubetest.Nodes, fmt.Sprintf(`{"metadata": {"name": "w%d"}, "status": {"conditions": [{"type": "Ready", "status": "True"}], "images": [%s]}}`,
			i, strings.Join(images, ",")))
	}
	client := clientOf(b, server.Kubeconfig)
	for b.Loop() {
		if nodes, err := client.Nodes(b.Context()); err != nil || len(nodes) != count || nodes[count-1].Ready != "True" {
			b.Fatalf("got %d Nodes: %v", len(nodes), err)
		}
	}
}
