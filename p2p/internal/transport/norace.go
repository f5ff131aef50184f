//go:build !race

package transport

// Synchronize does nothing without the race detector.
func Synchronize() {}
