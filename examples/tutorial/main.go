// Tutorial is the program of docs/tutorial.md. It registers host memory, exports a DMA-buf,
// maps symmetric and multicast memory, and registers a window.
//
//	halyard run --np 2 -- go run ./examples/tutorial
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/symmem"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	rank, err := halyard.Init(ctx, halyard.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rank.Close()) }()

	for _, step := range []struct {
		name string
		run  func(context.Context, *halyard.Rank) (string, error)
	}{
		{"host memory", registerHostMemory},
		{"DMA-buf", exportDMABuf},
		{"symmetric memory", mapSymmetricMemory},
		{"multicast", writeByMulticast},
		{"window", registerWindow},
	} {
		result, err := step.run(ctx, rank)
		if errors.Is(err, errs.ErrNotSupported) {
			result = "skipped: " + err.Error()
		} else if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		if rank.Job.Rank() == 0 {
			fmt.Printf("%s: %s\n", step.name, result)
		}
	}
	return nil
}

func registerHostMemory(ctx context.Context, rank *halyard.Rank) (_ string, err error) {
	dev := rank.Device
	values := []int32{1, 2, 3, 4}
	pinned, err := dev.HostRegister(device.SpanOf(values))
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, pinned.Close()) }()
	buffer, err := dev.Alloc(device.DeviceMemory, pinned.Span().Len())
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, buffer.Close()) }()
	stream, err := dev.NewStream()
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, stream.Close()) }()

	if err := stream.Copy(buffer.Span(), pinned.Span()); err != nil {
		return "", err
	}
	if err := stream.Wait(ctx); err != nil {
		return "", err
	}
	return verify(dev, buffer.Span(), values)
}

func exportDMABuf(_ context.Context, rank *halyard.Rank) (_ string, err error) {
	dev := rank.Device
	buffer, err := dev.Alloc(device.ShareableMemory, 1<<20)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, buffer.Close()) }()
	dmabuf, err := dev.ExportDMABuf(buffer.Span().Slice(100, 1000))
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, dmabuf.Close()) }()

	// A NIC would be given dmabuf.File(), with this offset and length.
	return fmt.Sprintf("%d bytes at offset %d of the descriptor", dmabuf.Len(), dmabuf.Offset()), nil
}

func mapSymmetricMemory(ctx context.Context, rank *halyard.Rank) (_ string, err error) {
	dev := rank.Device
	me, size := rank.Job.Rank(), rank.Job.Size()
	memory, err := symmem.Alloc(ctx, rank.Job, dev, 4*size, symmem.Options{})
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, memory.Close()) }()

	mine := device.SpanOf([]int32{int32(100 + me)})
	for peer := range size {
		if err := dev.Copy(memory.Peer(peer).Slice(4*me, 4), mine); err != nil {
			return "", err
		}
	}
	if err := memory.Barrier(ctx, nil); err != nil {
		return "", err
	}

	want := make([]int32, size)
	for peer := range want {
		want[peer] = int32(100 + peer)
	}
	return verify(dev, memory.Local(), want)
}

func writeByMulticast(ctx context.Context, rank *halyard.Rank) (_ string, err error) {
	dev := rank.Device
	options := symmem.Options{Multicast: symmem.MulticastRequired}
	memory, err := symmem.Alloc(ctx, rank.Job, dev, 12, options)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, memory.Close()) }()

	values := []int32{7, 8, 9}
	if memory.Rank() == memory.Size()-1 {
		if err := dev.Copy(memory.Multicast(), device.SpanOf(values)); err != nil {
			return "", err
		}
	}
	if err := memory.Barrier(ctx, nil); err != nil {
		return "", err
	}
	return verify(dev, memory.Local(), values)
}

func registerWindow(ctx context.Context, rank *halyard.Rank) (_ string, err error) {
	dev, comm := rank.Device, rank.Comm
	buffer, err := comm.MemAlloc(2 << 20)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, buffer.Close()) }()
	window, err := comm.WindowRegister(ctx, buffer.Span(), ccl.WindowOptions{})
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, window.Close()) }()

	span := buffer.Span().Slice(0, 8)
	if err := dev.Copy(span, device.SpanOf([]int32{1, 10})); err != nil {
		return "", err
	}
	if err := comm.AllReduce(ctx, span, span, ccl.Int32, ccl.Sum, nil); err != nil {
		return "", err
	}
	return verify(dev, span, []int32{int32(comm.Size()), int32(10 * comm.Size())})
}

// verify copies device memory to the host, compares it with want, and describes it.
func verify(dev *device.Device, span device.Span, want []int32) (string, error) {
	got := make([]int32, len(want))
	if err := dev.Copy(device.SpanOf(got), span); err != nil {
		return "", err
	}
	if !slices.Equal(got, want) {
		return "", fmt.Errorf("the device holds %v, want %v", got, want)
	}
	return fmt.Sprintf("%s:%d holds %v", dev.Backend(), dev.Index(), got), nil
}
