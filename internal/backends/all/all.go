// Package all is the list of built-in GPU vendors. Importing it registers each one's
// collective library and device backend. A new vendor adds one line here.
package all

import (
	_ "github.com/halyard/halyard/ccl/borrowed" // Iluvatar, T-Head, Kunlunxin and Hygon
	_ "github.com/halyard/halyard/ccl/hccl"     // Huawei Ascend
	_ "github.com/halyard/halyard/ccl/mccl"     // MetaX
	_ "github.com/halyard/halyard/ccl/musaccl"  // Moore Threads
	_ "github.com/halyard/halyard/ccl/nccl"     // NVIDIA
	_ "github.com/halyard/halyard/ccl/rccl"     // AMD
)
