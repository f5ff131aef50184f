package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	layouts "github.com/halyard/halyard/internal/verify/workload"
	"github.com/halyard/halyard/job"
)

// plainCommand is one rank of a baseline for halyard bench kv, which moves as many
// bytes in the same kind of memory, with no library.
const plainCommand = "plain"

func newPlainCommand() *cobra.Command {
	return &cobra.Command{
		Use: plainCommand + " copy|stream BYTES WARMUPS ITERATIONS", Hidden: true, Args: cobra.ExactArgs(4),
		RunE: func(command *cobra.Command, args []string) (err error) {
			var w workload
			for i, number := range []*int{&w.bytes, &w.warmups, &w.iterations} {
				*number, err = strconv.Atoi(args[1+i])
				if err != nil {
					return err
				}
			}
			group, err := job.Join(command.Context(), job.Options{})
			if err != nil {
				return err
			}
			microseconds, err := runPlain(command.Context(), group, args[0] == "stream", kvPieces, w)
			if err == nil && group.Rank() == 0 {
				err = printTime(command, microseconds)
			}
			return errors.Join(err, group.Close())
		},
	}
}

// runPlain copies scattered pieces on rank 0, or streams their total as one piece to rank 1.
func runPlain(ctx context.Context, group *job.Group, streamed bool, pieces int, w workload) (microseconds float64, err error) {
	layout, receiver := layouts.NewScatter(pieces, w.bytes), 0
	if streamed {
		layout, receiver = layouts.NewScatter(1, pieces*w.bytes), 1
	} else if group.Rank() != 0 {
		return 0, group.Barrier(ctx)
	}
	dev, err := device.Open(host.Name, 0, device.Options{})
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	size, verifier := layout.PoolBytes(), layouts.NewVerifier(dev)
	buffer, err := dev.Alloc(device.ShareableMemory, 2*size)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, buffer.Close()) }()
	pools, err := device.UnsafeSlice[byte](buffer.Span())
	if err != nil {
		return 0, err
	}
	const seed = 1
	source, destination := pools[:size], pools[size:]
	if err := errors.Join(verifier.LoadSource(layout, device.SpanOf(source), seed), verifier.LoadDestination(layout, device.SpanOf(destination), seed)); err != nil {
		return 0, err
	}
	move := func() error {
		for piece := range layout.Pieces() {
			from, to := layout.Offsets(piece)
			copy(destination[to:], source[from:from+layout.Size])
		}
		return nil
	}
	if streamed {
		conn, err := connect(ctx, group)
		if err != nil {
			return 0, err
		}
		defer conn.Close() //nolint:errcheck // every byte has been acknowledged
		move = streamer(conn, group.Rank(), source, destination)
	}
	microseconds, err = w.time(move)
	if err != nil {
		return 0, err
	}
	if group.Rank() == receiver {
		if wrong, err := verifier.CountUndelivered(layout, device.SpanOf(destination), seed); err != nil || wrong > 0 {
			return 0, errors.Join(err, fmt.Errorf("%d bytes are wrong", wrong))
		}
	}
	return microseconds, group.Barrier(ctx)
}

func (w workload) time(once func() error) (microseconds float64, err error) {
	var start time.Time
	for i := 0; i < w.warmups+w.iterations && err == nil; i++ {
		if i == w.warmups {
			start = time.Now()
		}
		err = once()
	}
	return float64(time.Since(start)) / float64(time.Microsecond) / float64(w.iterations), err
}

// streamer returns a rank's part in one transfer, which a byte acknowledges.
func streamer(conn net.Conn, rank int, source, destination []byte) func() error {
	acknowledgement := make([]byte, 1)
	return func() error {
		if rank == 0 {
			if _, err := conn.Write(source); err != nil {
				return err
			}
			_, err := io.ReadFull(conn, acknowledgement)
			return err
		}
		if _, err := io.ReadFull(conn, destination); err != nil {
			return err
		}
		_, err := conn.Write(acknowledgement)
		return err
	}
}

func connect(ctx context.Context, group *job.Group) (net.Conn, error) {
	if group.Rank() == 0 {
		address, err := group.Broadcast(ctx, nil, 1)
		if err != nil {
			return nil, err
		}
		return net.Dial("tcp", string(address))
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer listener.Close() //nolint:errcheck // it has served
	if _, err := group.Broadcast(ctx, []byte(listener.Addr().String()), 1); err != nil {
		return nil, err
	}
	return listener.Accept()
}
