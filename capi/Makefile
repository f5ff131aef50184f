# Builds the C library into OUT, laid out as it is installed.

OUT  ?= $(abspath ../build/capi)
TAGS ?= cuda,maca

SONAME  := libhalyard.so.1
VERSION := 1.$(shell sed -n 's/^.define HALYARD_API_VERSION //p' halyard.h)

# Go decides for itself what is out of date. The run path finds the MACA shim beside the library.
.PHONY: library
library:
	mkdir -p $(OUT)/lib/pkgconfig $(OUT)/include
	CGO_ENABLED=1 go build -buildmode=c-shared -tags '$(TAGS)' -o $(OUT)/lib/$(SONAME) \
		-ldflags '-w -extldflags "-Wl,-soname,$(SONAME) -Wl,-rpath,$$ORIGIN -Wl,--version-script,$(CURDIR)/halyard.map"' .
	rm -f $(OUT)/lib/libhalyard.so.h
	ln -sf $(SONAME) $(OUT)/lib/libhalyard.so
	$(foreach shim,$(wildcard ../bin/libhalyard_maca.so),install -m 755 $(shim) $(OUT)/lib)
	cp halyard.h $(OUT)/include
	sed 's/@VERSION@/$(VERSION)/' halyard.pc.in >$(OUT)/lib/pkgconfig/halyard.pc
