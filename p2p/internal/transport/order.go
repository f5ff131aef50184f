package transport

import "github.com/halyard/halyard/internal/base/wait"

// Synchronize is [wait.Synchronize]. It goes on both sides of every hand-over between engines.
func Synchronize() { wait.Synchronize() }
