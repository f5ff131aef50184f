//go:build !race

package wait

// Synchronize does nothing without the race detector.
func Synchronize() {}
