package faults

import "github.com/halyard/halyard/device/driver"

func (w *device) module(m driver.Module) resource { return w.resource("module", uint64(m), 0) }

func (w *device) LoadModule(image []byte) (driver.Module, error) {
	m, err := get(w.Driver, "LoadModule", func() (driver.Module, error) { return w.launcher.LoadModule(image) })
	return m, w.count(w.module(m), err)
}

func (w *device) UnloadModule(m driver.Module) error {
	return w.release("UnloadModule", w.module(m), func() error { return w.launcher.UnloadModule(m) })
}

func (w *device) FindKernel(m driver.Module, name string) (driver.Kernel, []int, error) {
	if err := w.enter("FindKernel", w.module(m)); err != nil {
		return 0, nil, err
	}
	return w.launcher.FindKernel(m, name)
}

func (w *device) Launch(k driver.Kernel, grid driver.Grid, args []uint64, s driver.Stream) error {
	return w.do("Launch", func() error { return w.launcher.Launch(k, grid, args, s) }, w.stream(s))
}
