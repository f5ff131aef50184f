package device

import "github.com/halyard/halyard/internal/base/lifetime"

// Workspace is for a library whose objects need scratch memory after they are made. It still
// allocates and copies when its device has been closed, which is then released with it.
type Workspace struct {
	life   lifetime.Handle
	device *Device
}

// NewWorkspace makes a workspace, which has no memory yet.
func (d *Device) NewWorkspace() (*Workspace, error) {
	w := &Workspace{device: d}
	return made(d, "NewWorkspace", w, d.life.Adopt(&w.life, "workspace"))
}

// Alloc is [Device.Alloc].
func (w *Workspace) Alloc(kind MemoryKind, size int) (*Buffer, error) {
	return w.device.alloc(&w.life, kind, size)
}

// Copy is [Device.Copy].
func (w *Workspace) Copy(dst, src Span) error { return w.device.copy(&w.life, dst, src) }

// Close closes the workspace. It is released with the last of its buffers.
func (w *Workspace) Close() error { return w.device.wrap("Close", w.life.Close()) }
