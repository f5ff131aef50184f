# Builds the plugin into OUT, against an installed NIXL and the library that "make capi" leaves in CAPI.
# In a release tarball, the library is at the root.

CAPI ?= $(abspath $(if $(wildcard ../../go.mod),../../build/capi,../../..))
OUT  ?= $(abspath ../../build/nixl)

LIBRARIES := $(CAPI)/lib/libhalyard.so.1 $(wildcard $(CAPI)/lib/libhalyard_*.so)

NIXL_LIB        ?= $(patsubst %/libnixl.so,%,$(firstword $(wildcard $(addprefix $(NIXL_PREFIX)/,lib/*-linux-gnu/libnixl.so lib64/libnixl.so lib/libnixl.so))))
NIXL_PLUGIN_DIR ?= $(if $(NIXL_LIB),$(NIXL_LIB)/plugins)

CXXFLAGS ?= -O2
# NIXL's headers include Abseil's.
COMPILE = $(CXX) -std=c++20 -Wall -Wextra -DNDEBUG $(CXXFLAGS) -isystem $(NIXL_PREFIX)/include -isystem $(NIXL_PREFIX)/include/utils \
	$(if $(ABSEIL_PREFIX),-isystem $(ABSEIL_PREFIX)/include)

# NIXL's ABI changes with no change of its version number, so nothing is reused.
.PHONY: plugin install agent check

# The library lies beside the plugin, which then needs no search path.
plugin: check
	mkdir -p $(OUT)
	install -m 755 $(LIBRARIES) $(OUT)
	$(COMPILE) -I$(CAPI)/include -shared -fPIC -fvisibility=hidden -o $(OUT)/libplugin_HALYARD.so src/plugin.cpp \
		$(OUT)/libhalyard.so.1 -Wl,-rpath,'$$ORIGIN' -Wl,--no-undefined $(LDFLAGS)

install: plugin
	@test -n "$(NIXL_PLUGIN_DIR)" || { echo "there is no libnixl.so under $(NIXL_PREFIX); set NIXL_PLUGIN_DIR to NIXL's folder of plugins" >&2; exit 1; }
	install -D -m 755 -t $(DESTDIR)$(NIXL_PLUGIN_DIR) $(LIBRARIES) $(OUT)/libplugin_HALYARD.so

# The program that the tests and the benchmark run, with NIXL's UCX plugin if it has one.
agent: plugin $(patsubst testdata/%.cpp,$(OUT)/%.o,$(wildcard testdata/*.cpp))
	$(CXX) -pthread -o $(OUT)/agent $(filter %.o,$^) -L$(NIXL_LIB) -Wl,-rpath,$(NIXL_LIB) -lnixl -lnixl_build -ldl $(LDFLAGS)
	$(foreach ucx,$(wildcard $(NIXL_LIB)/plugins/libplugin_UCX.so),ln -sf $(ucx) $(OUT))

$(OUT)/%.o: testdata/%.cpp check
	mkdir -p $(OUT)
	$(COMPILE) -I../../capi/testdata -c -o $@ $<

check:
	@test -f "$(NIXL_PREFIX)/include/backend/backend_plugin.h" || \
		{ echo "NIXL_PREFIX ($(NIXL_PREFIX)) must be where NIXL 1.1 or later is installed, with include/backend/backend_plugin.h" >&2; exit 1; }
	@echo '#include <absl/log/log.h>' | $(COMPILE) -x c++ -E - >/dev/null || \
		{ echo "NIXL's headers need Abseil's, and $(CXX) with C++20; set ABSEIL_PREFIX to where Abseil is installed" >&2; exit 1; }
