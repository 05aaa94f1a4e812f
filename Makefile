# Programs that the targets build go in .bin, which git ignores.
BIN := $(CURDIR)/.bin
GOLANGCI_LINT_VERSION := v2.15.0
KUBERNETES_VERSION := 1.34.3

# Cluster tests mostly wait, so more of them run at once than there are cores.
PARALLEL ?= 6
TESTFLAGS ?=
GO_TEST = QUORATE_TEST_BINARY="$(BIN)/quorate" go test -count=1 -parallel $(PARALLEL) $(TESTFLAGS)
ON_HOSTS = $(GO_TEST) -timeout 20m -p 1 -parallel 3 -exec "'$(CURDIR)/testdata/testhosts/testhosts' exec"

# `quorate version` prints this.
STAMP = -X main.stamp=$(shell git describe --always --dirty --abbrev=40 --exclude '*' 2>/dev/null)
DIST ?= dist
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

.PHONY: build dist docs demo test test-long test-hosts test-kube test-histories test-guards soak fuzz lint bench older-etcds

build:
	go build -ldflags '$(STAMP)' -o .bin/quorate ./cmd/quorate

# Static binaries, Debian packages and their checksums. docs/install.md has the rest.
dist:
	STAMP='$(STAMP)' cmd/quorate/packaging/dist.sh '$(DIST)' $(PLATFORMS)

# Rewrites the generated parts of the manual.
docs:
	go test -count=1 ./cmd/quorate ./schema -run Reference -update

demo: build
	go run ./examples/demo .bin/quorate

# The planner starts no goroutine, so TESTFLAGS=-race would only make its simulation ten times slower.
test: build older-etcds
	go test -count=1 ./reconciler/internal/planner/...
	$(GO_TEST) -timeout 30m $$(go list ./... | grep -v /internal/planner)

# Every crash point on every etcd version, and databases of 2 GB, which need 20 GB of disk.
test-long: build older-etcds
	QUORATE_TEST_LONG=1 $(GO_TEST) -timeout 3h -p 1 ./reconciler/...

HISTORIES ?= 1000000
test-histories:
	QUORATE_TEST_HISTORIES=$(HISTORIES) go test -count=1 -timeout 0 -v -run '^TestManyHistories$$' ./reconciler/internal/planner

# Takes each safety guard out of the planner in turn, and fails unless the simulation notices.
test-guards:
	QUORATE_TEST_GUARDS=1 go test -count=1 -timeout 0 -v -run '^TestEachGuardIsMissed$$' ./reconciler/internal/planner

SOAK ?= 30m
soak: build older-etcds
	QUORATE_TEST_SOAK=$(SOAK) $(GO_TEST) -timeout 0 -v -run '^TestSoak$$' ./reconciler/internal/acceptance

FUZZTIME ?= 30s
fuzz:
	@git grep -o '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		echo "$$name"; go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x "./$$(dirname "$$file")" || exit 1; \
	done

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

BENCH ?= .
ROUNDS ?= 5
bench: build older-etcds .bin/cue .bin/etcdctl
	$(GO_TEST) -timeout 0 -run '^$$' -bench '$(BENCH)' -benchtime $(ROUNDS)x -p 1 ./schema ./reconciler/...

# etcd 3.7 is the builtin one. 3.4 cannot be built from its module: the tests use .bin/etcd-3.4 if it is there.
older-etcds: .bin/etcd-3.5 .bin/etcd-3.6

.bin/etcd-3.5 .bin/etcd-3.6: .bin/etcd-%: testdata/etcd-%/go.mod
	go build -C testdata/etcd-$* -o "$(BIN)/etcd-$*" go.etcd.io/etcd/server/v3
	touch $@

.bin/etcdctl: testdata/etcdctl/go.mod
	go build -C testdata/etcdctl -o "$(BIN)/etcdctl" go.etcd.io/etcd/etcdctl/v3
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
