//go:build cgo

package gpu

// #cgo noescape hy_launch
// #cgo nocallback hy_launch
// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

func (d *device) LoadModule(image []byte) (driver.Module, error) {
	if bytes.HasPrefix(image, []byte("\x7fELF")) && !holdsItsTables(image) || bytes.HasPrefix(image, []byte(bundleMagic)) && !holdsItsEntries(image) {
		return 0, errs.New(errs.ErrInvalidArgument, "the image is cut short at %d bytes", len(image))
	}
	text := slices.Concat(image, []byte{0}) // PTX must end in one, and it does a cubin no harm
	var module C.hy_handle
	err := d.check("load_module", C.hy_load_module(d.caller, &module, unsafe.Pointer(&text[0])))
	return driver.Module(module), err
}

// holdsItsTables checks a 64-bit ELF file's program and section headers, which come
// last in a cubin. The driver is given no length, and reads wherever they are said to be.
func holdsItsTables(elf []byte) bool {
	var header struct {
		_                                                       [32]byte
		ProgramsAt, SectionsAt                                  uint64
		_                                                       [6]byte
		ProgramSize, ProgramCount, SectionSize, SectionCount, _ uint16
	}
	_, err := binary.Decode(elf, binary.LittleEndian, &header)
	holds := func(at uint64, size, count uint16) bool {
		return at <= uint64(len(elf)) && uint64(size)*uint64(count) <= uint64(len(elf))-at
	}
	return err == nil && holds(header.ProgramsAt, header.ProgramSize, header.ProgramCount) &&
		holds(header.SectionsAt, header.SectionSize, header.SectionCount)
}

// bundleMagic starts Clang's bundle of code for several GPUs, as hipcc --genco writes it.
const bundleMagic = "__CLANG_OFFLOAD_BUNDLE__"

// holdsItsEntries checks a bundle's list of entries, each of which is followed by its name.
func holdsItsEntries(bundle []byte) bool {
	var count uint64
	var entry struct{ At, Size, NameSize uint64 }
	rest, total := bytes.NewBuffer(bundle[len(bundleMagic):]), uint64(len(bundle))
	err := binary.Read(rest, binary.LittleEndian, &count)
	for ; err == nil && count > 0; count-- {
		err = binary.Read(rest, binary.LittleEndian, &entry)
		if entry.At > total || entry.Size > total-entry.At || entry.NameSize > uint64(rest.Len()) {
			return false
		}
		rest.Next(int(entry.NameSize))
	}
	return err == nil
}

func (d *device) UnloadModule(m driver.Module) error {
	return d.check("unload_module", C.hy_unload_module(d.caller, C.hy_handle(m)))
}

func (d *device) FindKernel(m driver.Module, name string) (driver.Kernel, []int, error) {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	var kernel C.hy_handle
	if err := d.check("find_kernel", C.hy_find_kernel(d.caller, &kernel, C.hy_handle(m), text)); err != nil {
		return 0, nil, err
	}
	for sizes := []int{}; ; {
		var offset, size C.size_t
		switch code := C.hy_parameter_info(d.caller, kernel, C.size_t(len(sizes)), &offset, &size); int(code) {
		case 0:
			sizes = append(sizes, int(size))
		case d.InvalidValue: // there are no more
			return driver.Kernel(kernel), sizes, nil
		case d.NotSupported:
			return driver.Kernel(kernel), nil, nil
		default:
			return 0, nil, d.check("parameter_info", code)
		}
	}
}

func (d *device) Launch(k driver.Kernel, grid driver.Grid, args []uint64, s driver.Stream) error {
	var plan C.hy_launch_plan
	for axis := range 3 {
		plan.shape[axis], plan.shape[3+axis] = C.uint(grid.Blocks[axis]), C.uint(grid.Threads[axis])
	}
	plan.shape[6] = C.uint(grid.SharedBytes)
	for i, arg := range args {
		plan.args[i] = C.uint64_t(arg)
	}
	return d.check("launch", C.hy_launch(d.caller, C.hy_handle(k), &plan, handle(s)))
}
