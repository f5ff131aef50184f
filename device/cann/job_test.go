//go:build cgo && gpu

package cann_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cann"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

const size = 5000

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// asRank runs one of two ranks, each a process with a card of its own, which must leave nothing behind.
func asRank(ctx context.Context, run func(*job.Group, *device.Device)) error {
	group := must(job.Join(ctx, job.Options{}))
	dev := must(device.Open(cann.Name, group.Rank(), device.Options{}))
	run(group, dev)
	check(errors.Join(dev.Close(), group.Close()))
	s := must(sim.Control(cann.Name))
	fmt.Print(s.Live(), s.Violations())
	return nil
}

func expectFilled(dev *device.Device, span device.Span, value int) {
	got := make([]byte, span.Len())
	check(dev.Copy(device.SpanOf(got), span))
	if !bytes.Equal(got, bytes.Repeat([]byte{byte(value)}, len(got))) {
		panic(fmt.Sprint("not all bytes are ", value))
	}
}

// transfer has each rank write to the other's plain and shareable memory, and prints the paths.
func transfer(ctx context.Context) error {
	return asRank(ctx, func(group *job.Group, dev *device.Device) {
		engine := must(p2p.Open(p2p.Options{}))
		kinds := []device.MemoryKind{device.PinnedMemory, device.DeviceMemory, device.ShareableMemory}
		sources, targets := map[device.MemoryKind]*p2p.Region{}, map[device.MemoryKind]*p2p.Region{}
		for _, kind := range kinds {
			source, target := must(dev.Alloc(kind, size)), must(dev.Alloc(kind, size))
			defer func() { check(errors.Join(source.Close(), target.Close())) }()
			sources[kind] = must(engine.Register(source.Span(), p2p.RegionOptions{}))
			targets[kind] = must(engine.Register(target.Span(), p2p.RegionOptions{Name: kind.String(), Access: p2p.ReadWrite}))
			check(dev.Fill(source.Span(), byte(10*group.Rank()+int(kind))))
		}
		other := 1 - group.Rank()
		peer := must(engine.AddPeer(must(group.AllGather(ctx, engine.Metadata()))[other]))
		for _, from := range kinds[:2] {
			for _, to := range kinds[1:] {
				key := must(peer.Key(to.String()))
				check(peer.Write(ctx, p2p.Piece{Local: sources[from], Remote: key, Len: size}))
				check(group.Barrier(ctx))
				expectFilled(dev, targets[to].Span(), 10*other+int(from))
				check(group.Barrier(ctx))
				fmt.Print(must(peer.Route(ctx, sources[from], key)).Path, " ")
			}
		}
		check(group.Barrier(ctx))
		for _, kind := range kinds {
			check(errors.Join(sources[kind].Close(), targets[kind].Close()))
		}
		check(errors.Join(group.Barrier(ctx), engine.Close()))
	})
}

func TestAnEngineAdmitsItsPeer(t *testing.T) {
	for _, rank := range testutil.StartJob(t, "transfer", 2) {
		assert.Equal(t, "rings mapped ipc mapped map[] []", rank.Finish(0))
	}
}

func TestWithoutAdmissionAnEngineUsesFrames(t *testing.T) {
	for _, rank := range testutil.StartJob(t, "transfer", 2, "HALYARD_SIM_REFUSE=aclrtIpcMemSetImportPid,aclrtMemSetPidToShareableHandle") {
		assert.Equal(t, "rings rings rings rings map[] []", rank.Finish(0))
	}
}

// put has each rank put half of its segment into the other's from a stream, and prints whether the route is flat.
func put(ctx context.Context) error {
	return asRank(ctx, func(group *job.Group, dev *device.Device) {
		segment, stream, other := must(rma.Alloc(ctx, group, dev, 2*size, rma.Options{})), must(dev.NewStream()), 1-group.Rank()
		check(stream.Fill(segment.Local().Slice(0, size), byte(1+group.Rank())))
		check(segment.PutSignal(ctx, other, rma.Piece{RemoteOffset: size, Len: size}, rma.Signal{Add: 1}, stream))
		check(errors.Join(segment.WaitValue(ctx, other, 0, 1, stream), stream.Wait(ctx)))
		expectFilled(dev, segment.Local().Slice(size, size), 1+other)
		fmt.Print(must(segment.Route(ctx, other)).Flat, " ")
		check(errors.Join(group.Barrier(ctx), segment.Drain(ctx), stream.Close(), segment.Close()))
	})
}

func TestASegmentAdmitsItsRanks(t *testing.T) {
	for setting, want := range map[string]string{"HALYARD_SIM_OFF=": "true map[] []", "HALYARD_SIM_OFF=vmm": "false map[] []"} {
		for _, rank := range testutil.StartJob(t, "put", 2, setting) {
			assert.Equal(t, want, rank.Finish(0))
		}
	}
}
