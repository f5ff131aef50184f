//go:build !(cgo && cuda && maca)

package recorder_test

var simulated []setup

func installSimulators() error { return nil }
