HALYARD := $(shell go list -m -f '{{.Dir}}' github.com/halyard/halyard)
OUT     ?= $(CURDIR)/build

.PHONY: all commands capi sim test
all: commands capi sim

commands:
	go build -o $(OUT)/bin/ ./cmd/devinfo ./cmd/halyard

capi:
	$(MAKE) -C $(HALYARD)/capi MAIN=$(CURDIR)/cmd/libhalyard OUT=$(OUT)

# It stands in for the SDK, so ZETA_HOME=build finds it.
sim:
	$(MAKE) -s -C $(HALYARD)/sim VENDOR=$(CURDIR)/sim.h OUT=$(OUT)/lib

test: sim
	ZETA_HOME=$(OUT) go test -count=1 -v .
