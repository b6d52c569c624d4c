# The lab scenarios that "make test" runs: a regular expression over test names.
DRAINS    := TestASGDrainOutlasts|TestSpotRebalance|TestNEGPreemption
WORKLOADS := TestOrdinaryCluster/(kubectl|agent)|TestHealthChecksAloneWithIptables|TestStickyAgentCheck|TestHookHolds|TestOtherToolsKubectl|TestKubeletsShutdownOf30
FAULTS    := TestFault(Control|AgentKilledInADrain)|TestHostModeShutdown|TestConfinement$$
OPERATING := TestCLIOnTheNode|TestRollStops|TestSignalsOfAPoweroff|TestInstallFromAClone
ifeq ($(origin MAIN_SCENARIOS),undefined)
MAIN_SCENARIOS := $(DRAINS)|$(WORKLOADS)|$(FAULTS)|$(OPERATING)
endif
# The lab scenarios that "make e2e" runs.
RUN ?= .
# The benchmarks that "make bench" runs.
BENCH ?= .
# How many times "make bench" repeats each, and how many cycles "make soak" runs.
COUNT  ?= 1
CYCLES ?= 100
# RACE=1 runs the unit tests with the race detector, which needs a C compiler.
RACE ?=

GO      ?= go
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
ARCH    ?= $(shell $(GO) env GOARCH)
IMAGE   ?= nodeagent:latest
BINARY  := bin/nodeagent
# What "make dist" builds for, and where it puts the packages.
ARCHES  ?= amd64 arm64
DIST    ?= dist
# Empty means the system's bundle.
CA_CERTS ?=

GOLANGCI_LINT_VERSION := 2.12.2

# A static binary needs no C compiler, and one set of flags shares one build cache.
export CGO_ENABLED := 0
LAB_TEST := $(GO) test -trimpath -tags lab -v -count=1 -timeout 3h
# Optimizing the two large SDKs for the race detector would take minutes.
RACE_FLAGS := -race '-gcflags=all=-dwarf=false' $(foreach sdk,k8s.io github.com/aws,'-gcflags=$(sdk)/...=-N -l -dwarf=false')
# Nearly all of the binary is resident on every node, and inlining adds over a megabyte to the idle agent.
# It stays on for the code that runs once for every flow or byte.
SMALL_FLAGS := -gcflags=all=-l -gcflags=std= -gcflags=golang.org/x/sys/...= -gcflags=./internal/conntrack=
IS_ROOT  := $(filter 0,$(shell id -u))

# Patterns reach the shell as variables and unexpanded, so that quotes and "$" in them stay text.
export RUN_PATTERN   := $(value RUN)
export MAIN_PATTERN  := $(value MAIN_SCENARIOS)
export BENCH_PATTERN := $(value BENCH)
unexport RUN MAIN_SCENARIOS BENCH

.PHONY: build image dist manifest test unit e2e soak demo bench lint clean help prerequisites race-cache main-scenarios
# Only one lab can run at a time.
.NOTPARALLEL:

build: ## Build bin/nodeagent, static, for Linux (ARCH=arm64 to cross-compile)
	GOOS=linux GOARCH=$(ARCH) $(GO) build -trimpath -buildvcs=false $(SMALL_FLAGS) \
		-ldflags '-s -w -funcalign=16 -X main.version=$(VERSION)' -o '$(BINARY)' ./cmd/nodeagent

image: build ## Write dist/nodeagent.tar for "ctr images import" or "docker load"
	$(GO) run -trimpath ./build/image -certs '$(CA_CERTS)' -name '$(IMAGE)' -out dist/nodeagent.tar '$(BINARY)'

dist: ## Write the archives, .deb packages, image and chart of a release to dist/VERSION
	GO='$(GO)' MAKE='$(MAKE)' CA_CERTS='$(CA_CERTS)' sh build/dist.sh '$(VERSION)' '$(DIST)' $(ARCHES)

manifest: ## Render deploy/daemonset.yaml and deploy/hold-pods.yaml from the Helm chart
	for name in daemonset hold-pods; do rendered=$$(sh build/manifest.sh $$name) && printf '%s\n' "$$rendered" >deploy/$$name.yaml || exit 1; done

test: prerequisites ## Run the main lab scenarios, as root, and the unit tests
	@$(MAKE) --no-print-directory --keep-going $(if $(and $(MAIN_PATTERN),$(IS_ROOT)),main-scenarios) unit
ifeq ($(MAIN_PATTERN),)
	@echo 'Left out: the lab scenarios, because MAIN_SCENARIOS is empty.'
else ifeq ($(IS_ROOT),)
	@echo "Left out: the lab scenarios $$MAIN_PATTERN, which need root. Run it as root."
endif

main-scenarios: image
	$(LAB_TEST) -run "$$MAIN_PATTERN" ./test/e2e

unit: prerequisites ## Run the unit tests alone, and name those that were skipped
	@GO='$(GO)' $(if $(RACE),CGO_ENABLED=1) sh build/unit-tests.sh -trimpath -p 4 $(if $(RACE),$(RACE_FLAGS) -vet=off) ./...

# Compiles what "make unit RACE=1" needs, ahead of time.
race-cache:
	@CGO_ENABLED=1 $(GO) list -trimpath $(RACE_FLAGS) -export -deps -test ./... >/dev/null

soak: prerequisites image ## Power nodes off and on, drain and undo, and roll, CYCLES times each (needs root)
	NODEAGENT_SOAK='$(CYCLES)' $(LAB_TEST) -timeout 0 -run '^TestSoak' ./test/e2e

e2e: prerequisites image ## Run all lab scenarios, or those that match RUN=regexp (needs root)
	$(LAB_TEST) -run "$$RUN_PATTERN" ./test/e2e

# With no package argument, go test passes output on as it comes.
demo: image ## Power a node off under load, without the agent and with it (needs root)
	cd test/e2e && NODEAGENT_DEMO=1 $(LAB_TEST) -run '^TestDemo$$'

bench: prerequisites image ## Run all benchmarks, or those that match BENCH=regexp
	$(LAB_TEST) -p 1 -run '^$$' -bench "$$BENCH_PATTERN" -count '$(COUNT)' -benchtime 1x -timeout 0 ./...

lint: ## Run golangci-lint, and install it under bin/ if it is missing
	@GO='$(GO)' sh build/lint.sh $(GOLANGCI_LINT_VERSION) run --allow-serial-runners ./...

clean: ## Remove bin/ and dist/
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9]+:.*## / { printf "  make %-8s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

prerequisites:
	@sh build/helm.sh version >/dev/null
ifneq ($(IS_ROOT),)
	$(GO) run -trimpath ./test/lab/install
endif
