// Package all is the list of built-in GPU vendors. Importing it registers each one's
// collective library and device backend. A new vendor adds one line here.
package all

import (
	_ "github.com/halyard/halyard/ccl/mccl" // MetaX, under the tag maca
	_ "github.com/halyard/halyard/ccl/nccl" // NVIDIA, under the tag cuda
)
