//go:build cgo && cuda && maca

package examples_test

func init() { simulated = true }
