# Builds $(OUT)/libhalyard_maca.so against the MACA headers in $(INCLUDE).

INCLUDE ?= /opt/maca/include
OUT     ?= .
COMPILE ?= $(CXX) -x c++

FLAGS := -O2 -fPIC -I../../../internal/binding/gpu -isystem $(INCLUDE) -isystem $(INCLUDE)/mcr -isystem $(INCLUDE)/mccl

# Older SDKs lack some parts; each is in if it compiles.
PARTS = $(foreach part,STREAM_VALUES GRAPHS MULTICAST MCCL,$(shell \
	$(COMPILE) $(FLAGS) -DWITH_$(part) -Werror=implicit-function-declaration -fsyntax-only shim.c 2>/dev/null && echo -DWITH_$(part)))

# The runtime's symbols stay undefined: Halyard has loaded it first.
$(OUT)/libhalyard_maca.so: shim.c ../../../internal/binding/gpu/api.h $(INCLUDE)/mcr/mc_runtime_api.h
	mkdir -p $(OUT)
	$(COMPILE) $(FLAGS) $(PARTS) -shared -o $@.new shim.c
	mv $@.new $@
