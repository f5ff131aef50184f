# run, build and test need only Go, gcc and make. The other targets install pinned
# tools from conda-forge into TOOLS, with micromamba.

TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/halyard

LINTER  := $(TOOLS)/golangci-lint-2.12.2
OPENMPI := $(TOOLS)/openmpi-5.0.11
MPICH   := $(TOOLS)/mpich-5.0.2

# Every file is compiled under at least one of these; see buildtags.md.
TAG_SETS := integration purego

.PHONY: run build sim test lint integration bench generate clean

run: build
	bin/devinfo
	@echo
	go run ./internal/cmd/mainjob bin/halyard

build:
	go build -tags "cuda maca" -o bin/ ./cmd/...

sim:
	$(MAKE) -C internal/sim OUT=$(CURDIR)/build/sim

test:
	go test -race ./...

lint: $(LINTER)/.installed
	go mod tidy -diff
	set -e; for tags in '' $(TAG_SETS); do \
		go vet -tags "$$tags" ./...; \
		CGO_ENABLED=0 go build -tags "$$tags" ./...; \
		GOARCH=arm64 go vet -tags "$$tags" ./...; \
		$(LINTER)/bin/golangci-lint run --build-tags "$$tags"; \
	done
	cd internal/kernel/gen && $(LINTER)/bin/golangci-lint run

integration: $(OPENMPI)/.installed $(MPICH)/.installed
	OPENMPI_PREFIX=$(OPENMPI) MPICH_PREFIX=$(MPICH) go test -count=1 -tags integration ./integration/...
	go test -tags purego ./internal/kernel ./ccl

bench: build $(OPENMPI)/.installed $(MPICH)/.installed
	go run ./internal/cmd/compare --halyard bin/halyard --openmpi $(OPENMPI) --mpich $(MPICH)

generate:
	go generate ./...

clean:
	rm -rf bin

# The two MPI libraries cannot share an environment.
$(LINTER)/.installed:  PACKAGES := golangci-lint=2.12.2
$(OPENMPI)/.installed: PACKAGES := openmpi=5.0.11 ucx=1.22.0 libfabric=2.6.0
$(MPICH)/.installed:   PACKAGES := mpich=5.0.2 ucx=1.22.0 libfabric=2.6.0

$(TOOLS)/%/.installed:
	@command -v micromamba >/dev/null || { echo "micromamba must be on PATH to install $(PACKAGES)" >&2; exit 1; }
	rm -rf $(@D)
	micromamba create -q -y -p $(@D) -c conda-forge $(PACKAGES)
	touch $@
