# run, build and test need only Go, gcc and make. The other targets install pinned
# tools from conda-forge into TOOLS, with micromamba.

TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/halyard

LINTER  := $(TOOLS)/golangci-lint-2.12.2
OPENMPI := $(TOOLS)/openmpi-5.0.11
MPICH   := $(TOOLS)/mpich-5.0.2

MACA_PATH ?= $(or $(MACA_HOME),/opt/maca)

# The backends need cgo and nothing else, so every build has them; see buildtags.md.
TAGS := cuda,maca
# Every file is compiled under at least one of these.
TAG_SETS := cuda maca purego $(TAGS),integration

.PHONY: run build maca-shim sim test lint integration bench generate clean

run: build
	bin/devinfo
	@echo
	go run -tags $(TAGS) ./internal/cmd/mainjob bin/halyard

build: $(if $(wildcard $(MACA_PATH)/include/mcr),maca-shim)
	go build -tags $(TAGS) -o bin/ ./cmd/...

maca-shim:
	@test -d $(MACA_PATH)/include/mcr || { echo "there is no MACA SDK in $(MACA_PATH); set MACA_PATH" >&2; exit 1; }
	$(MAKE) -C device/maca/shim INCLUDE=$(abspath $(MACA_PATH))/include OUT=$(CURDIR)/bin

sim:
	$(MAKE) -C internal/sim OUT=$(CURDIR)/build/sim
	$(MAKE) -C device/maca/shim INCLUDE=$(CURDIR)/internal/sim/include OUT=$(CURDIR)/build/sim COMPILE='$(CC) -x c'

# Real GPUs are hidden: these tests are for the simulators, and devinfo check is for hardware.
test: sim
	CUDA_VISIBLE_DEVICES= MACA_VISIBLE_DEVICES= go test -race -tags $(TAGS) ./...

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
	rm -rf bin build

# The two MPI libraries cannot share an environment.
$(LINTER)/.installed:  PACKAGES := golangci-lint=2.12.2
$(OPENMPI)/.installed: PACKAGES := openmpi=5.0.11 ucx=1.22.0 libfabric=2.6.0
$(MPICH)/.installed:   PACKAGES := mpich=5.0.2 ucx=1.22.0 libfabric=2.6.0

$(TOOLS)/%/.installed:
	@command -v micromamba >/dev/null || { echo "micromamba must be on PATH to install $(PACKAGES)" >&2; exit 1; }
	rm -rf $(@D)
	micromamba create -q -y -p $(@D) -c conda-forge $(PACKAGES)
	touch $@
