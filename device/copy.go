package device

import "github.com/halyard/halyard/device/driver"

// Copy copies src to dst and returns when that is done. They must be equally long
// and not overlap; each may be host or device memory. It is not ordered with any stream.
func (d *Device) Copy(dst, src Span) error { return d.wrap("Copy", d.copy(dst, src, nil)) }

// Fill sets every byte of dst and returns when that is done.
func (d *Device) Fill(dst Span, value byte) error { return d.wrap("Fill", d.fill(dst, value, nil)) }

// Copy queues a copy; see [Device.Copy].
func (s *Stream) Copy(dst, src Span) error { return s.device.wrap("Copy", s.device.copy(dst, src, s)) }

// Fill queues a fill; see [Device.Fill].
func (s *Stream) Fill(dst Span, value byte) error {
	return s.device.wrap("Fill", s.device.fill(dst, value, s))
}

func (d *Device) copy(dst, src Span, s *Stream) error {
	to, err := d.hold(dst)
	if err != nil {
		return err
	}
	defer dst.Release()
	from, err := d.hold(src)
	if err != nil {
		return err
	}
	defer src.Release()
	if dst.size != src.size {
		return invalid("the destination has %d bytes and the source %d", dst.size, src.size)
	}
	if dst.Overlaps(src) {
		return invalid("the destination and the source overlap")
	}
	return d.transfer(s, dst, src, func(on driver.Stream) error { return d.drv.Copy(to, from, dst.size, on) })
}

func (d *Device) fill(dst Span, value byte, s *Stream) error {
	to, err := d.hold(dst)
	if err != nil {
		return err
	}
	defer dst.Release()
	return d.transfer(s, dst, Span{}, func(on driver.Stream) error { return d.drv.Fill(to, value, dst.size, on) })
}

// hold holds a span and returns it as the driver takes it.
func (d *Device) hold(span Span) (driver.Pointer, error) {
	if err := span.Hold(); err != nil {
		return driver.Pointer{}, err
	}
	p, err := span.pointerFor(d)
	if err != nil {
		span.Release()
	}
	return p, err
}

// transfer runs call at once or on the stream, unless there are no bytes to move.
func (d *Device) transfer(s *Stream, dst, src Span, call func(driver.Stream) error) error {
	if s != nil {
		return s.enqueue(func(work uint64) error {
			if dst.size == 0 {
				return nil
			}
			s.retain(work, dst, src)
			return call(s.handle)
		})
	}
	if err := d.life.Hold(); err != nil {
		return err
	}
	defer d.life.Release()
	if dst.size == 0 {
		return nil
	}
	return call(driver.NoStream)
}
