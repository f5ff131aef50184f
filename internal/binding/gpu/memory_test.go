//go:build cgo && gpu

package gpu_test

import (
	"context"
	"encoding/hex"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestEveryReferenceAndDescriptorIsGivenBack(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev, peer := r.open(0), r.open(1)
		free, err := dev.FreeMemory()
		require.NoError(t, err)
		live := r.Live()
		for range 64 {
			buffer := testutil.Made(dev.Alloc(device.ShareableMemory, 1))(t)
			phys := testutil.Made(dev.SymPhysAlloc(buffer.Span()))(t)
			flags, err := unix.FcntlInt(phys.Handle().File.Fd(), unix.F_GETFD, 0)
			require.NoError(t, err)
			require.Equal(t, unix.FD_CLOEXEC, flags)
			flat := testutil.Made(peer.SymFlatMap([]device.Handle{phys.Handle()}))(t)
			require.NoError(t, errors.Join(buffer.Close(), phys.Close(), flat.Close()))
		}
		after, err := dev.FreeMemory()
		require.NoError(t, err)
		assert.Equal(t, free, after)
		assert.Equal(t, live, r.Live())
	})
}

func TestExactlyTheMappingsThatWereMadeAreUnmappedOneByOne(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.open(0)
		handle := testutil.Made(dev.SymPhysAlloc(r.alloc(dev, device.ShareableMemory, 1)))(t).Handle()
		handles := []device.Handle{handle, handle, handle, handle}
		r.FailAt(outOfMemory, 3) // the reservation and two mappings come before
		require.ErrorIs(t, testutil.Failure(dev.SymFlatMap(handles)), errs.ErrOutOfMemory)
		assert.Equal(t, 2, r.count(r.symbol("MemUnmap")))

		r.FailAt(outOfMemory)
		require.NoError(t, testutil.Made(dev.SymFlatMap(handles))(t).Close())
		assert.Equal(t, 4, r.count(r.symbol("MemUnmap")))
	})
}

// The simulator refuses fabric handles, as a machine without IMEX does.
func TestShareableMemoryTravelsByDescriptorAndIsProbedByAllocating(t *testing.T) {
	dev := newRig(t, "cuda").open(0)
	buffer := testutil.Made(dev.Alloc(device.ShareableMemory, 1))(t)
	assert.NotNil(t, testutil.Made(dev.SymPhysAlloc(buffer.Span()))(t).Handle().File)
}

func TestSharingThatIsNotPermittedIsOffWithTheReason(t *testing.T) {
	forVendorsWith(t, "HALYARD_SIM_REFUSE=PREFIXMemCreate=800", func(t *testing.T, r *rig) {
		dev := r.open(0)
		assert.Regexp(t, "the driver refuses it: ..MemCreate failed.*code 800", dev.Supports(device.CapVMM).Reason)
		assert.Contains(t, dev.SymMulticastSupported().Reason, "needs vmm")
		r.alloc(dev, device.DeviceMemory, 1)
	})
}

func requireExported(t *testing.T, dev *device.Device, span device.Span) {
	t.Helper()
	want := make([]byte, span.Len())
	for i := range want {
		want[i] = byte(i*7 + 1)
	}
	require.NoError(t, dev.Copy(span, device.SpanOf(want)))
	buf := testutil.Made(dev.ExportDMABuf(span))(t)
	got := make([]byte, buf.Len())
	_, err := buf.File().ReadAt(got, int64(buf.Offset()))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestAnExportBeginsAtTheSpanWhateverThePageSize(t *testing.T) {
	for _, page := range []string{"4096", "65536"} {
		t.Run(page, func(t *testing.T) {
			forVendorsWith(t, "HALYARD_SIM_PAGE_SIZE="+page, func(t *testing.T, r *rig) {
				dev := r.open(0)
				if page != "4096" {
					r.AcceptViolations() // the driver's page is not this host's, and was found by trying
				}
				requireExported(t, dev, r.alloc(dev, device.DeviceMemory, 8))
				requireExported(t, dev, r.alloc(dev, device.DeviceMemory, 1<<20).Slice(200_001, 70_000))
				requireExported(t, dev, r.alloc(dev, device.ShareableMemory, 1<<20).Slice(200_001, 8))
			})
		})
	}
}

// The simulator refuses the PCIe flag, and shareable memory that was not made for RDMA.
func TestEachKindOfMemoryIsExportedOrRefusedBeforeTheDriverIsCalled(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.open(0)
		managed, pinned := r.alloc(dev, device.ManagedMemory, 8), r.alloc(dev, device.PinnedMemory, 8)
		r.Trace()
		require.ErrorIs(t, testutil.Failure(dev.ExportDMABuf(managed)), errs.ErrInvalidArgument)
		if r.backend == "maca" {
			require.ErrorIs(t, testutil.Failure(dev.ExportDMABuf(pinned)), errs.ErrNotSupported)
		}
		assert.Empty(t, r.Calls())
		if r.backend == "cuda" {
			requireExported(t, dev, pinned)
			handle := testutil.Made(dev.SymPhysAlloc(r.alloc(dev, device.ShareableMemory, 1)))(t).Handle()
			flat := testutil.Made(dev.SymFlatMap([]device.Handle{handle, handle}))(t)
			requireExported(t, dev, flat.Span().Slice(flat.Stride()-4, 8))
		}
	})
}

func TestRegistrationsAreByteRangesAndCounted(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev, other := r.open(0), r.open(1)
		memory := make([]byte, 256)
		r.Trace()
		first := testutil.Made(dev.HostRegister(device.SpanOf(memory[1:100])))(t)
		neighbour := testutil.Made(dev.HostRegister(device.SpanOf(memory[100:])))(t)
		again := testutil.Made(other.HostRegister(device.SpanOf(memory[1:100])))(t)
		testutil.Refused(t, testutil.Failure(dev.HostRegister(device.SpanOf(memory[99:101]))), errs.ErrBusy, "overlap")
		require.ErrorIs(t, testutil.Failure(dev.HostRegister(r.alloc(dev, device.PinnedMemory, 8))), errs.ErrInvalidArgument)
		require.NoError(t, errors.Join(first.Close(), neighbour.Close()))
		assert.Equal(t, 1, r.Live()["registration"])

		stream := testutil.Made(other.NewStream())(t)
		word := again.Span().Slice(int(-again.Span().UnsafeAddress()%8), 8)
		require.NoError(t, errors.Join(stream.WriteValue(word, 0x0101010101010101), stream.Wait(t.Context())))
		assert.Equal(t, repeat(1, 8), memory[8:16])
	})
}

func importAndFill(context.Context) error {
	dev, err := device.Open(os.Getenv("BACKEND"), 1, device.Options{})
	if err != nil {
		return err
	}
	bytes, _ := hex.DecodeString(os.Getenv("HANDLE"))
	first, firstErr := dev.ImportIPC(device.Handle{Kind: device.IPCHandle, Bytes: bytes})
	second, secondErr := dev.ImportIPC(device.Handle{Kind: device.IPCHandle, Bytes: bytes})
	if err := errors.Join(firstErr, secondErr); err != nil {
		return err
	}
	return errors.Join(first.Close(), dev.Fill(second.Span(), 9), second.Close(), dev.Close())
}

func TestAnIPCHandleKeepsItsOffsetAndWorksInItsOwnProcess(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.open(0)
		span := r.alloc(dev, device.DeviceMemory, 4096)
		require.NoError(t, dev.Fill(span, 0))
		export := testutil.Made(dev.ExportIPC(span.Slice(1001, 2)))(t)
		handle := export.Handle()
		testutil.Start(t, "import", []string{"BACKEND=" + r.backend, "HANDLE=" + hex.EncodeToString(handle.Bytes)}).Finish(0)
		assert.Equal(t, []byte{0, 9, 9, 0}, testutil.Read(t, dev, span.Slice(1000, 4)))

		peer := r.open(2)
		local := testutil.Made(peer.ImportIPC(handle))(t)
		require.NoError(t, errors.Join(peer.Fill(local.Span(), 5), local.Close(), export.Close()))
		assert.Equal(t, []byte{0, 5, 5, 0}, testutil.Read(t, dev, span.Slice(1000, 4)))
		require.ErrorIs(t, testutil.Failure(peer.ImportIPC(handle)), errs.ErrClosed)

		others := []device.Span{r.alloc(dev, device.ShareableMemory, 1), r.alloc(dev, device.ManagedMemory, 1)}
		r.Trace()
		for _, span := range others {
			testutil.Refused(t, testutil.Failure(dev.ExportIPC(span)), errs.ErrInvalidArgument, "plain device memory")
		}
		assert.Empty(t, r.Calls())
	})
}

func TestAnotherDevicesMemoryIsRefusedWhereTheDriverWouldFault(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev, peer := r.open(3), r.open(4)
		near, far := r.alloc(dev, device.DeviceMemory, 8), r.alloc(peer, device.DeviceMemory, 8)
		testutil.Refused(t, dev.Copy(near, far), errs.ErrInvalidArgument, "EnablePeerAccess")
		testutil.Refused(t, dev.Copy(near, r.alloc(peer, device.ShareableMemory, 8)), errs.ErrInvalidArgument, "not mapped for device 3")
		testutil.Refused(t, dev.Fill(far, 1), errs.ErrInvalidArgument, "EnablePeerAccess")
		require.NoError(t, errors.Join(dev.EnablePeerAccess(peer), dev.EnablePeerAccess(peer), dev.Fill(far, 1)))
		assert.Equal(t, repeat(1, 8), testutil.Read(t, peer, far))
	})
}

// A registration dies with the context that made it.
func TestASharedRegistrationOutlivesTheDeviceThatMadeIt(t *testing.T) {
	r := newRig(t, "cuda")
	dev, other, memory := r.open(0), r.open(1), device.SpanOf(make([]byte, 256))
	first, second := testutil.Made(dev.HostRegister(memory))(t), testutil.Made(other.HostRegister(memory))(t)
	contexts := r.Live()["context"]
	require.NoError(t, errors.Join(first.Close(), dev.Close()))
	assert.Equal(t, contexts, r.Live()["context"])
	require.NoError(t, second.Close())
	assert.Equal(t, contexts-1, r.Live()["context"])
}

func TestABlockingCopyHasEndedEvenIfItsWaitFails(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		const size, outOfMemory = 32 << 20, 2
		dev := r.open(0)
		from, to := r.alloc(dev, device.DeviceMemory, size), r.alloc(dev, device.PinnedMemory, size)
		view, err := device.UnsafeSlice[byte](to)
		require.NoError(t, err)
		require.NoError(t, dev.Fill(from, 7))
		r.FailOnce(outOfMemory, r.symbol("StreamSynchronize"))
		require.ErrorIs(t, dev.Copy(to, from), errs.ErrOutOfMemory)
		assert.EqualValues(t, 7, view[size-1])
	})
}
