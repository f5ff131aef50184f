//go:build cgo && nvml

package nvml

import (
	"fmt"
	"path/filepath"
	"strings"

	nvlib "github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// folders are where some container platforms and WSL put the driver.
var folders = []string{"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"}

// Probe asks the machine's NVML, and calls partial after each GPU. A library that
// lacks a basic symbol ends the process, so this is for a child.
func Probe(partial func(Report)) Report {
	libraries := []nvml.Interface{nvml.New(nvml.WithLibraryPath(libraryFile))}
	for _, folder := range folders {
		libraries = append(libraries, nvml.New(nvml.WithLibraryPath(filepath.Join(folder, libraryFile))))
	}
	return ProbeFirst(partial, libraries...)
}

// ProbeFirst asks the first of the libraries that can be loaded.
func ProbeFirst(partial func(Report), libraries ...nvml.Interface) Report {
	for _, library := range libraries {
		switch code := library.Init(); code {
		case nvml.SUCCESS:
			defer library.Shutdown() //nolint:errcheck // the report is complete by then
			return read(library, partial)
		case nvml.ERROR_LIBRARY_NOT_FOUND:
		default:
			return Report{Reason: initFailure(code)}
		}
	}
	return Report{Reason: fmt.Sprintf("%s (tried the loader's path, %s); install NVIDIA's driver, or give the container its utility capability",
		NotFound, strings.Join(folders, ", "))}
}

// initFailure has texts of its own: even a code's String calls NVML, which must not
// follow a failed Init.
func initFailure(code nvml.Return) string {
	switch code {
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return "it finds no kernel driver; run modprobe nvidia, and check that the library is not the toolkit's stub"
	case nvml.ERROR_NO_PERMISSION:
		return "it has no permission for the driver; let this user read and write /dev/nvidia*"
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return "the library and the kernel module are of different versions; reboot, or reload the nvidia modules"
	default:
		return fmt.Sprintf("nvmlInit failed with code %d", int(code))
	}
}

// reader goes on after a failure: one GPU that is lost must not hide the others.
type reader struct {
	library nvml.Interface
	events  nvml.EventSet
	report  Report
	subject string // of the questions that are being asked
}

func read(library nvml.Interface, partial func(Report)) Report {
	r := reader{library: library, report: Report{Available: true}, subject: "the driver"}
	if version, code := library.SystemGetDriverVersion(); r.answered("version", code) {
		r.report.DriverVersion = version
	}
	count, code := library.DeviceGetCount()
	if !r.answered("count of GPUs", code) {
		return r.report
	}
	for index := range count {
		partial(r.report)
		r.subject = fmt.Sprint("nvidia-smi's GPU ", index)
		if handle, code := library.DeviceGetHandleByIndex(index); r.answered("handle", code) {
			if gpu, err := nvlib.New(library).NewDevice(handle); r.succeeded(err) {
				r.watch(handle)
				r.report.GPUs = append(r.report.GPUs, r.readGPU(gpu))
			}
		}
	}
	partial(r.report)
	r.readEvents()
	partial(r.report)
	return r.report
}

func (r *reader) answered(question string, code nvml.Return) bool {
	if code != nvml.SUCCESS && code != nvml.ERROR_NOT_SUPPORTED {
		return r.succeeded(fmt.Errorf("no %s: %w", question, code))
	}
	return code == nvml.SUCCESS
}

func (r *reader) succeeded(err error) bool {
	if err != nil {
		r.report.Failures = append(r.report.Failures, fmt.Sprintf("%s: %v", r.subject, err))
	}
	return err == nil
}

// has must come before any call that an older library may lack, or the process ends.
func (r *reader) has(symbol string) bool { return r.library.Extensions().LookupSymbol(symbol) == nil }
