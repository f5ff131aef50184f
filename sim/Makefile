# Builds the simulated drivers and collective libraries into OUT.

OUT ?= ../build/sim
CC  := gcc

FLAGS   := -std=gnu11 -O1 -g -Wall -Wextra -Werror -D_GNU_SOURCE -fPIC -fvisibility=hidden -pthread -Iinclude -Isrc
HEADERS := $(wildcard src/*.h src/*/*.h include/*.h include/*/*.h)
CORE    := $(patsubst src/%.c,$(OUT)/objects/%.o,$(filter-out src/cuda.c src/maca.c,$(wildcard src/*.c src/ccl/*.c)))
FORWARD := $(OUT)/objects/names/forward.o $(OUT)/objects/variables.o

LIBRARIES := $(addprefix $(OUT)/,libcuda.so.1 libmcruntime.so libnccl.so.2 libmccl.so)

.PHONY: all
all: $(LIBRARIES)

$(OUT)/libcuda.so.1:    $(OUT)/objects/cuda.o $(CORE)
$(OUT)/libmcruntime.so: $(OUT)/objects/maca.o $(CORE)
$(OUT)/libnccl.so.2:    $(OUT)/objects/names/nccl.o $(FORWARD)
$(OUT)/libmccl.so:      $(OUT)/objects/names/mccl.o $(FORWARD)

# Stream threads outlive dlclose, hence nodelete. The rename spares running programs.
$(LIBRARIES):
	$(CC) $(FLAGS) -shared -Wl,-soname,$(@F),-z,nodelete,-z,defs -o $@.new $^ -lm -ldl
	mv $@.new $@

$(OUT)/objects/%.o: src/%.c $(HEADERS) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c -o $@ $<
