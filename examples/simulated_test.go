//go:build cgo && gpu

package examples_test

func init() { simulated = true }
