package faults

import "github.com/halyard/halyard/device/driver"

func (w *device) graph(g driver.Graph) resource { return w.resource("graph", uint64(g), 0) }

func (w *device) executable(e driver.Executable) resource {
	return w.resource("executable graph", uint64(e), 0)
}

func (w *device) CaptureOf(s driver.Stream) (driver.Capture, error) {
	return get(w.Driver, "CaptureOf", func() (driver.Capture, error) { return w.capturer.CaptureOf(s) }, w.stream(s))
}

func (w *device) RecordOutsideCapture(e driver.Event, s driver.Stream) (bool, error) {
	return get(w.Driver, "RecordOutsideCapture", func() (bool, error) { return w.capturer.RecordOutsideCapture(e, s) }, w.event(e), w.stream(s))
}

func (w *device) OnRelease(g driver.Graph, fn func()) error {
	return w.do("OnRelease", func() error { return w.capturer.OnRelease(g, fn) })
}

func (w *device) BeginCapture(s driver.Stream) error {
	return w.do("BeginCapture", func() error { return w.capturer.BeginCapture(s) }, w.stream(s))
}

func (w *device) EndCapture(s driver.Stream) (driver.Graph, error) {
	g, err := get(w.Driver, "EndCapture", func() (driver.Graph, error) { return w.capturer.EndCapture(s) }, w.stream(s))
	return g, w.count(w.graph(g), err)
}

func (w *device) DestroyGraph(g driver.Graph) error {
	return w.release("DestroyGraph", w.graph(g), func() error { return w.capturer.DestroyGraph(g) })
}

func (w *device) Instantiate(g driver.Graph) (driver.Executable, error) {
	e, err := get(w.Driver, "Instantiate", func() (driver.Executable, error) { return w.capturer.Instantiate(g) }, w.graph(g))
	return e, w.count(w.executable(e), err)
}

func (w *device) DestroyExecutable(e driver.Executable) error {
	return w.release("DestroyExecutable", w.executable(e), func() error { return w.capturer.DestroyExecutable(e) })
}

func (w *device) Replay(e driver.Executable, s driver.Stream) error {
	return w.do("Replay", func() error { return w.capturer.Replay(e, s) }, w.executable(e), w.stream(s))
}
