//go:build cgo && gpu

package main

import (
	"strings"

	"golang.org/x/sys/unix"
)

const (
	descriptorHandle = 1
	fabricHandle     = 8
	dmaBufRange      = 1
	invalidValue     = "refused with error 1 CUDA_ERROR_INVALID_VALUE"
)

// kind is what physical memory is made for.
type kind struct {
	handleTypes int32
	rdma        byte
}

var (
	plain     = kind{}
	shareable = kind{handleTypes: descriptorHandle}
)

// virtual is a device's virtual memory.
type virtual struct{ device, granule uintptr }

func (c *card) virtual() virtual {
	c.require(hasVMM, "virtual memory")
	v := virtual{device: c.device}
	v.granule = get("cuMemGetAllocationGranularity", v.properties(shareable), 0)
	return v
}

// properties returns a CUmemAllocationProp for pinned memory on the device.
func (v virtual) properties(k kind) uintptr {
	return place(struct {
		head  [4]int32
		_     uintptr
		flags [8]byte
	}{head: [4]int32{1, k.handleTypes, 1, int32(v.device)}, flags: [8]byte{1: k.rdma}})
}

// readWrite returns a CUmemAccessDesc.
func (v virtual) readWrite() uintptr { return place([3]int32{1, int32(v.device), 3}) }

func (v virtual) create(size uintptr, k kind) uintptr {
	return get("cuMemCreate", size, v.properties(k), 0)
}

func (v virtual) reserve(size uintptr) uintptr {
	return get("cuMemAddressReserve", size, v.granule, 0, 0)
}

func (v virtual) mapped(memory, size uintptr) uintptr {
	address := v.reserve(size)
	must("cuMemMap", address, size, 0, memory, 0)
	must("cuMemSetAccess", address, size, v.readWrite(), 1)
	return address
}

func vmmProbes() []probe {
	return []probe{
		{"vmm/fabric", "Are fabric handles granted?", "creating such memory is refused with error 800 CUDA_ERROR_NOT_PERMITTED", (*card).exportToFabric},
		{"vmm/no-context", "Which virtual memory calls work with no current context?", "none; all are refused with error 201 CUDA_ERROR_INVALID_CONTEXT", (*card).withoutContext},
		{"vmm/map-offset", "May a mapping begin at a non-zero offset?", invalidValue, (*card).mapAtOffset},
		{"vmm/close-on-exec", "Is an exported descriptor close-on-exec?", "no", func(c *card) string {
			v := c.virtual()
			return closesOnExec(get("cuMemExportToShareableHandle", v.create(v.granule, shareable), descriptorHandle, 0))
		}},
		{"dmabuf/close-on-exec", "Is an exported DMA-buf close-on-exec?", "no", func(c *card) string {
			c.require(hasDMABuf, "DMA-buf export")
			const size = 2 << 20
			return closesOnExec(get("cuMemGetHandleForAddressRange", alloc(size), size, dmaBufRange, 0))
		}},
		{"dmabuf/without-rdma", "May virtual memory that did not ask for RDMA be exported as a DMA-buf?", invalidValue, func(c *card) string {
			c.require(hasDMABuf, "DMA-buf export")
			c.require(hasVMMRDMA, "RDMA on virtual memory")
			v := c.virtual()
			export := func(k kind) result {
				return call("cuMemGetHandleForAddressRange", newWord(), v.mapped(v.create(v.granule, k), v.granule), v.granule, dmaBufRange, 0)
			}
			if r := export(kind{descriptorHandle, 1}); r != success {
				cannotAsk("even memory that asked for RDMA is %s", r.verdict())
			}
			return export(shareable).verdict()
		}},
	}
}

func closesOnExec(descriptor uintptr) string {
	flags, err := unix.FcntlInt(descriptor, unix.F_GETFD, 0)
	if err != nil {
		cannotAsk("fcntl: %v", err)
	}
	if flags&unix.FD_CLOEXEC == 0 {
		return "no"
	}
	return "yes"
}

func (c *card) exportToFabric() string {
	v, memory := c.virtual(), newWord()
	if r := call("cuMemCreate", memory, v.granule, v.properties(kind{handleTypes: fabricHandle}), 0); r != success {
		return "creating such memory is " + r.verdict()
	}
	if r := call("cuMemExportToShareableHandle", pageable(64), load(memory), fabricHandle, 0); r != success {
		return "such memory is created, but its export is " + r.verdict()
	}
	return "yes"
}

func (c *card) mapAtOffset() string {
	v := c.virtual()
	memory, part := v.create(2*v.granule, plain), v.reserve(v.granule)
	if r := call("cuMemMap", part, v.granule, v.granule, memory, 0); r != success {
		return r.verdict()
	}
	must("cuMemSetAccess", part, v.granule, v.readWrite(), 1)
	whole := v.mapped(memory, 2*v.granule)
	must("cuMemsetD8Async", whole, 1, v.granule, c.stream)
	must("cuMemsetD8Async", whole+v.granule, 2, v.granule, c.stream)
	if c.count(part, v.granule, 2) != v.granule {
		return "accepted, but it shows other bytes"
	}
	return "accepted, and it shows the right bytes"
}

// withoutContext takes memory through its life. A call that is refused is made again with the context, for the next one's sake.
func (c *card) withoutContext() string {
	v := c.virtual()
	var results []result
	symbols := map[result][]string{}
	try := func(symbol string, args ...uintptr) {
		must("cuCtxSetCurrent", 0)
		r := call(symbol, args...)
		must("cuCtxSetCurrent", c.context)
		if r != success {
			must(symbol, args...)
		}
		if symbols[r] == nil {
			results = append(results, r)
		}
		symbols[r] = append(symbols[r], symbol)
	}
	memory, address, descriptor := newWord(), newWord(), newWord()
	try("cuMemGetAllocationGranularity", newWord(), v.properties(shareable), 0)
	try("cuMemCreate", memory, v.granule, v.properties(shareable), 0)
	try("cuMemExportToShareableHandle", descriptor, load(memory), descriptorHandle, 0)
	try("cuMemImportFromShareableHandle", newWord(), load(descriptor), descriptorHandle)
	try("cuMemAddressReserve", address, v.granule, 0, 0, 0)
	try("cuMemMap", load(address), v.granule, 0, load(memory), 0)
	try("cuMemSetAccess", load(address), v.granule, v.readWrite(), 1)
	try("cuMemRetainAllocationHandle", newWord(), load(address))
	try("cuMemUnmap", load(address), v.granule)
	try("cuMemAddressFree", load(address), v.granule)
	try("cuMemRelease", load(memory))
	if len(results) == 1 && results[0] != success {
		return "none; all are " + results[0].verdict()
	}
	var parts []string
	for _, r := range results {
		parts = append(parts, r.verdict()+": "+strings.Join(symbols[r], ", "))
	}
	return strings.Join(parts, "; ")
}
