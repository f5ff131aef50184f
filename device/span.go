package device

import (
	"cmp"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// Span is a checked range of bytes in a buffer, a mapping or a Go slice. It is a
// small value that owns nothing. The zero Span is empty.
type Span struct {
	owner *region // nil for a Go slice
	at    driver.Pointer
	size  int
}

// Number is an element type that holds no pointers.
type Number interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~int | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uint |
		~float32 | ~float64 | ~complex64 | ~complex128
}

// SpanOf returns the span over a slice's elements. The span keeps them reachable,
// and a stream or registration that retains it pins them.
func SpanOf[T Number](slice []T) Span {
	if len(slice) == 0 {
		return Span{}
	}
	return Span{at: driver.Pointer{Host: unsafe.Pointer(&slice[0])}, size: len(slice) * int(unsafe.Sizeof(slice[0]))}
}

// InvalidSpan returns a span that fails every call with err. It lets a method that
// returns a span report a bad argument the way [Span.Slice] does.
func InvalidSpan(err error) Span {
	return Span{owner: &region{invalid: cmp.Or(err, errs.ErrInvalidArgument)}}
}

// Len returns the number of bytes.
func (s Span) Len() int { return s.size }

// Slice returns length bytes from offset on. If they are out of range, the result
// is invalid: every call that is given it fails and says why.
func (s Span) Slice(offset, length int) Span {
	switch {
	case s.owner != nil && s.owner.invalid != nil:
		return s
	case offset < 0 || length < 0 || offset > s.size || length > s.size-offset:
		return InvalidSpan(invalid("%d bytes at offset %d are outside a span of %d", length, offset, s.size))
	case length == 0:
		return Span{owner: s.owner} // Go allows no pointer past the end of a slice
	default:
		return Span{owner: s.owner, at: s.at.Add(offset), size: length}
	}
}

// Err says why the span cannot be used: it is invalid, or its owner is closed.
func (s Span) Err() error {
	err := s.Hold()
	if err == nil {
		s.Release()
	}
	return err
}

// Kind returns the kind of the memory.
func (s Span) Kind() MemoryKind {
	if s.owner == nil || s.owner.device == nil {
		return HostMemory
	}
	return s.owner.kind
}

// Device returns the device that the memory belongs to, or nil for a Go slice.
func (s Span) Device() *Device {
	if s.owner == nil {
		return nil
	}
	return s.owner.device
}

// Overlaps reports whether two spans share an address. Two mappings of the same
// memory do not.
func (s Span) Overlaps(other Span) bool {
	a, b := uintptr(s.at.Host), uintptr(other.at.Host)
	if a == 0 || b == 0 {
		a, b = uintptr(s.at.Device), uintptr(other.at.Device)
		if a == 0 || b == 0 || s.owner.device != other.owner.device && s.owner.device.backend != other.owner.device.backend {
			return false
		}
	}
	return overlap(a, s.size, b, other.size)
}

func overlap(a uintptr, aSize int, b uintptr, bSize int) bool {
	return a < b+uintptr(bSize) && b < a+uintptr(aSize)
}

// Hold keeps the owner's Close from freeing the memory until [Span.Release]. Take
// it around any use of an unsafe address; Halyard's own calls do.
func (s Span) Hold() error {
	switch {
	case s.owner == nil:
		return nil
	case s.owner.invalid != nil:
		return s.owner.invalid
	default:
		return s.owner.life.Hold()
	}
}

// Release ends one successful [Span.Hold].
func (s Span) Release() {
	if s.owner != nil {
		s.owner.life.Release()
	}
}

// hold holds all the spans, or none.
func hold(spans []Span) error {
	for i, span := range spans {
		if err := span.Hold(); err != nil {
			release(spans[:i])
			return err
		}
	}
	return nil
}

func release(spans []Span) {
	for _, span := range spans {
		span.Release()
	}
}

// UnsafeAddress returns the device's address of the span, or 0 for host memory
// that is not registered. Nothing checks its use.
func (s Span) UnsafeAddress() uintptr { return uintptr(s.at.Device) }

// UnsafePointer returns the CPU's address of the span, or nil if the CPU cannot
// reach it. Nothing checks its use.
func (s Span) UnsafePointer() unsafe.Pointer { return s.at.Host }

// UnsafeSlice views a span that the CPU can reach as a slice. Using the slice after
// the span's owner is closed crashes the program.
func UnsafeSlice[T Number](s Span) ([]T, error) {
	var element T
	size, alignment := int(unsafe.Sizeof(element)), unsafe.Alignof(element)
	switch err := s.Err(); {
	case err != nil || s.size == 0:
		return nil, err
	case s.at.Host == nil:
		return nil, invalid("the CPU cannot reach %s memory on %s; copy it instead", s.Kind(), s.owner.device.backend)
	case s.size%size != 0 || uintptr(s.at.Host)%alignment != 0:
		return nil, invalid("a span of %d bytes at %p is not whole, aligned elements of %T", s.size, s.at.Host, element)
	default:
		return unsafe.Slice((*T)(s.at.Host), s.size/size), nil
	}
}

// Reaches says why work on this device cannot both read and write the span where it
// lies, or returns nil.
func (d *Device) Reaches(span Span) error {
	at, err := span.pointerFor(d)
	switch {
	case err != nil || span.size == 0:
		return err
	case span.isMulticast():
		return errWriteOnly
	case at.Device == 0 && !d.info.HostAccessible:
		return errUnregistered
	default:
		return nil
	}
}

var (
	errUnregistered = invalid("the device cannot reach host memory that is neither pinned nor registered")
	errWriteOnly    = invalid("a multicast span can only be written to")
	errCopyOnly     = errs.New(errs.ErrNotSupported, "only copies and kernels are known to write through a multicast span; copy the bytes there")
)

func (s Span) isMulticast() bool { return s.owner != nil && s.owner.multicast }

// pointerFor returns the span as d's driver takes it.
func (s Span) pointerFor(d *Device) (driver.Pointer, error) {
	switch {
	case s.owner == nil || s.owner.device == d:
		return s.at, nil
	case s.owner.invalid != nil:
		return driver.Pointer{}, s.owner.invalid
	case s.at.Host != nil && d.info.PrivateHostMappings && s.owner.device.index != d.index:
		return driver.Pointer{Host: s.at.Host}, nil
	case s.owner.device.backend == d.backend && (s.at.Host != nil || s.size == 0):
		return s.at, nil
	case s.owner.device.backend == d.backend:
		return s.at, d.checkPeer(s.owner)
	case s.at.Host != nil || s.size == 0:
		return driver.Pointer{Host: s.at.Host}, nil
	default:
		return driver.Pointer{}, invalid("%s cannot reach memory on %s; copy it through the host", d.backend, s.owner.device.backend)
	}
}

func (s *Span) isDeviceOnly() bool { return s.owner != nil && s.owner.deviceOnly }

// holdForExport holds a span of the device's own memory, for an export that needs the capability.
func (d *Device) holdForExport(s Span, c Capability) error {
	if err := d.require(c); err != nil {
		return err
	}
	err := s.Hold()
	switch {
	case err != nil:
		return err
	case s.size == 0:
		err = invalid("the span is empty")
	case s.owner == nil:
		err = invalid("the span is ordinary host memory, such as a Go slice, and was not allocated on the device")
	case s.owner.device != d:
		err = invalid("the span belongs to another open device")
	case s.owner.multicast:
		err = invalid("a multicast span has no memory of its own")
	default:
		return nil
	}
	s.Release()
	return err
}
