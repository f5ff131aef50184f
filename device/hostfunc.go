package device

import "context"

// hostCall is a queued host function. They are reused, so that queueing allocates nothing.
type hostCall struct {
	stream *Stream
	fn     func(context.Context) error
	work   uint64
	bound  func() // run, as the driver takes it
}

// HostFunc queues fn, and blocks the stream until it returns. Its context ends
// when the stream fails, which may be before it starts; an error from it fails the
// stream. It must not call the device or close anything that the stream uses.
func (s *Stream) HostFunc(fn func(ctx context.Context) error) error {
	if fn == nil {
		return s.device.wrap("HostFunc", invalid("the function is nil"))
	}
	return s.device.wrap("HostFunc", s.enqueueWait(func(work uint64) error {
		if s.capture != nil {
			return cannotCapture("a host function runs only once")
		}
		call := s.takeHostCall()
		call.fn, call.work = fn, work
		return s.device.drv.HostFunc(s.handle, call.bound)
	}))
}

func (s *Stream) takeHostCall() (call *hostCall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := len(s.hostCalls) - 1; last >= 0 {
		call, s.hostCalls = s.hostCalls[last], s.hostCalls[:last]
		return call
	}
	call = &hostCall{stream: s}
	call.bound = call.run
	return call
}

func (c *hostCall) run() {
	s := c.stream
	s.advance(c.work - 1)
	s.checkUpstream(c.work)
	if err := c.fn(s.alive); err != nil {
		s.fail(err, c.work)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.fn, s.hostCalls = nil, append(s.hostCalls, c)
}
