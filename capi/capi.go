// Package capi is the C API that halyard.h documents: Halyard, for programs in other
// languages. Go programs import its packages instead, since a process can have only one Go runtime.
//
// "make capi" builds libhalyard.so. To build it with a backend of your own, import that
// backend and this package in an empty main package, and give the Makefile here its folder:
//
//	make -C "$(go list -f '{{.Dir}}' github.com/halyard/halyard/capi)" MAIN="$PWD/cmd/libhalyard" OUT="$PWD/build"
package capi

import _ "github.com/halyard/halyard/internal/backends/all" // the built-in GPU vendors
