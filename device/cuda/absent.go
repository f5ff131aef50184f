//go:build !cgo || !(gpu || cuda)

package cuda

import "github.com/halyard/halyard/internal/binding/absent"

var backend = absent.New(Name, "cuda", system)
