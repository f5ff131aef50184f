//go:build cgo && gpu

package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

// fixture is a backend's first device with one stream. Its Close closes all that is made on it.
type fixture struct {
	lifetime.Handle
	device *device.Device
	stream *device.Stream
}

func openFixture(backend string) (r *fixture, err error) {
	r = new(fixture)
	r.Init("benchmark", 0)
	r.device, err = device.Open(backend, 0, device.Options{})
	if err != nil {
		return nil, err
	}
	r.Defer(r.device.Close)
	r.stream, err = r.device.NewStream()
	if err != nil {
		return nil, r.Fail(err)
	}
	r.Defer(r.stream.Close)
	return r, nil
}

func (r *fixture) alloc(kind device.MemoryKind, size int) (device.Span, error) {
	buffer, err := r.device.Alloc(kind, size)
	if err != nil {
		return device.Span{}, err
	}
	r.Defer(buffer.Close)
	return buffer.Span(), nil
}

func (r *fixture) printHeading(w io.Writer, title string) {
	info := r.device.Info()
	fmt.Fprintf(w, "%s on %s:0, %s\n", title, r.device.Backend(), cmdline.Printable(info.Name))
	if strings.Contains(strings.ToLower(info.Name), "simulated") {
		fmt.Fprintln(w, "SIMULATED: these figures say nothing about any GPU.")
	}
	fmt.Fprintln(w)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
