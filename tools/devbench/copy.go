//go:build cgo && gpu

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cli/cmdline"
)

const (
	largestCopy   = 64 << 20
	batchPieces   = 256
	copyRounds    = 5
	shortestRound = 20 * time.Millisecond
)

var copySizes = []int{64 << 10, 1 << 20, largestCopy}

func newCopyCommand() *cobra.Command {
	var backend string
	command := &cobra.Command{
		Use:   "copy",
		Short: "Measure the bandwidth of copies, and verify their data",
		Args:  cmdline.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			r, err := openFixture(backend)
			if err != nil {
				return err
			}
			return errors.Join(r.printCopies(command.Context(), command.OutOrStdout()), r.Close())
		},
	}
	command.Flags().StringVar(&backend, "backend", cuda.Name, "measure backend `B`")
	return command
}

// route is one kind of copy, between spans of the largest size.
type route struct {
	name     string
	dst, src device.Span
	pieces   int
}

func (r *fixture) routes() ([]route, error) {
	first, firstErr := r.alloc(device.DeviceMemory, largestCopy)
	second, secondErr := r.alloc(device.DeviceMemory, largestCopy)
	pinned, pinnedErr := r.alloc(device.PinnedMemory, largestCopy)
	pageable := device.SpanOf(make([]byte, largestCopy))
	return []route{
		{"pinned to device", first, pinned, 1},
		{"device to pinned", pinned, first, 1},
		{"pageable to device", first, pageable, 1},
		{"device to pageable", pageable, first, 1},
		{"device to device", second, first, 1},
		{fmt.Sprintf("device to device, batch of %d", batchPieces), second, first, batchPieces},
	}, errors.Join(firstErr, secondErr, pinnedErr)
}

func (r *fixture) printCopies(ctx context.Context, w io.Writer) error {
	routes, err := r.routes()
	if err != nil {
		return err
	}
	r.printHeading(w, fmt.Sprintf("Verified stream copies, median of %d rounds,", copyRounds))
	fmt.Fprintln(w, "| Copy | Size | µs | GB/s |\n| --- | ---: | ---: | ---: |")
	random := rand.NewChaCha8([32]byte{})
	for _, route := range routes {
		for _, size := range copySizes {
			data := make([]byte, size)
			_, _ = random.Read(data) // it cannot fail
			seconds, err := r.measureCopy(ctx, route, data)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", route.name, format.Size(size), err)
			}
			fmt.Fprintf(w, "| %s | %s | %.1f | %.2f |\n", route.name, format.Size(size), seconds*1e6, float64(size)/seconds/1e9)
		}
	}
	return nil
}

// measureCopy returns the seconds for one copy of the data, once it has seen it arrive.
func (r *fixture) measureCopy(ctx context.Context, route route, data []byte) (float64, error) {
	dst, src := route.dst.Slice(0, len(data)), route.src.Slice(0, len(data))
	if err := errors.Join(r.device.Fill(dst, 0), r.device.Copy(src, device.SpanOf(data))); err != nil {
		return 0, err
	}
	// The pieces land in reverse, so that a driver cannot join them into one copy.
	pieces, length := make([]device.Piece, route.pieces), len(data)/route.pieces
	want, got := make([]byte, len(data)), make([]byte, len(data))
	for i := range pieces {
		from, to := i*length, len(data)-(i+1)*length
		pieces[i] = device.Piece{Dst: dst.Slice(to, length), Src: src.Slice(from, length)}
		copy(want[to:to+length], data[from:])
	}
	queue := func() error { return r.stream.CopyBatch(pieces) }
	if route.pieces == 1 {
		queue = func() error { return r.stream.Copy(dst, src) }
	}
	seconds, err := r.timeQueued(ctx, queue)
	if err == nil {
		err = r.device.Copy(device.SpanOf(got), dst)
	}
	if err == nil && !bytes.Equal(got, want) {
		err = errors.New("wrong data arrived")
	}
	return seconds, err
}

// timeQueued doubles the repeats until a round is long enough to hide the final wait.
func (r *fixture) timeQueued(ctx context.Context, queue func() error) (float64, error) {
	var seconds []float64
	for repeats := 1; len(seconds) < copyRounds; {
		start := time.Now()
		for range repeats {
			if err := queue(); err != nil {
				return 0, err
			}
		}
		if err := r.stream.Wait(ctx); err != nil {
			return 0, err
		}
		if elapsed := time.Since(start); elapsed < shortestRound {
			repeats *= 2
		} else {
			seconds = append(seconds, elapsed.Seconds()/float64(repeats))
		}
	}
	return median(seconds), nil
}
