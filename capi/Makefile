# Builds the C library into OUT, laid out as it is installed. MAIN is the folder of its main
# package, which may lie in another module. Both are absolute paths.

OUT  ?= $(abspath ../build/capi)
MAIN ?= $(CURDIR)/libhalyard
TAGS ?= gpu

SONAME  := libhalyard.so.1
VERSION := 1.$(shell sed -n 's/^.define HALYARD_API_VERSION //p' halyard.h)

# Go decides for itself what is out of date. The run path finds the vendors' shims beside the library.
.PHONY: library
library:
	mkdir -p $(OUT)/lib/pkgconfig $(OUT)/include
	CGO_ENABLED=1 go -C $(MAIN) build -buildmode=c-shared -tags '$(TAGS)' -o $(abspath $(OUT))/lib/$(SONAME) \
		-ldflags '-w -extldflags "-Wl,-soname,$(SONAME) -Wl,-rpath,$$ORIGIN -Wl,--version-script,$(CURDIR)/halyard.map"' .
	rm -f $(OUT)/lib/libhalyard.so.h
	ln -sf $(SONAME) $(OUT)/lib/libhalyard.so
	$(foreach shim,$(wildcard ../bin/libhalyard_*.so),install -m 755 $(shim) $(OUT)/lib &&) true
	install -m 644 halyard.h $(OUT)/include
	sed 's/@VERSION@/$(VERSION)/' halyard.pc.in >$(OUT)/lib/pkgconfig/halyard.pc
