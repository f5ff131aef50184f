//go:build !(cgo && gpu)

package recorder_test

var simulated []setup

func installSimulators() error { return nil }
