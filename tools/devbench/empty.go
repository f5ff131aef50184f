//go:build cgo && gpu

package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/halyard/halyard/device/dl"
)

const cudaLibraryVariable = "HALYARD_CUDA_LIBRARY"

//go:embed empty/empty.c
var emptySource string

// loadEmptyDriver makes the empty library this process's CUDA driver, which must not
// have been used yet. It returns the code that the library's event query gives.
func loadEmptyDriver(ctx context.Context) (queryCode *int32, err error) {
	folder, err := os.MkdirTemp("", "devbench")
	if err != nil {
		return nil, err
	}
	// The loader keeps knowing the library by its path.
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	path := filepath.Join(folder, "libempty.so")
	compile := exec.CommandContext(ctx, "gcc", "-O2", "-shared", "-fPIC", "-o", path, "-xc", "-")
	compile.Stdin = strings.NewReader(emptySource)
	if output, err := compile.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("compiling the empty library: %w %s", err, output)
	}
	if err := os.Setenv(cudaLibraryVariable, path); err != nil {
		return nil, err
	}
	library, err := dl.Search{Variable: cudaLibraryVariable}.Open()
	if err != nil {
		return nil, err
	}
	return (*int32)(unsafe.Add(nil, library.Symbol("query_code"))), nil
}
