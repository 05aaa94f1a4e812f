# Programs that the targets build go in .bin, which git ignores.
BIN := $(CURDIR)/.bin
GOLANGCI_LINT_VERSION := v2.15.0
KUBERNETES_VERSION := 1.34.3

# Cluster tests mostly wait, so more of them run at once than there are cores.
PARALLEL ?= 6
TESTFLAGS ?=
GO_TEST = QUORATE_TEST_BINARY="$(BIN)/quorate" go test -count=1 -parallel $(PARALLEL) $(TESTFLAGS)
ON_HOSTS = $(GO_TEST) -timeout 20m -p 1 -parallel 3 -exec "'$(CURDIR)/testdata/testhosts/testhosts' exec"

.PHONY: build demo test test-long test-hosts test-kube lint bench older-etcds

build:
	go build -o .bin/quorate ./cmd/quorate

demo: build
	go run ./examples/demo .bin/quorate

# The planner starts no goroutine, so TESTFLAGS=-race would only make its simulation ten times slower.
test: build older-etcds
	go test -count=1 ./reconciler/internal/planner/...
	$(GO_TEST) -timeout 30m $$(go list ./... | grep -v /internal/planner)

# Every crash point on every etcd version, and databases of 2 GB, which need 20 GB of disk.
test-long: build older-etcds
	QUORATE_TEST_LONG=1 $(GO_TEST) -timeout 3h -p 1 ./reconciler/...

# Needs root, Debian and micromamba. docs/test-hosts.md has the rest.
test-hosts: build older-etcds
	testdata/testhosts/testhosts setup
	QUORATE_TEST_HOSTS=1 $(ON_HOSTS) ./reconciler/internal/testhosts ./reconciler/internal/shell ./reconciler/internal/remote
	QUORATE_TEST_HOSTS=1 $(ON_HOSTS) -run '^TestHosts' ./reconciler/internal/acceptance

# Needs micromamba, for a real API server, controller manager and kubectl.
test-kube: build .bin/kubernetes-$(KUBERNETES_VERSION)/kubectl
	ln -sfn kubernetes-$(KUBERNETES_VERSION) .bin/kubernetes
	QUORATE_TEST_KUBE=1 $(GO_TEST) -timeout 20m -p 1 -parallel 3 -run '^TestKube' ./reconciler/internal/kube/... ./reconciler/internal/subnet ./reconciler/internal/acceptance

lint: .bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
	$< run ./...
	go vet ./...

bench: build .bin/cue
	$(GO_TEST) -run '^$$' -bench . -benchtime 10x -p 1 ./...

# etcd 3.7 is the builtin one. 3.4 cannot be built from its module: the tests use .bin/etcd-3.4 if it is there.
older-etcds: .bin/etcd-3.5 .bin/etcd-3.6

.bin/etcd-3.5 .bin/etcd-3.6: .bin/etcd-%: testdata/etcd-%/go.mod
	go build -C testdata/etcd-$* -o "$(BIN)/etcd-$*" go.etcd.io/etcd/server/v3
	touch $@

# kubectl is installed last, and so stands for all three.
.bin/kubernetes-%/kubectl:
	rm -rf $(@D)
	micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
		--root-prefix "$(CURDIR)/$(@D)/mamba" --prefix "$(CURDIR)/$(@D)/mamba/env" kubernetes-server=$* kubernetes-client=$*
	cd $(@D) && install $(addprefix mamba/env/bin/,kube-apiserver kube-controller-manager kubectl) . && rm -rf mamba

.bin/golangci-lint-$(GOLANGCI_LINT_VERSION):
	GOBIN="$(BIN)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mv .bin/golangci-lint $@

.bin/cue: go.mod
	GOBIN="$(BIN)" go install cuelang.org/go/cmd/cue@$$(go list -m -f '{{.Version}}' cuelang.org/go)
	touch $@
