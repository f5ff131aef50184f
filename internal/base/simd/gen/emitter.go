package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const vectorBytes = 32

// A vector is a 256-bit register.
type vector = reg.VecVirtual

// An emitter appends instructions to the assembly file. Operands are in the Go
// assembler's order, with the destination last.
type emitter struct {
	*build.Context
	constants map[uint64]operand.Mem
}

func newEmitter(ctx *build.Context) *emitter {
	return &emitter{Context: ctx, constants: map[uint64]operand.Mem{}}
}

// splat64 returns a read-only vector with bits in every 64-bit lane.
func (e *emitter) splat64(bits uint64) operand.Mem {
	if _, ok := e.constants[bits]; !ok {
		e.constants[bits] = e.StaticGlobal(fmt.Sprintf("splat_%016x", bits))
		e.DataAttributes(attr.RODATA | attr.NOPTR)
		for range vectorBytes / 8 {
			e.AppendDatum(operand.U64(bits))
		}
	}
	return e.constants[bits]
}

// splat32 returns a read-only vector with bits in every 32-bit lane.
func (e *emitter) splat32(bits uint32) operand.Mem {
	return e.splat64(uint64(bits)<<32 | uint64(bits))
}

// inRegister returns v, loaded first if it is in memory.
func (e *emitter) inRegister(v operand.Op) vector {
	if loaded, ok := v.(vector); ok {
		return loaded
	}
	loaded := e.YMM()
	e.VMOVDQU(v, loaded)
	return loaded
}

// readElement fills a vector from exactly the bytes of one element.
func (e *emitter) readElement(bytes int, src operand.Mem) vector {
	broadcast := map[int]func(...operand.Op){
		1: e.VPBROADCASTB, 2: e.VPBROADCASTW, 4: e.VPBROADCASTD, 8: e.VPBROADCASTQ,
	}[bytes]
	v := e.YMM()
	broadcast(src, v)
	return v
}

// write stores that many bytes from the start of a vector, or all of it.
func (e *emitter) write(bytes int, v vector, dst operand.Mem) {
	switch bytes {
	case 1:
		e.VPEXTRB(operand.U8(0), v.AsX(), dst)
	case 2:
		e.VPEXTRW(operand.U8(0), v.AsX(), dst)
	case 4:
		e.VMOVD(v.AsX(), dst)
	case 8:
		e.VMOVQ(v.AsX(), dst)
	case 16:
		e.VMOVDQU(v.AsX(), dst)
	default:
		e.VMOVDQU(v, dst)
	}
}

// loadPointer loads a parameter of type unsafe.Pointer, for which avo knows no instruction.
func (e *emitter) loadPointer(name string) reg.Register {
	parameter, err := e.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	pointer := e.GP64()
	e.MOVQ(parameter.Addr, pointer)
	return pointer
}
