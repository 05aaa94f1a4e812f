# Programs that the targets build go in .bin, which git ignores.
BIN := $(CURDIR)/.bin
# .ci/run takes this version from conda-forge, so it must be one that conda-forge has.
GOLANGCI_LINT_VERSION := 2.12.2
KUBERNETES_VERSION := 1.34.3
SEAWEEDFS_VERSION := 4.18
# The tests name these versions too. Only make test-long runs them.
FLANNELDS = $(if $(QUORATE_TEST_LONG),.bin/flanneld-v0.28.11 .bin/flanneld-v0.28.4)
# The oldest Quorate whose clusters and stored data this one must take over.
EARLIER := 8729421

# Cluster tests mostly wait, so more of them run at once than there are cores.
PARALLEL ?= 6
TESTFLAGS ?=
GO_TEST = QUORATE_TEST_BINARY="$(BIN)/quorate" go test -vet=off -count=1 -parallel $(PARALLEL) $(TESTFLAGS)
HOSTS_TIMEOUT ?= 30m
ON_HOSTS = $(GO_TEST) -timeout $(HOSTS_TIMEOUT) -p 1 -parallel 3 -exec "'$(CURDIR)/testdata/testhosts/testhosts' exec"

ACCEPTANCE := ./reconciler/internal/testing/acceptance
# These packages compute or wait for scripts, so the race detector would only slow their tests.
SEQUENTIAL := /planner|/simulation|/salvage|/host$$|/datadir|/manifest|/envfile|/subnet|/offline|/report|/etcd/setup|/schema$$|/cmd/
# Package host is the only one among them whose goroutines share data, and these of its tests use those goroutines.
HOST_RACES := TestASlowScanIsLeftForLater|TestAHungCallIsLeftBehindOnce|TestInspectingNeverDisturbsOrMisjudges|TestOfWritersThatSawTheSameFenceOneWins
IN_PROCESS = $(shell grep -o 'Test[A-Z][A-Za-z]*' $(ACCEPTANCE)/fault_test.go | paste -sd '|' -)
PACKAGES = go list ./... | grep -v /acceptance

# `quorate version` prints this.
STAMP = -X main.stamp=$(shell git describe --always --dirty --abbrev=40 --exclude '*' 2>/dev/null)
DIST ?= dist
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64

.PHONY: build dist docs demo check test test-sequential test-concurrent test-acceptance test-long test-hosts test-kube test-histories test-guards soak fuzz lint bench older-etcds conda-lint

build:
	go build -ldflags '$(STAMP)' -o .bin/quorate ./cmd/quorate

# Static binaries, Debian packages and their checksums. docs/start/install.md has the rest.
dist:
	STAMP='$(STAMP)' cmd/quorate/packaging/dist.sh '$(DIST)' $(PLATFORMS)

# Rewrites the generated parts of the manual.
docs:
	go test -count=1 ./cmd/quorate ./schema -run Reference -update

demo: build
	go run ./examples/demo .bin/quorate

# The inner loop. It starts no server, and Go does not run the tests of a package again unless that has changed.
# The tests of host and datadir are left out, since they run thousands of shell processes.
check: lint
	QUORATE_TEST_HISTORIES=300 go test -vet=off -short -skip '^TestEveryHistoryKeepsTheRules$$' $$($(PACKAGES) | grep -vE '/(host|datadir)$$')

test: test-sequential test-concurrent test-acceptance

test-sequential: build older-etcds
	$(GO_TEST) -timeout 20m $$($(PACKAGES) | grep -E '$(SEQUENTIAL)')

# RACE=-race also runs HOST_RACES, and takes over from test-acceptance the tests that drive the engine inside the test's own process.
test-concurrent: build older-etcds
	$(GO_TEST) $(RACE) -timeout 20m $$($(PACKAGES) | grep -vE '$(SEQUENTIAL)')
ifdef RACE
	$(GO_TEST) $(RACE) -run '^($(HOST_RACES)|$(IN_PROCESS))$$' ./reconciler/internal/host $(ACCEPTANCE)
endif

test-acceptance: build older-etcds .bin/etcdctl
	$(GO_TEST) -timeout 30m $(if $(RACE),-skip '^($(IN_PROCESS))$$') $(ACCEPTANCE)

# Every variant and crash point on every etcd version, the takeover from an earlier Quorate, and databases of 2 GB, which need 20 GB of disk.
# With HOSTS=1 it is the whole of test-hosts instead, with every crash point over SSH.
test-long: build older-etcds .bin/etcdctl .bin/etcdutl .bin/quorate-$(EARLIER)
ifdef HOSTS
	QUORATE_TEST_LONG=1 $(MAKE) test-hosts HOSTS_TIMEOUT=3h
else
	QUORATE_TEST_LONG=1 $(GO_TEST) -timeout 3h -p 1 ./reconciler/...
endif

HISTORIES ?= 1000000
test-histories:
	QUORATE_TEST_HISTORIES=$(HISTORIES) go test -count=1 -timeout 0 -v -run '^TestManyHistories$$' ./reconciler/internal/testing/simulation

# Takes each safety guard out of the planner in turn, and fails unless the simulation notices.
test-guards:
	QUORATE_TEST_GUARDS=1 go test -count=1 -timeout 0 -v -run '^TestEachGuardIsMissed$$' ./reconciler/internal/testing/simulation

SOAK ?= 30m
# With HOSTS=1 the members are on test hosts, and are reached over SSH.
soak: build older-etcds
ifdef HOSTS
	testdata/testhosts/testhosts setup
	QUORATE_TEST_HOSTS=1 QUORATE_TEST_SOAK=$(SOAK) $(ON_HOSTS) -timeout 0 -v -run '^TestHostsSoak$$' $(ACCEPTANCE)
else
	QUORATE_TEST_SOAK=$(SOAK) $(GO_TEST) -timeout 0 -v -run '^TestSoak$$' $(ACCEPTANCE)
endif

FUZZTIME ?= 30s
fuzz:
	@git grep -o '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=': ' read -r file _ name; do \
		echo "$$name"; go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x "./$$(dirname "$$file")" || exit 1; \
	done

# Needs root, Debian and micromamba. docs/internals/test-hosts.md has the rest.
test-hosts: build older-etcds .bin/patroni.tar $(FLANNELDS)
	testdata/testhosts/testhosts setup
	QUORATE_TEST_HOSTS=1 $(ON_HOSTS) ./reconciler/internal/testing/testhosts
	QUORATE_TEST_HOSTS=1 $(ON_HOSTS) -run '^TestHosts' ./reconciler/internal/host/shell ./reconciler/internal/host $(ACCEPTANCE)

# Needs micromamba, for a real API server, controller manager and kubectl.
test-kube: build .bin/kubernetes-$(KUBERNETES_VERSION)/kubectl
	ln -sfn kubernetes-$(KUBERNETES_VERSION) .bin/kubernetes
	QUORATE_TEST_KUBE=1 $(GO_TEST) -timeout 20m -p 1 -parallel 3 -run '^TestKube' ./reconciler/internal/kube/... ./reconciler/internal/subnet $(ACCEPTANCE)

# The linter's cache holds absolute paths, so a cache that is shared with another checkout gives that checkout's findings.
lint: .bin/golangci-lint-v$(GOLANGCI_LINT_VERSION)
	GOLANGCI_LINT_CACHE="$(BIN)/lint-cache" $< run ./...
	go vet ./...

BENCH ?= .
ROUNDS ?= 5
# With AGAINST=COMMIT, each benchmark also runs on that commit, and the figures are compared. With HOSTS=1, the benchmarks that need test hosts run too.
bench: build older-etcds .bin/cue .bin/etcdctl .bin/etcdutl
ifdef AGAINST
	rm -rf .bin/against && mkdir .bin/against
	git archive --output .bin/against/source.tar $(AGAINST)
	cd .bin/against && tar -xf source.tar && go build -buildvcs=false -o .bin/quorate ./cmd/quorate
	testdata/bench-against "$(BIN)/against" '$(BENCH)' $(ROUNDS)
else ifdef HOSTS
	testdata/testhosts/testhosts setup
	QUORATE_TEST_HOSTS=1 $(ON_HOSTS) -timeout 0 -v -run '^$$' -bench '$(BENCH)' -benchtime $(ROUNDS)x $(ACCEPTANCE)
else
	$(GO_TEST) -timeout 0 -run '^$$' -bench '$(BENCH)' -benchtime $(ROUNDS)x -p 1 ./schema ./reconciler/...
endif

# etcd 3.7 is the builtin one. 3.4 cannot be built from its module: the tests use .bin/etcd-3.4 if it is there.
older-etcds: .bin/etcd-3.5 .bin/etcd-3.6

.bin/etcd-3.5 .bin/etcd-3.6: .bin/etcd-%: testdata/etcd-%/go.mod
	go build -C testdata/etcd-$* -o "$(BIN)/etcd-$*" go.etcd.io/etcd/server/v3
	touch $@

.bin/etcdctl .bin/etcdutl: .bin/%: testdata/etcdctl/go.mod
	go build -C testdata/etcdctl -o "$(BIN)/$*" go.etcd.io/etcd/$*/v3
	touch $@

# The S3 server of the tests. It needs micromamba.
.bin/weed:
	micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
		--root-prefix "$(CURDIR)/$@.mamba" --prefix "$(CURDIR)/$@.mamba/env" seaweedfs=$(SEAWEEDFS_VERSION)
	install $@.mamba/env/bin/weed $@
	rm -rf $@.mamba

.bin/patroni.tar: testdata/patroni/pack
	$< $@

.bin/flanneld-%: testdata/flanneld/build.sh
	$< $* "$(CURDIR)/$@"

# kubectl is installed last, and so stands for all three.
.bin/kubernetes-%/kubectl:
	rm -rf $(@D)
	micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
		--root-prefix "$(CURDIR)/$(@D)/mamba" --prefix "$(CURDIR)/$(@D)/mamba/env" kubernetes-server=$* kubernetes-client=$*
	cd $(@D) && install $(addprefix mamba/env/bin/,kube-apiserver kube-controller-manager kubectl) . && rm -rf mamba

.bin/golangci-lint-v$(GOLANGCI_LINT_VERSION):
	GOBIN="$(BIN)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
	mv .bin/golangci-lint $@

# The same linter from conda-forge, which saves three minutes of compiling.
conda-lint:
	micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge \
		--root-prefix "$(BIN)/mamba" --prefix "$(BIN)/mamba/env" golangci-lint=$(GOLANGCI_LINT_VERSION)
	install .bin/mamba/env/bin/golangci-lint .bin/golangci-lint-v$(GOLANGCI_LINT_VERSION)
	rm -rf .bin/mamba

# This needs the git history, which a shallow clone lacks.
.bin/quorate-$(EARLIER):
	rm -rf $@.src && mkdir -p $@.src
	git archive --output $@.src/source.tar $(EARLIER)
	cd $@.src && tar -xf source.tar && go build -buildvcs=false -ldflags '-X main.stamp=$(EARLIER)' -o "$(CURDIR)/$@" ./cmd/quorate
	rm -rf $@.src

.bin/cue: go.mod
	GOBIN="$(BIN)" go install cuelang.org/go/cmd/cue@$$(go list -m -f '{{.Version}}' cuelang.org/go)
	touch $@
