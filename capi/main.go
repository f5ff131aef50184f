// Command capi is libhalyard.so: package p2p behind the C API that halyard.h documents.
// "make capi" builds it. Go programs import p2p instead, since a process can have only
// one Go runtime.
package main

import (
	_ "github.com/halyard/halyard/internal/backends/all" // the built-in GPU vendors
)

func main() {}
