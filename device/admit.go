package device

import (
	"math"

	"github.com/halyard/halyard/internal/base/lifetime"
)

// ProcessID returns the number by which another process admits this one to its exports; see
// [SymPhys.Admit] and [IPCExport.Admit]. It is the driver's number, which in a container is not
// os.Getpid. It is 0 if the backend admits whoever has a handle.
func (d *Device) ProcessID() int {
	if d.admitter == nil {
		return 0
	}
	return d.admitter.ProcessID()
}

// Admit lets the processes with those [Device.ProcessID] map the memory, for as long as it
// exists. Call it before they try. It does nothing on a backend that needs no admission.
func (p *SymPhys) Admit(processes ...int) error {
	return p.device.admit(&p.life, processes, func(others []int32) error {
		return p.device.admitter.AdmitToPhysical(p.driverExport, others)
	})
}

// Admit is [SymPhys.Admit] for [Device.ImportIPC]. It lasts until Close.
func (e *IPCExport) Admit(processes ...int) error {
	d := e.region.device
	return d.admit(&e.region.life, processes, func(others []int32) error { return d.admitter.AdmitToIPC(e.driverHandle, others) })
}

func (d *Device) admit(export *lifetime.Handle, processes []int, call func(others []int32) error) error {
	if err := export.Hold(); err != nil {
		return d.wrap("Admit", err)
	}
	defer export.Release()
	own := d.ProcessID()
	if own == 0 {
		return nil
	}
	var others []int32
	for _, process := range processes {
		if process <= 0 || process > math.MaxInt32 {
			return d.wrap("Admit", invalid("%d is not the ProcessID of a device of this backend", process))
		}
		if process != own {
			others = append(others, int32(process))
		}
	}
	if len(others) == 0 {
		return nil
	}
	return d.wrap("Admit", d.checked(call(others)))
}
