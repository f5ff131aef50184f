package device_test

import (
	"math"
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestCopyAndFillFollowAModelInEveryKindOfMemory(t *testing.T) {
	dev, _ := openWatched(t)
	stream := testutil.Made(dev.NewStream())(t)
	const size = 40_001
	spans := []device.Span{device.SpanOf(make([]byte, size))}
	for _, kind := range []device.MemoryKind{device.DeviceMemory, device.PinnedMemory, device.ManagedMemory, device.ShareableMemory} {
		spans = append(spans, alloc(t, dev, kind, size))
		assert.Equal(t, kind, spans[len(spans)-1].Kind())
	}
	models := make([][]byte, len(spans))
	for i, span := range spans {
		models[i] = testutil.Read(t, dev, span)
	}
	rapid.Check(t, func(r *rapid.T) {
		var queue interface {
			Copy(dst, src device.Span) error
			Fill(dst device.Span, value byte) error
		} = dev
		if rapid.Bool().Draw(r, "on a stream") {
			queue = stream
		}
		order := rapid.Permutation([]int{0, 1, 2, 3, 4}).Draw(r, "order")
		for i, from := range order[1:] {
			length, value := rapid.IntRange(0, size).Draw(r, "length"), rapid.Byte().Draw(r, "value")
			at := rapid.SliceOfN(rapid.IntRange(0, size-length), 3, 3).Draw(r, "offsets")
			require.NoError(r, queue.Fill(spans[from].Slice(at[0], length), value))
			require.NoError(r, queue.Copy(spans[order[i]].Slice(at[1], length), spans[from].Slice(at[2], length)))
			copy(models[from][at[0]:], repeat(value, length))
			copy(models[order[i]][at[1]:], models[from][at[2]:at[2]+length])
		}
		require.NoError(r, stream.Wait(t.Context()))
		for i, span := range spans {
			require.Equal(r, models[i], testutil.Read(t, dev, span))
		}
	})
}

func TestBadMemoryArgumentsAreRefused(t *testing.T) {
	dev, _ := openWatched(t)
	span := alloc(t, dev, device.DeviceMemory, 100)
	for text, err := range map[string]error{
		"-1 is negative":                      testutil.Failure(dev.Alloc(device.DeviceMemory, -1)),
		"MemoryKind(9) is not a kind":         testutil.Failure(dev.Alloc(9, 1)),
		"use a Go slice":                      testutil.Failure(dev.Alloc(device.HostMemory, 1)),
		"not the address of":                  testutil.Failure(dev.WrapPointer(device.DeviceMemory, 0, 1)),
		"has 100 bytes and the source 1":      dev.Copy(span, device.SpanOf([]byte{1})),
		"overlap":                             dev.Copy(span.Slice(0, 50), span.Slice(49, 50)),
		"2 bytes at offset 99 are outside":    dev.Fill(span.Slice(99, 2).Slice(0, 0), 0),
		"at offset -1":                        span.Slice(-1, 1).Err(),
		"bytes at offset 1 are outside":       span.Slice(1, math.MaxInt).Err(),
		"whole, aligned elements of float32":  testutil.Failure(device.UnsafeSlice[float32](span.Slice(2, 8))),
		"device memory; allocate it as share": testutil.Failure(dev.SymPhysAlloc(span)),
		"a Go slice":                          testutil.Failure(dev.SymPhysAlloc(device.SpanOf([]byte{1}))),
	} {
		testutil.Refused(t, err, errs.ErrInvalidArgument, text)
	}
	for _, size := range []int{1 << 50, math.MaxInt} {
		require.ErrorIs(t, testutil.Failure(dev.Alloc(device.ShareableMemory, size)), errs.ErrOutOfMemory)
		require.ErrorIs(t, testutil.Failure(dev.Alloc(device.DeviceMemory, size)), errs.ErrOutOfMemory)
	}
}

func TestAClosedBufferRefusesItsSpansButLivesForItsBorrowers(t *testing.T) {
	dev, watched := openWatched(t)
	buffer := testutil.Made(dev.Alloc(device.DeviceMemory, 8))(t)
	borrowed := testutil.Made(dev.Borrow(buffer.Span().Slice(4, 4)))(t)
	require.NoError(t, buffer.Close())
	testutil.Refused(t, dev.Fill(buffer.Span(), 1), errs.ErrClosed, "the buffer is closed")
	require.NoError(t, dev.Fill(borrowed.Span(), 1))
	assert.Equal(t, 1, watched.Live()["allocation"])
	require.NoError(t, borrowed.Close())
	assert.Zero(t, watched.Live()["allocation"])
}

func TestForeignPointers(t *testing.T) {
	dev, _ := openWatched(t)
	theirs := alloc(t, dev, device.ShareableMemory, 64)
	wrapped := testutil.Made(dev.WrapPointer(device.ShareableMemory, theirs.UnsafeAddress()+16, 8))(t)
	require.NoError(t, dev.Fill(wrapped.Span(), 7))
	assert.Equal(t, 16, testutil.Made(dev.SymPhysAlloc(wrapped.Span()))(t).Offset())
	require.NoError(t, wrapped.Close())
	assert.Equal(t, repeat(7, 8), testutil.Read(t, dev, theirs.Slice(16, 8)), "closing frees nothing")

	freed := 0
	adopted := testutil.Made(dev.WrapPointer(device.DeviceMemory, theirs.UnsafeAddress(), 8))(t)
	adopted.OnRelease(func() error { freed++; return nil })
	require.NoError(t, adopted.Close())
	require.NoError(t, adopted.Close())
	assert.Equal(t, 1, freed)
}

// discrete is a backend whose memory the CPU is not to touch.
type discrete struct{ driver.Driver }

func (discrete) Name() string { return "discrete" }

func (discrete) Devices() ([]driver.Info, error) { return make([]driver.Info, 1), nil }

func TestMemoryOfAnotherBackend(t *testing.T) {
	cpu, gpu := testutil.Open(t, host.Driver(), 0), testutil.Open(t, discrete{host.Driver()}, 0)
	near, far := alloc(t, cpu, device.DeviceMemory, 8), alloc(t, gpu, device.ShareableMemory, 8)
	require.NoError(t, gpu.Copy(far, near))
	testutil.Refused(t, cpu.Copy(near, far), errs.ErrInvalidArgument, "host cannot reach memory on discrete")
	testutil.Refused(t, testutil.Failure(device.UnsafeSlice[byte](far)), errs.ErrInvalidArgument, "the CPU cannot reach")
	handle := testutil.Made(gpu.SymPhysAlloc(far))(t).Handle()
	testutil.Refused(t, testutil.Failure(cpu.SymFlatMap([]device.Handle{handle})), errs.ErrInvalidArgument, `from backend "discrete"`)
}

func TestHostRegisterTracksBytesNotPages(t *testing.T) {
	dev, watched := openWatched(t)
	other := testutil.Open(t, watched, 0)
	memory := make([]byte, 3*os.Getpagesize())
	first := testutil.Made(dev.HostRegister(device.SpanOf(memory[3:100])))(t)
	testutil.Made(dev.HostRegister(device.SpanOf(memory[100:])))(t)
	testutil.Refused(t, testutil.Failure(other.HostRegister(device.SpanOf(memory[:4]))), errs.ErrBusy, "overlap the 97 registered")

	again := testutil.Made(other.HostRegister(device.SpanOf(memory[3:100])))(t)
	require.NoError(t, first.Close())
	assert.Equal(t, 2, watched.Live()["registration"], "the second user keeps it")
	assert.Equal(t, uintptr(unsafe.Pointer(&memory[3])), again.Span().UnsafeAddress())
	require.NoError(t, other.Fill(again.Span(), 9))
	assert.Equal(t, []byte{0, 9}, memory[2:4])

	testutil.Refused(t, testutil.Failure(dev.HostRegister(alloc(t, dev, device.PinnedMemory, 8))), errs.ErrInvalidArgument, "reaches already")
	testutil.Refused(t, testutil.Failure(dev.HostRegister(device.Span{})), errs.ErrInvalidArgument, "empty")
	watched.FailOnce("HostDevicePointer")
	require.ErrorIs(t, testutil.Failure(dev.HostRegister(device.SpanOf(memory[:3]))), errs.ErrOutOfMemory)
	assert.Equal(t, 2, watched.Live()["registration"])
}
