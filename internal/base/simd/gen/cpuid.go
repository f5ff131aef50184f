package main

import (
	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// cpuid emits the query for the feature bits that include F16C, which
// golang.org/x/sys/cpu does not report.
func (e *emitter) cpuid() {
	e.Function("cpuidLeaf1ECX")
	e.Attributes(attr.NOSPLIT)
	e.SignatureExpr("func() uint32")
	e.MOVL(operand.U32(1), reg.EAX)
	e.XORL(reg.ECX, reg.ECX)
	e.CPUID()
	e.Store(reg.ECX, e.ReturnIndex(0))
	e.RET()
}
