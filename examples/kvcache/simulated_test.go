//go:build cgo && cuda && maca

package main

func init() { backends = append(backends, "cuda", "maca") }
