//go:build cgo && gpu

package main

func init() { backends = append(backends, "cuda", "maca") }
