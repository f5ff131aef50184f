// Package nixl holds the tests of libplugin_HALYARD.so, NIXL's backend over libhalyard.
// The plugin is C++, which "make nixl-plugin" builds from src; see docs/nixl.md.
package nixl
