// Command libhalyard is the main package of libhalyard.so, which "make capi" builds.
package main

import _ "github.com/halyard/halyard/capi"

func main() {}
