# Builds the simulated drivers and collective libraries into OUT. With VENDOR, the absolute path of
# a header like those in vendors/, it builds that vendor's instead. It writes only to OUT.

OUT ?= ../build/sim
CC  := gcc

FLAGS   := -std=gnu11 -O1 -g -Wall -Wextra $(if $(VENDOR),,-Werror) -D_GNU_SOURCE -fPIC -fvisibility=hidden -pthread -Iinclude -Isrc
HEADERS := $(wildcard src/*.h src/*/*.h include/*.h include/*/*.h vendors/*.h)
OBJECTS := $(OUT)/objects
CORE    := $(patsubst src/%.c,$(OBJECTS)/%.o,$(wildcard src/*.c src/ccl/*.c))
FORWARD := $(OBJECTS)/nccllike/forward.o $(OBJECTS)/variables.o

# A vendor's entries override the defaults in the same initializer.
FRONT_FLAGS := -Wno-override-init -Wno-missing-field-initializers

.PHONY: all
all:

# $(call library,FILE,PREREQUISITES). Stream threads outlive dlclose, hence nodelete. The rename spares running programs.
define library
all: $(OUT)/$1
$(OUT)/$1: $2
	@mkdir -p $$(@D)
	$(CC) $(FLAGS) -shared -Wl,-soname,$$(@F),-z,nodelete,-z,defs -o $$@.new $$(filter %.o,$$^) $$(call needed,$$(filter %.so,$$^)) -lm -ldl
	mv $$@.new $$@
endef
needed = $(if $1,-Xlinker -rpath='$$ORIGIN' -Xlinker --no-as-needed $1)

# $(call front,FILE,HEADER,FRONT,PREREQUISITES)
define front
$(call library,$1,$(OBJECTS)/fronts/$1.o $4)
$(OBJECTS)/fronts/$1.o: src/$3/front.c $2 $(HEADERS) Makefile
	@mkdir -p $$(@D)
	$(CC) $(FLAGS) $(FRONT_FLAGS) -DVENDOR='"$(abspath $2)"' -c -o $$@ $$<
endef

define link
all: $(OUT)/$1
$(OUT)/$1:
	@mkdir -p $$(@D)
	ln -sf $2 $$@
endef

runtime     = $(eval $(call front,$1,$2,cudalike,$(CORE) $3))
collectives = $(eval $(call front,$1,$2,nccllike,$(FORWARD) $3))

ifdef VENDOR
$(if $(wildcard $(VENDOR)),,$(error there is no header $(VENDOR); give VENDOR as an absolute path))
defined = $(shell $(CC) -E -dM -Iinclude -Isrc -x c $(VENDOR) | sed -n 's/^.define $1 "\(.*\)"$$/\1/p')
$(call runtime,$(or $(call defined,LIBRARY),$(error $(VENDOR) must define LIBRARY, the file name in quotes)),$(VENDOR))
$(foreach file,$(call defined,CCL_LIBRARY),$(call collectives,$(file),$(VENDOR)))
else
$(call runtime,libcuda.so.1,vendors/cuda.h)
$(call collectives,libnccl.so.2,vendors/cuda.h)
$(call runtime,libmcruntime.so,vendors/maca.h)
$(call collectives,libmccl.so,vendors/maca.h)
$(call runtime,libamdhip64.so.7,vendors/hip.h)
$(call collectives,librccl.so.1,vendors/hip.h)
$(call runtime,libmusa.so.1,vendors/musa.h)
$(call collectives,libmccl.so.2,vendors/musa.h)
$(eval $(call link,musa/libmccl.so,../libmccl.so.2))
$(eval $(call library,libhalyard_musa.so,$(OBJECTS)/shims/musa.o))
$(eval $(call front,libascendcl.so,,acl,$(CORE)))
$(eval $(call front,libhccl.so,,hccl,$(FORWARD) $(OUT)/libascendcl.so))

# Libraries under borrowed names, with the files that give them away.
$(call runtime,corex/libcuda.so.1,vendors/corex.h)
$(call collectives,corex/libnccl.so.2,vendors/corex.h)
$(eval $(call library,corex/libixthunk.so,$(OBJECTS)/variables.o))
$(call runtime,ppu/libcuda.so.1,vendors/ppu.h,$(OUT)/ppu/libhggc.so)
$(call collectives,ppu/libnccl.so.2,vendors/ppu.h,$(OUT)/ppu/libhggc.so)
$(eval $(call library,ppu/libhggc.so,$(OBJECTS)/variables.o))
$(call runtime,kunlun/libxpucuda.so.1,vendors/kunlun.h)
$(eval $(call link,kunlun/libcuda.so.1,libxpucuda.so.1))
$(call runtime,dcu/libgalaxyhip.so.5,vendors/dcu.h)
$(call collectives,dcu/librccl.so.1,vendors/dcu.h)
$(eval $(call link,dcu/libamdhip64.so,libgalaxyhip.so.5))
endif

$(OBJECTS)/%.o: src/%.c $(HEADERS) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c -o $@ $<
