// Command gen writes the kernel package's AVX2 assembly and its Go declarations
// into the parent directory. It is a module of its own so that users of the
// library do not depend on avo.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"regexp"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
)

func main() {
	if err := generate("../avx2_gen_amd64.s", assembly); err != nil {
		log.Fatal(err)
	}
	if err := generate("../avx2_gen_amd64.go", declarations); err != nil {
		log.Fatal(err)
	}
}

func generate(path string, content func() ([]byte, error)) error {
	text, err := content()
	if err != nil {
		return fmt.Errorf("generate %s: %w", path, err)
	}
	return os.WriteFile(path, text, 0o644)
}

// avx512Register matches what avo hands out, without a warning, once the 16
// vector registers of AVX2 are taken.
var avx512Register = regexp.MustCompile(`\b[XY](1[6-9]|[23]\d)\b`)

func assembly() ([]byte, error) {
	ctx := build.NewContext()
	ctx.ConstraintExpr("!purego")
	e := newEmitter(ctx)
	e.cpuid()
	for _, k := range kernels {
		e.kernel(k)
	}
	e.conversions()
	file, err := ctx.Result()
	if err != nil {
		return nil, err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return nil, err
	}
	text, err := printer.NewGoAsm(printer.Config{Name: "internal/base/simd/gen"}).Print(file)
	if err != nil {
		return nil, err
	}
	if avx512Register.Match(text) {
		return nil, errors.New("a kernel needs more than 16 vector registers")
	}
	return text, nil
}
