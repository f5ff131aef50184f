package devinfo_test

import (
	"github.com/halyard/halyard/cli/devinfo"
	_ "github.com/halyard/halyard/device/host"
)

// This is the whole main function. Import your own backend as device/host is imported here.
func Example() {
	devinfo.Main()
}
