//go:build !cgo || !gpu

package main

import (
	"fmt"
	"os"

	"github.com/halyard/halyard/internal/cli/cmdline"
)

func main() {
	fmt.Fprintln(os.Stderr, "devbench: this build has no GPU backend; build it with CGO_ENABLED=1 and -tags gpu")
	os.Exit(cmdline.Failed)
}
