# Builds the simulated drivers into OUT.

OUT ?= ../../build/sim
CC  := gcc

FLAGS   := -std=gnu11 -O1 -g -Wall -Wextra -Werror -D_GNU_SOURCE -fPIC -fvisibility=hidden -pthread -Iinclude
HEADERS := $(wildcard src/*.h include/*.h include/*/*.h)
CORE    := $(patsubst src/%.c,$(OUT)/objects/%.o,$(filter-out src/cuda.c src/maca.c,$(wildcard src/*.c)))

.PHONY: all
all: $(OUT)/libcuda.so.1 $(OUT)/libmcruntime.so

$(OUT)/libcuda.so.1:    $(OUT)/objects/cuda.o $(CORE)
$(OUT)/libmcruntime.so: $(OUT)/objects/maca.o $(CORE)

# Stream threads outlive dlclose, hence nodelete. The rename spares running programs.
$(OUT)/libcuda.so.1 $(OUT)/libmcruntime.so:
	$(CC) $(FLAGS) -shared -Wl,-soname,$(@F),-z,nodelete,-z,defs -o $@.new $^ -lm
	mv $@.new $@

$(OUT)/objects/%.o: src/%.c $(HEADERS) Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c -o $@ $<
