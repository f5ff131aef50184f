# run, build and test need only Go, gcc and make. The other targets install pinned
# tools from conda-forge into TOOLS, with micromamba, and libfabric, QEMU and Slurm with apt.

TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/halyard

LINTER  := $(TOOLS)/golangci-lint-2.12.2
OPENMPI := $(TOOLS)/openmpi-5.0.11
MPICH   := $(TOOLS)/mpich-5.0.2
CUDA_12 := $(TOOLS)/cuda-12.4.127
CUDA_13 := $(TOOLS)/cuda-13.2.75
QEMU_ARM := $(TOOLS)/qemu-aarch64-10.2.2
PTXAS   := $(TOOLS)/ptxas-13.2.51

NCCL_2_26    := $(TOOLS)/nccl-2.26.2
NCCL_2_27    := $(TOOLS)/nccl-2.27.3
NCCL_2_32    := $(TOOLS)/nccl-2.32.3
CUDA_RUNTIME := $(TOOLS)/cuda-runtime-13.2.75

HIP_6_2  := $(TOOLS)/hip-6.2
HIP_7_1  := $(TOOLS)/hip-7.1
ROCM_6_3 := $(TOOLS)/rocm-6.3.3
ROCM_5_2 := $(TOOLS)/rocm-5.2

WHEEL_TOOLS  := $(TOOLS)/python-build-1.6.1
PYTORCH_2_10 := $(TOOLS)/pytorch-2.10.0
PYTORCH_2_14 := $(TOOLS)/pytorch-2.14.1

GUEST := $(TOOLS)/guest-6.12
SLURM := $(TOOLS)/slurm

PREFIX    ?= /usr/local
MACA_PATH ?= $(or $(MACA_HOME),/opt/maca)

# Go's default, less the warnings that go-nvml causes on every build.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

# These need cgo and nothing else, so every build has them; see buildtags.md.
BASE_TAGS := gpu,nvml
TAGS := $(BASE_TAGS)$(shell $(CC) $(CGO_CPPFLAGS) $(CGO_CFLAGS) -E -include rdma/fabric.h -x c /dev/null >/dev/null 2>&1 && echo ,ofi)
# Every file is compiled under at least one of these.
TAG_SETS := cuda maca purego $(BASE_TAGS),ofi,integration

.PHONY: run build capi install dist wheel python-site python-test nixl-plugin install-nixl-plugin maca-shim abi sim test lint-tools lint integration soak bench hardware-kit generate clean libfabric guest-tools slurm-plugins

run: build
	bin/devinfo
	@echo
	go run -tags $(TAGS) ./tools/mainjob bin/halyard

build: $(if $(wildcard $(MACA_PATH)/include/mcr),maca-shim)
	go build -tags $(TAGS) -o bin/ ./cmd/...

# pip builds in a new folder each time, which Go's cache serves only with -trimpath.
capi: $(if $(wildcard $(MACA_PATH)/include/mcr),maca-shim)
	GOFLAGS="$$(go env GOFLAGS) -trimpath" $(MAKE) -C capi TAGS=$(TAGS)

install: build capi
	install -D -m 755 -t $(DESTDIR)$(PREFIX)/bin bin/devinfo bin/halyard
	install -D -m 755 -t $(DESTDIR)$(PREFIX)/lib build/capi/lib/libhalyard.so.1 $$(find build/capi/lib -name 'libhalyard_*.so')
	ln -sf libhalyard.so.1 $(DESTDIR)$(PREFIX)/lib/libhalyard.so
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/include build/capi/include/halyard.h
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/pkgconfig build/capi/lib/pkgconfig/halyard.pc

# Go stamps the programs with the version that git gives, and the tarball takes it from them.
dist: build
	tools/release/dist.sh dist

# setup.py calls make capi.
BUILD_WHEEL := $(WHEEL_TOOLS)/bin/python -m build --wheel --no-isolation --outdir
wheel: $(WHEEL_TOOLS)/.installed
	$(BUILD_WHEEL) dist

# The wheel, installed for tests and benchmarks, and its backend built for each PyTorch.
PYTHON_SITE := $(CURDIR)/build/python-site
python-site python-test bench: export PYTHONPATH := $(PYTHON_SITE)
python-site: $(addsuffix /.installed,$(WHEEL_TOOLS) $(PYTORCH_2_14) $(PYTORCH_2_10))
	rm -rf build/wheel $(PYTHON_SITE)
	$(BUILD_WHEEL) build/wheel --quiet
	$(PYTORCH_2_14)/bin/python -m pip install --quiet --no-index --no-deps --root-user-action ignore --target $(PYTHON_SITE) build/wheel/*.whl
	$(PYTORCH_2_14)/bin/python -m halyard.pytorch
	$(PYTORCH_2_10)/bin/python -m halyard.pytorch

python-test: build sim python-site
	$(PYTORCH_2_14)/bin/python -m pytest
	$(PYTORCH_2_10)/bin/python -m pytest $(wildcard python/tests/test_torch_*.py) python/tests/test_training.py::test_two_ranks

# These need g++, and an installed NIXL in NIXL_PREFIX; see docs/nixl.md.
NIXL_MAKE = $(MAKE) -C plugins/nixl NIXL_PREFIX=$(abspath $(NIXL_PREFIX)) ABSEIL_PREFIX=$(abspath $(ABSEIL_PREFIX))

nixl-plugin: capi
	$(NIXL_MAKE) plugin

install-nixl-plugin: capi
	$(NIXL_MAKE) install

maca-shim:
	@test -d $(MACA_PATH)/include/mcr || { echo "there is no MACA SDK in $(MACA_PATH); set MACA_PATH" >&2; exit 1; }
	$(MAKE) -C device/maca/shim INCLUDE=$(abspath $(MACA_PATH))/include OUT=$(CURDIR)/bin

# VENDOR is a backend's name, and INCLUDE the folders of its SDK's headers, which colons separate.
# SHIM=bin also builds the shim of a vendor that needs one.
abi:
	go run -tags $(TAGS) ./cmd/devinfo abi --backend '$(VENDOR)' --include '$(INCLUDE)' $(if $(SHIM),--shim '$(SHIM)')

sim:
	@$(MAKE) -s $(if $(filter -j%,$(MAKEFLAGS)),,-j4) -C sim VENDOR= OUT=$(CURDIR)/build/sim
	@$(MAKE) -s -C device/maca/shim INCLUDE=$(CURDIR)/sim/include OUT=$(CURDIR)/build/sim COMPILE='$(CC) -x c'

# These tests are for the simulators, and devinfo check is for hardware. HIP obeys CUDA's variable too.
HIDE_GPUS := CUDA_VISIBLE_DEVICES= MACA_VISIBLE_DEVICES= MUSA_VISIBLE_DEVICES= ASCEND_RT_VISIBLE_DEVICES=
# Many tests sleep, so one more package runs than there are cores.
test: sim
	$(HIDE_GPUS) go test -p $$(($$(nproc) + 1)) -short -race -tags $(TAGS) ./...

lint-tools: $(LINTER)/.installed $(PYTORCH_2_14)/.installed libfabric

# The linter's cache holds paths, so one that checkouts share reports on another's files.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/build/lint-cache
lint: lint-tools
	go mod tidy -diff
	set -e; for tags in '' $(TAG_SETS); do \
		go vet -tags "$$tags" ./...; \
		CGO_ENABLED=0 go build -tags "$$tags" ./...; \
	done
	GOARCH=arm64 go vet ./...
	$(LINTER)/bin/golangci-lint run
	$(LINTER)/bin/golangci-lint run --build-tags $(lastword $(TAG_SETS))
	$(LINTER)/bin/golangci-lint run --build-tags purego ./internal/base/simd
	GOARCH=arm64 $(LINTER)/bin/golangci-lint run ./internal/base/simd
	cd internal/base/simd/gen && $(LINTER)/bin/golangci-lint run
	set -e; for port in acme zeta; do (cd examples/$$port && go vet ./... && $(LINTER)/bin/golangci-lint run); done
	$(PYTORCH_2_14)/bin/ruff check
	$(PYTORCH_2_14)/bin/ruff format --diff
	$(PYTORCH_2_14)/bin/mypy

# Of these packages, integration runs only the tests that begin with testutil.Long.
OTHER_LONG := cli/halyard conformance/conformancetest internal/binding/gpu internal/binding/gpuccl internal/cli/bench p2p symmem
long_tests = ^($(shell grep -hB1 '^.testutil.Long(t)' $(addsuffix /*_test.go,$1) | grep -o 'Test[A-Z][[:alnum:]]*' | paste -sd '|'))$$

integration: TAGS := $(BASE_TAGS),ofi
integration: export OPENMPI_PREFIX := $(OPENMPI)
integration: export MPICH_PREFIX   := $(MPICH)
integration: export CUDA_12_PREFIX := $(CUDA_12)
integration: export CUDA_13_PREFIX := $(CUDA_13)
integration: export PTXAS_PREFIX   := $(PTXAS)
integration: export NCCL_2_26_PREFIX    := $(NCCL_2_26)
integration: export NCCL_2_27_PREFIX    := $(NCCL_2_27)
integration: export NCCL_2_32_PREFIX    := $(NCCL_2_32)
integration: export CUDA_RUNTIME_PREFIX := $(CUDA_RUNTIME)
integration: export HIP_6_2_PREFIX      := $(HIP_6_2)
integration: export HIP_7_1_PREFIX      := $(HIP_7_1)
integration: export ROCM_6_3_PREFIX     := $(ROCM_6_3)
integration: export ROCM_5_2_PREFIX     := $(ROCM_5_2)/usr
integration: export LIBFABRIC_PREFIX    := $(OPENMPI)
integration: export GUEST_IMAGE         := $(GUEST)
integration: export SLURM_PREFIX        := $(SLURM)/usr
integration: export PYTORCH_PREFIX      := $(PYTORCH_2_14)
integration: libfabric $(GUEST)/kernel $(SLURM)/.unpacked python-test
integration: $(addsuffix /.installed,$(NCCL_2_26) $(NCCL_2_27) $(NCCL_2_32) $(CUDA_RUNTIME))
integration: $(addsuffix /.installed,$(HIP_6_2) $(HIP_7_1) $(ROCM_6_3)) $(ROCM_5_2)/.unpacked
integration: $(addsuffix /.installed,$(OPENMPI) $(MPICH) $(CUDA_12) $(CUDA_13) $(PTXAS) $(QEMU_ARM))
	@command -v g++ >/dev/null || { echo "g++ must be on PATH to compile against the vendors' headers" >&2; exit 1; }
	go test -count=1 -tags $(TAGS),integration -timeout 20m ./test/vendors
	go test -count=1 -tags $(TAGS),integration -timeout 30m ./test/integration/...
	go test -count=1 -tags $(TAGS),integration -run '^Test(Cluster|AscendBeside|HCCLSpans)' . ./job ./conformance ./rma
	go test -count=1 -tags $(TAGS),integration -skip '^Test(Averages|ALostRank|ARankThatRuns)' ./ccl/hybrid
	go test -count=1 -tags $(TAGS),integration -run '^TestTheInstalledLibrary' ./capi
	go test -count=1 -tags $(TAGS),integration ./examples ./device/cann ./ccl/hccl
	go test -count=1 -tags $(TAGS),integration -run /cann -skip TestSetUpIsAllOrNothing ./p2p ./rma
	go test -count=1 -tags $(TAGS) -run '$(call long_tests,$(OTHER_LONG))' $(addprefix ./,$(OTHER_LONG))
	go test -count=1 -tags $(TAGS) ./cmd/devinfo
	go test -count=1 -tags $(TAGS),integration -v ./plugins/nixl
	go test ./ccl
	go test -count=1 -run Budget ./p2p
	go test -count=1 -tags $(TAGS) ./internal/cluster/recorder
	go test -tags purego ./internal/base/simd
	GOARCH=arm64 go test -exec $(QEMU_ARM)/bin/qemu-execve-aarch64 ./internal/base/simd

soak: SOAK ?= -duration 10m
soak: sim
	$(HIDE_GPUS) go test -count=1 -v -timeout 0 -tags $(TAGS) ./test/soak $(SOAK)

# ROWS='put|get' measures only the rows whose names match, and ROUNDS=5 times each less often.
bench: build python-site $(if $(NIXL_PREFIX),capi) $(OPENMPI)/.installed $(MPICH)/.installed
	$(if $(NIXL_PREFIX),$(NIXL_MAKE) agent)
	go run -tags $(TAGS) ./tools/compare $(if $(NIXL_PREFIX),--nixl-agent build/nixl/agent) --halyard bin/halyard --openmpi $(OPENMPI) --mpich $(MPICH) --python $(PYTORCH_2_14)/bin/python --rows '$(or $(value ROWS),.)' $(if $(ROUNDS),--rounds $(ROUNDS)) --output bin/bench
	$(if $(ROWS),,go run -tags $(TAGS) ./tools/devbench overhead --empty)

hardware-kit: KIT_PARENT := build
hardware-kit: KIT = $(KIT_PARENT)/hardware-kit
hardware-kit: KIT_LIMIT_MIB := 60
hardware-kit: capi
	rm -rf $(KIT)
	CGO_ENABLED=1 go build -tags $(TAGS) -trimpath -ldflags '-s -w' -o $(KIT)/bin/ ./cmd/devinfo ./cmd/halyard ./tools/devbench ./tools/devprobe
	install -m 755 tools/release/run.sh $(KIT)
	$(KIT)/bin/devinfo check --backend host --list >$(KIT)/cases
	git describe --always --dirty >$(KIT)/version 2>/dev/null || echo unknown >$(KIT)/version
	mkdir $(KIT)/src $(KIT)/python
	tar -C python --exclude __pycache__ --exclude native -c halyard | tar -C $(KIT)/python -x
	install -D -m 644 -t $(KIT)/python/halyard/native build/capi/include/halyard.h build/capi/lib/libhalyard.so.1 $$(find build/capi/lib -name 'libhalyard_*.so')
	install -m 644 tools/release/check_pytorch.py $(KIT)/python
	cp --parents device/maca/shim/Makefile device/maca/shim/shim.c internal/binding/gpu/api.h $(KIT)/src
	$(if $(wildcard $(MACA_PATH)/include/mcr),$(MAKE) -C device/maca/shim INCLUDE=$(abspath $(MACA_PATH))/include OUT=$(abspath $(KIT))/bin)
	@size=$$(du -sm --apparent-size $(KIT) | cut -f1); echo "$(KIT): $$size MiB"; \
		test $$size -lt $(KIT_LIMIT_MIB) || { echo "the kit must stay under $(KIT_LIMIT_MIB) MiB" >&2; exit 1; }

generate:
	go generate ./...

clean:
	rm -rf bin build dist

# The two MPI libraries cannot share an environment.
$(LINTER)/.installed:  PACKAGES := golangci-lint=2.12.2
$(OPENMPI)/.installed: PACKAGES := openmpi=5.0.11 ucx=1.22.0 libfabric=2.6.0
$(MPICH)/.installed:   PACKAGES := mpich=5.0.2 ucx=1.22.0 libfabric=2.6.0
$(QEMU_ARM)/.installed: PACKAGES := qemu-execve-aarch64=10.2.2
# Only cuda.h, the stub driver and ptxas are used, and they need no other package.
$(CUDA_12)/.installed: PACKAGES := --no-deps cuda-cudart-dev_linux-64=12.4.127 cuda-driver-dev_linux-64=12.4.127
$(CUDA_13)/.installed: PACKAGES := --no-deps cuda-cudart-dev_linux-64=13.2.75 cuda-driver-dev_linux-64=13.2.75
$(PTXAS)/.installed:   PACKAGES := --no-deps cuda-nvcc-tools=13.2.51
# The newest NCCL needs a newer C++ library than some systems have, and nccl.h the runtime's headers.
$(NCCL_2_26)/.installed:    PACKAGES := --no-deps nccl=2.26.2.1=h03a54cd_0
$(NCCL_2_27)/.installed:    PACKAGES := --no-deps nccl=2.27.3.1=h03a54cd_0
$(NCCL_2_32)/.installed:    PACKAGES := nccl=2.32.3.1=h4d09622_0 libstdcxx=16.2.0
$(CUDA_RUNTIME)/.installed: PACKAGES := --no-deps cuda-cudart-dev_linux-64=13.2.75 cuda-crt-dev_linux-64=13.2.78 cuda-cccl_linux-64=13.2.75
# conda-forge has HIP's headers only inside Triton.
$(HIP_6_2)/.installed:  PACKAGES := --no-deps triton=3.4.0=cuda129py313h246eb7c_1
$(HIP_7_1)/.installed:  PACKAGES := --no-deps triton=3.6.0=cuda129py313h246eb7c_1
$(ROCM_6_3)/.installed: PACKAGES := hip-runtime-amd=6.3.3
$(WHEEL_TOOLS)/.installed:  PACKAGES := python=3.13 python-build=1.6.1 setuptools=84.0.0
$(PYTORCH_2_10)/.installed: PACKAGES := 'pytorch=2.10.0=cpu_mkl*' python=3.13 numpy pip pytest=9.1.1
$(PYTORCH_2_14)/.installed: PACKAGES := 'pytorch=2.14.1=cpu_mkl*' python=3.13 numpy pip pytest=9.1.1 transformers=5.9.0 accelerate=1.13.0 mypy=1.20.0 ruff=0.16.9

libfabric:   DEBS := libfabric-dev
guest-tools: DEBS := qemu-system-x86 busybox-static kmod xz-utils iproute2 ibverbs-providers
slurm-plugins: DEBS := slurm-wlm-basic-plugins libreadline8
guest-tools: libfabric # two runs of apt cannot overlap
slurm-plugins: guest-tools
libfabric guest-tools slurm-plugins:
	@test "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(DEBS) 2>&1 | sort -u)" = installed || \
		{ apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $(DEBS); } || \
		{ echo "install these Debian packages, or run as root: $(DEBS)" >&2; exit 1; }

$(GUEST)/kernel: test/integration/guest/image.sh test/integration/guest/init.sh | guest-tools
	test/integration/guest/image.sh $(GUEST)

# Installing these would start Slurm's daemons and munge's as services, so they are only
# unpacked. They must be of the plug-ins' version.
$(SLURM)/.unpacked: $(wildcard /var/lib/dpkg/info/slurm-wlm-basic-plugins.list) | slurm-plugins
	rm -rf $(@D)
	mkdir -p $(@D)
	cd $(@D) && version=$$(dpkg-query -W -f '$${Version}' slurm-wlm-basic-plugins) && \
		apt-get -qq download slurmctld=$$version slurmd=$$version slurm-client=$$version && \
		for deb in *.deb; do dpkg-deb -x $$deb . && rm $$deb || exit; done
	touch $@

# Installed, this would be on every program's loader path.
$(ROCM_5_2)/.unpacked: | slurm-plugins
	rm -rf $(@D)
	mkdir -p $(@D)
	cd $(@D) && apt-get -qq download libamdhip64-5 libhsa-runtime64-1 libhsakmt1 libdrm2 libdrm-amdgpu1 libelf1 libnuma1 && \
		for deb in *.deb; do dpkg-deb -x $$deb . && rm $$deb || exit; done
	touch $@

$(TOOLS)/%/.installed:
	@command -v micromamba >/dev/null || { echo "micromamba must be on PATH to install $(PACKAGES)" >&2; exit 1; }
	rm -rf $(@D)
	micromamba create -q -y -p $(@D) -c conda-forge $(PACKAGES)
	touch $@
