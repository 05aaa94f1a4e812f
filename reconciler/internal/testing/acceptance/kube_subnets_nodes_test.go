package acceptance

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/quorate/quorate/reconciler/internal/kube/kubetest"
	"github.com/quorate/quorate/reconciler/report"
)

func (l apiLab) podCIDRs(name string, want ...string) {
	l.Helper()
	l.same("the podCIDRs of "+name, l.api.Get(l, kubetest.Nodes, name).Spec.PodCIDRs, want)
}

func podCIDRsLive(t *testing.T, l apiLab) {
	const v4, v6 = `{cidr: "10.244.0.0/16", nodePrefix: 24}`, `{cidr: "fd00:244::/56", nodePrefix: 64}`
	ranges := func(list string) {
		l.extra = `network: {store: "kubernetes", ranges: [` + list + `]}`
		l.nameAPI()
	}
	kubelets := map[string]*kubetest.Kubelet{}
	for i, name := range []string{"n1", "n2", "n3"} {
		l.nodes[name], kubelets[name] = &node{address: fmt.Sprint("192.0.2.", i+1)}, l.api.Kubelet(t, name, nil)
	}
	restart := func(name string) {
		kubelets[name].Stop()
		kubelets[name].Start()
		kubelets[name].AwaitReady(t)
	}

	// n1 is adopted, n2 is assigned, and n3 has no Node yet.
	ranges(v4)
	restart("n1")
	restart("n2")
	l.api.Patch(t, kubetest.Nodes, "n1", `{"spec": {"podCIDR": "10.244.0.0/24"}}`)
	l.applies("subnet.allocate n2")
	l.podCIDRs("n2", "10.244.1.0/24")
	l.mentions(l.problem(l.plan().Warnings, "node-unregistered", "n3").Remedy, "kubelet")

	// The family of the first range comes first. A Node gains the second by registering again.
	ranges(v6 + ", " + v4)
	restart("n3")
	l.applies("subnet.allocate n3")
	l.podCIDRs("n3", "fd00:244::/64", "10.244.2.0/24")
	lacking := l.problem(l.plan().Warnings, "subnet-out-of-range", "n2")
	l.obey(lacking, "kubectl delete")
	restart("n2")
	l.quorateApply(lacking)
	l.podCIDRs("n2", "fd00:244:0:1::/64", "10.244.1.0/24")

	l.nodes["n1"].more = `subnets: ["10.244.50.0/24", "fd00:244:0:50::/64"]`
	pinned := l.blocked("subnet-immutable", "n1")
	l.obey(pinned, "kubectl delete")
	restart("n1")
	l.quorateApply(pinned)
	l.podCIDRs("n1", "fd00:244:0:50::/64", "10.244.50.0/24")
	if plan := l.plan(); len(plan.Warnings) > 0 {
		t.Fatal(plan)
	}

	// No prune deletes a Node.
	l.api.Create(t, kubetest.Nodes, `{metadata: {name: stranger}, spec: {podCIDR: 10.244.1.0/24}}`)
	l.change(3, "apply", "--prune")
	plan := l.plan()
	l.mentions(l.problem(plan.Blocked, "subnet-held", "stranger").Remedy, "kubectl delete node/stranger")
	l.obey(l.problem(plan.Blocked, "subnet-overlap", "n2"), "kubectl delete node/stranger")
	l.retire("n1")
	retired := l.blocked("subnet-immutable", "n1")
	l.obey(retired, "kubectl delete")
	l.quorateApply(retired)

	// While n2 has no Node, its subnets go to nobody else. Only the API server's watch can tell when it has one.
	l.api.Delete(t, kubetest.Nodes, "n2")
	l.nodes["n4"], kubelets["n4"] = &node{address: "192.0.2.4"}, l.api.Kubelet(t, "n4", nil)
	l.applies()
	l.policy(never)
	w := l.watch(report.RoleActive)
	w.awaitHealthy()
	restart("n4")
	w.await(report.Done, "subnet.allocate n4")
	l.podCIDRs("n4", "fd00:244:0:2::/64", "10.244.3.0/24")
	restart("n2")
	w.await(report.Done, "subnet.restore n2")
	l.podCIDRs("n2", "fd00:244:0:1::/64", "10.244.1.0/24")
	w.stop()
}

// It needs no real server, and so runs with the other tests.
func TestAnAPIServerThatFailsIsUnknownAndHoldsNoMemberUp(t *testing.T) {
	t.Parallel()
	l := running(t, 1)
	l.withSubnets("openshift4", 1)
	l.nodes["cp1"].more = "subnets: []"
	l.converge("subnet.allocate w1")
	direct, kubeconfig := l.extra, filepath.Join(l.root, "kubeconfig")
	l.extra += fmt.Sprintf("\nkubernetes: kubeconfig: %q", kubeconfig)
	l.mentions(l.blocked("subnets-unknown", "").Message, kubeconfig, "no such file")

	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		`{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}`, server.URL), 0o600))
	l.mentions(l.blocked("subnets-unknown", "").Message, "404")

	server.Close()
	l.member("cp2").more = "subnets: []"
	l.mentions(l.blocked("subnets-unknown", "", joins("cp2")...).Remedy, "Bring the API server back")
	l.extra = direct
	l.converge()
}
