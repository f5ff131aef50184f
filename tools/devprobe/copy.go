//go:build cgo && gpu

package main

import (
	"os"

	"github.com/halyard/halyard/internal/base/sys"
)

func copyProbes() []probe {
	const when = " of pageable memory read its source, behind a stream's wait?"
	return []probe{
		{"copy/pageable-small", "When does a copy from 4 KiB" + when, "early, when it is queued; the call does not block",
			func(c *card) string { return c.copyPageable(smallSize) }},
		{"copy/pageable-large", "When does a copy from 4 MiB" + when, "early, when it is queued; the call blocks",
			func(c *card) string { return c.copyPageable(4 << 20) }},
		{"copy/out-of-registration", "May a copy's source begin in registered memory and end outside it?", invalidValue,
			func(c *card) string { return c.copyAcrossEdge(0) }},
		{"copy/into-registration", "May a copy's source begin outside registered memory and end in it?", invalidValue,
			func(c *card) string { return c.copyAcrossEdge(1) }},
	}
}

func (c *card) copyPageable(size uintptr) string {
	const before, after = 1, 2
	src, dst := pageable(size), alloc(size)
	queue := func() result { must("cuMemcpyAsync", dst, src, size, c.stream); return success }
	queue() // the first may allocate the driver's staging memory
	c.finish()
	fill(src, size, before)

	release := c.hold()
	copying, blocking := c.start(queue), "; the call does not block"
	if !copying.endsWithin(2 * patience) {
		blocking = "; the call blocks"
	}
	fill(src, size, after)
	release()
	copying.wait()
	switch c.count(dst, size, before) {
	case size:
		return "early, when it is queued" + blocking
	case 0:
		return "in stream order" + blocking
	default:
		return "partly early, and partly in stream order" + blocking
	}
}

// copyAcrossEdge registers one of two pages, and copies both.
func (c *card) copyAcrossEdge(registered uintptr) string {
	page := uintptr(os.Getpagesize())
	src, dst := uintptr(sys.RoundUp(int(pageable(3*page)), int(page))), alloc(2*page)
	fill(src, 2*page, 1)
	must("cuMemHostRegister_v2", src+registered*page, page, portableMapped)
	if r := call("cuMemcpyAsync", dst, src, 2*page, c.stream); r != success {
		return r.verdict()
	}
	if r := call("cuStreamSynchronize", c.stream); r != success {
		return "accepted, and then fails with " + r.String()
	}
	return "accepted, and " + c.arrival(dst, 2*page, 1)
}

func (c *card) arrival(dst, size uintptr, value byte) string {
	if c.count(dst, size, value) != size {
		return "wrong data arrives"
	}
	return "the data arrives"
}
