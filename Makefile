# "make help" lists the targets.

GO       ?= go
TEST_BASE := -trimpath -vet=off -count=1 -timeout 20m
VERSION  ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
WARNINGS := -Wall -Wextra -Werror
# Tests behind these build tags have targets of their own.
TAGS     := apps,bench,compat,conformance,interop,libibverbs,platforms,soak

# Narrow a target with, for example, PKGS=./verbs/... or TESTFLAGS='-v -run Pingpong'.
PKGS      ?= ./...
TESTFLAGS ?=
FUZZTIME  ?= 1m
SOAKTIME  ?= 10m
BENCH     ?= .
ROUNDS    ?= 3
BEFORE    ?=

PREFIX  ?= /usr/local
DESTDIR ?=
DISTDIR ?= dist
ARCHES  ?= amd64 arm64
SHIM    := internal/attach/shim.so

# Built as bin/rxed is, the tests share its compiled packages. "make vet" does the vetting.
WITH_RXED := CGO_ENABLED=0 RXED_TEST_BINARY='$(CURDIR)/bin/rxed'
TEST_ARGS  = $(TEST_BASE) -exec "'$(CURDIR)/scripts/test-exec'" $(TESTFLAGS)
# This ends by saying which tests were left out, and why.
SUMMARY   := $(GO) run -trimpath ./test/internal/summary
GO_TEST    = $(WITH_RXED) $(SUMMARY) $(GO) test $(TEST_ARGS)

.PHONY: all bin/rxed install uninstall dist demo test race conformance test-apps test-strict test-unlucky compat interop platforms
.PHONY: test-libibverbs test-pin fuzz soak bench vet lint cross packages clean help

all: bin/rxed ## Build bin/rxed

# Phony, because go build knows best what is out of date.
bin/rxed: $(SHIM)
	CGO_ENABLED=0 $(GO) build -trimpath -tags prebuilt -ldflags '-X main.release=$(VERSION)' -o $@ ./cmd/rxed

$(SHIM): $(wildcard internal/attach/shim/*)
	cd internal/attach/shim && $(CC) @flags -Werror -o ../shim.$$$$.so && mv ../shim.$$$$.so ../shim.so

# "sudo make install" takes the binary that "make" built, since root may have no Go.
install: $(if $(and $(SUDO_USER),$(wildcard bin/rxed)),,bin/rxed) ## Install under DESTDIR and PREFIX
	packaging/install bin/rxed '$(DESTDIR)' '$(PREFIX)'

uninstall: ## Remove what install put there
	packaging/install --remove '$(DESTDIR)' '$(PREFIX)'

dist: bin/rxed ## Tarballs and Debian packages in dist/, for ARCHES
	$(if $(filter-out $(shell $(GO) env GOHOSTARCH),$(ARCHES)),@scripts/packages cross)
	GO='$(GO)' packaging/dist '$(DISTDIR)' '$(VERSION)' $(ARCHES)

demo: bin/rxed ## Move data over the emulated devices
	bin/rxed demo

test: bin/rxed ## Unit tests, and stock RDMA programs end to end
	@scripts/packages test || echo 'Going on without them: the tests that need them are left out.'
	$(GO_TEST) -p 4 $(PKGS)

# These start no goroutine, and nor do their tests. The tests of verbs drive them from several.
SERIAL := wire|internal/(abi|cm|device|doorbell|entries|fifo|ib|model|nldev|objects|transport|uverbs)

race: ## Unit tests under the race detector
	$(SUMMARY) $(GO) test -race $(TEST_BASE) $(TESTFLAGS) $$($(GO) list $(PKGS) | grep -vE '/rxed/(test|$(SERIAL))(/|$$)')

conformance: bin/rxed ## rdma-core's own test suite, on every device
	@scripts/packages test conformance
	$(GO_TEST) -tags conformance ./test/conformance

test-apps: bin/rxed ## libfabric, UCX, Open MPI, MPICH and fio
	@scripts/packages test apps
	$(GO_TEST) -tags apps ./test/apps

test-libibverbs: bin/rxed ## The Go library through libibverbs and the stock providers
	@scripts/packages test
	$(GO_TEST) -tags libibverbs -run Libibverbs ./test/library

test-pin: bin/rxed ## The verifier, the pingpongs, conformance and middleware with --pin
	@scripts/packages test conformance apps
	RXED_TEST_MODE=pin $(GO_TEST) -tags apps,conformance ./test/stock ./test/conformance ./test/apps -run \
		'Verifier|Pingpong|Pyverbs|Libfabric|UCX|Fio|MPI'

# Of these packages' tests, those that run correct programs to their end.
HARSHER = $(GO_TEST) -tags apps ./test/stock ./test/connections ./test/apps -run \
	'Pingpong|Perftest$$|Verifier$$|Rping$$|Ucmatose$$|Udaddy|Mckey|Examples|Rstream|Rcopy|Qperf|Libfabric|UCX|Fio|Visible|MPI'

test-strict: bin/rxed ## Stock programs and middleware under --strict
	@scripts/packages test apps
	RXED_TEST_MODE=strict $(HARSHER)

# mckey.c destroys its address handle and its QP right after posting, and so loses sends that start late.
# perftest 4.5's "ib_send_lat -e" has one channel for two CQs, and takes the first event for its send's.
test-unlucky: bin/rxed ## The same under --fault unlucky
	@scripts/packages test apps
	RXED_TEST_MODE=unlucky $(HARSHER) -skip 'Mckey|Perftest/./send_lat_-e'

compat: bin/rxed ## Nothing that a release offered has broken
	@scripts/packages test
	$(GO_TEST) -tags compat ./test/compat $(if $(RECORD),-record '$(RECORD)')

interop: bin/rxed ## Against kernel Soft-RoCE, in a QEMU guest
	@scripts/packages test interop
	$(GO_TEST) -p 1 -timeout 60m -tags interop $$(grep -rlE --include='*_test.go' '^//go:build.*[ (]interop' . | xargs dirname | sort -u)

platforms: bin/rxed ## An arm64 guest, Debian 13, musl, qemu-user, gVisor and Wine
	@scripts/packages test cross platforms
	$(GO_TEST) -timeout 60m -tags platforms ./test/platforms

fuzz: ## Every fuzz target, for FUZZTIME each
	GO='$(GO)' scripts/fuzz $(FUZZTIME) $(PKGS)

soak: bin/rxed ## Mixed traffic, churn and faults, for SOAKTIME
	@scripts/packages test
	$(GO_TEST) -v -timeout 0 -tags soak ./test/soak -duration $(SOAKTIME)

bench: bin/rxed ## Compare with loopback TCP and the machine's ceilings
	@scripts/packages test apps bench interop
	$(WITH_RXED) $(GO) test $(TEST_ARGS) -timeout 0 -tags bench -run '^$$' -bench '$(BENCH)' -benchtime 1x ./test/bench -rounds $(ROUNDS) -before '$(abspath $(BEFORE))' -chart '$(CURDIR)/docs/performance.svg'

vet: ## go vet, and the C compiler's warnings
	@scripts/packages test
	CGO_ENABLED=0 $(GO) vet -trimpath -tags $(TAGS) $(PKGS)
	CGO_ENABLED=1 $(GO) vet -trimpath -tags libibverbs ./verbs/internal/libibverbs
	find . -name '*.c' -not -path '*/testdata/*' -not -path './.*' -print0 | \
		xargs -0 -r -n 1 $(CC) -D_GNU_SOURCE= -O2 $(WARNINGS) -c -o /dev/null

# The linter's cache holds paths, and gives false findings once another checkout that shared it has gone.
lint: ## golangci-lint, at the pinned version
	@scripts/packages test
	CGO_ENABLED=1 GOLANGCI_LINT_CACHE='$(CURDIR)/.cache/lint' scripts/golangci-lint run --build-tags $(TAGS) $(PKGS)

cross: ## Build for linux/arm64, and the portable packages for macOS and Windows
	@scripts/packages cross
	cd internal/attach/shim && aarch64-linux-gnu-gcc @flags -Werror -o /dev/null
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 $(GO) build -trimpath ./...
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 $(GO) vet -trimpath $$(scripts/portable-packages)
	CGO_ENABLED=0 GOOS=windows GOARCH=amd64 $(GO) vet -trimpath $$(scripts/portable-packages)

packages: ## Install the Debian packages that CI needs
	@scripts/packages test conformance apps cross

clean: ## Remove what was built
	rm -rf bin dist .cache $(SHIM)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)
