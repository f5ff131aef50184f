package conformance

import (
	_ "embed"
	"encoding/binary"
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/symmem"
)

var (
	//go:embed kernels.ptx
	sumCode []byte
	//go:embed multimem.ptx
	multimemCode []byte
)

// A slot is what a kernel works on. Its last block of threads is not full.
const (
	slotWords = 1000
	slotBytes = 4 * slotWords
)

var slotGrid = device.Grid{Blocks: [3]int{8}, Threads: [3]int{128}}

func (r *rank) needPTX() {
	if format := r.dev.Info().KernelFormat; format != "ptx" {
		skipf("the suite's kernels are PTX, and the device's format is %q", format)
	}
}

func sumFlatMap(r *rank) {
	r.needPTX()
	memory := r.symmetric(slotBytes)
	var slots [][]byte
	for other := range r.size {
		slots = append(slots, pattern(other, slotBytes))
	}
	r.write(memory.Local(), slots[r.number])
	r.barrier()
	r.expectSum(memory.Flat(), memory.Stride(), slots)
	r.barrier()
}

// expectSum has a kernel add up slots that lie stride apart and should have that content.
func (r *rank) expectSum(memory device.Span, stride int, slots [][]byte) {
	want := append(filled(0, slotBytes), filled(0xff, 4)...) // the word after them must stay
	for _, slot := range slots {
		for i := 0; i < slotBytes; i += 4 {
			order := binary.NativeEndian
			order.PutUint32(want[i:], order.Uint32(want[i:])+order.Uint32(slot[i:]))
		}
	}
	r.scoped(func() {
		kernel := must(keep(r, must(r.dev.LoadModule(sumCode))).Kernel("sum_slots"))
		out, stream := r.alloc(device.DeviceMemory, len(want)), r.stream()
		check(stream.Fill(out, 0xff))
		check(stream.Launch(kernel, slotGrid, device.SpanArg(out), device.SpanArg(memory),
			device.ScalarArg(uint64(stride)), device.ScalarArg(uint32(len(slots))), device.ScalarArg(uint32(slotWords))))
		r.expectResult(stream, out, want, fmt.Sprintf("a kernel's sum of %d slots", len(slots)))
	})
}

func storeToTeam(r *rank) {
	r.needPTX()
	module, err := r.dev.LoadModule(multimemCode)
	if err := r.group.Vote(r.ctx, err); err != nil {
		skipf("the kernel needs sm_90 and PTX 8.1, and does not load: %v", err)
	}
	kernel, stream := must(keep(r, module).Kernel("store_to_team")), r.stream()
	memory := keep(r, must(symmem.Alloc(r.ctx, r.group, r.dev, slotBytes, symmem.Options{Multicast: symmem.MulticastRequired})))
	r.expectFanOut(memory.Local(), func(data []byte) {
		src := r.allocWith(device.DeviceMemory, data)
		check(stream.Launch(kernel, slotGrid, device.SpanArg(memory.Multicast()), device.SpanArg(src), device.ScalarArg(uint32(slotWords))))
		check(stream.Wait(r.ctx))
	})
}

func refuseBadModules(r *rank) {
	_, err := r.dev.LoadModule([]byte("this is no code"))
	expect(err != nil, "a module of plain text was loaded")
	check(r.dev.Err())
	if r.dev.Info().KernelFormat != "ptx" {
		return
	}
	_, err = keep(r, must(r.dev.LoadModule(sumCode))).Kernel("absent")
	expect(err != nil, "a kernel that is not in the module was found")
	data := pattern(1, slotBytes)
	r.expectSum(r.allocWith(device.DeviceMemory, data), 0, [][]byte{data})
}
