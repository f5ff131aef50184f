package p2p_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// In every benchmark the target is another process.
var benchSetups = []setup{mapped, attached, rings, sockets}

// beside runs ours and plain in turns, and reports our speed and its ratio to plain's.
func beside(b *testing.B, bytes int, ours, plain func()) {
	b.Helper()
	var spent [2]time.Duration
	ours()
	plain()
	for b.Loop() {
		for i, run := range [...]func(){ours, plain} {
			start := time.Now()
			run()
			spent[i] += time.Since(start)
		}
	}
	b.ReportMetric(float64(spent[0])/float64(b.N), "ns/op")
	b.ReportMetric(float64(bytes*b.N)/float64(spent[0]), "GB/s")
	b.ReportMetric(float64(spent[1])/float64(spent[0]), "x-plain")
}

// plainly returns the simplest way to move the same bytes: on shm a loop of copies in one
// process, and on tcp one stream from a flat buffer into another process's.
func plainly(b *testing.B, s setup, op p2p.Op, pieces []p2p.Piece) func() {
	b.Helper()
	local := testutil.Must(device.UnsafeSlice[byte](s.local.allocator(b)(pieces[0].Remote.Len())))(b)
	copy(local, random(1, len(local)))
	if s.path == p2p.Sockets {
		return plainStream(b, local, len(pieces)*pieces[0].Len/len(local))
	}
	remote := testutil.Must(device.UnsafeSlice[byte](s.remote.allocator(b)(len(local))))(b)
	copy(remote, local)
	copies := make([][2][]byte, len(pieces))
	for i, p := range pieces {
		copies[i] = [2][]byte{remote[p.RemoteOffset:][:p.Len], local[p.LocalOffset:][:p.Len]}
		if op == p2p.Read {
			slices.Reverse(copies[i][:])
		}
	}
	return func() {
		for _, c := range copies {
			copy(c[0], c[1])
		}
	}
}

func plainStream(b *testing.B, data []byte, times int) func() {
	b.Helper()
	sink := testutil.Start(b, "sink", []string{fmt.Sprint("SINK=", len(data), " ", times)})
	conn := testutil.Made(net.Dial("tcp", sink.Line()))(b)
	return func() {
		for range times {
			testutil.Must(conn.Write(data))(b)
		}
		testutil.Must(conn.Read(make([]byte, 1)))(b)
	}
}

func runSink(context.Context) error {
	var size, times int
	if _, err := fmt.Sscan(os.Getenv("SINK"), &size, &times); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	conn, err := listener.Accept()
	for room, n := make([]byte, size), 1; err == nil; n++ {
		_, err = io.ReadFull(conn, room)
		if err == nil && n%times == 0 {
			_, err = conn.Write(room[:1])
		}
	}
	return err
}

func eachWay(b *testing.B, size int, bench func(b *testing.B, s setup, op p2p.Op, local *p2p.Region, w *worker)) {
	b.Helper()
	for _, s := range benchSetups {
		for _, op := range []p2p.Op{p2p.Write, p2p.Read} {
			b.Run(s.name+"/"+op.String(), func(b *testing.B) {
				here, w := withTarget(b, s, size)
				local := here.holding(random(1, size))
				require.Equal(b, s.path, testutil.Must(w.peer.Route(b.Context(), local, w.pool))(b).Path)
				bench(b, s, op, local, w)
			})
		}
	}
}

// BenchmarkKVCache moves 100,000 scattered pieces of 1 KiB as one transfer.
func BenchmarkKVCache(b *testing.B) {
	eachWay(b, kvPieces*kib, func(b *testing.B, s setup, op p2p.Op, local *p2p.Region, w *worker) {
		b.Helper()
		pieces := scattered(local, w.pool, kvPieces, kib)
		beside(b, kvPieces*kib, repost(b, testutil.Must(w.peer.Prepare(op, pieces))(b)), plainly(b, s, op, pieces))
		w.holds(written(pieces, contentOf(b, local.Span())))
	})
}

// BenchmarkKVCachePost is how long its caller is held up.
func BenchmarkKVCachePost(b *testing.B) {
	eachWay(b, kvPieces*kib, func(b *testing.B, _ setup, op p2p.Op, local *p2p.Region, w *worker) {
		b.Helper()
		pieces, transfer := scattered(local, w.pool, kvPieces, kib), testutil.Must(w.peer.Prepare(op, nil))(b)
		var preparing, posting time.Duration
		for b.Loop() {
			start := time.Now()
			require.NoError(b, transfer.Reset(op, pieces))
			prepared := time.Now()
			require.NoError(b, transfer.Post(p2p.PostOptions{}))
			preparing, posting = preparing+prepared.Sub(start), posting+time.Since(prepared)
			require.NoError(b, transfer.Wait(b.Context()))
		}
		b.ReportMetric(float64(preparing.Microseconds())/float64(b.N), "us/prepare")
		b.ReportMetric(float64(posting.Microseconds())/float64(b.N), "us/post")
	})
}

// BenchmarkMiB moves the same 1 MiB 64 times, with all the transfers in flight.
func BenchmarkMiB(b *testing.B) {
	eachWay(b, mib, func(b *testing.B, s setup, op p2p.Op, local *p2p.Region, w *worker) {
		b.Helper()
		pieces := slices.Repeat([]p2p.Piece{whole(local, w.pool)}, 64)
		transfers, ctx := make([]*p2p.Transfer, len(pieces)), b.Context()
		for i := range transfers {
			transfers[i] = testutil.Must(w.peer.Prepare(op, pieces[:1]))(b)
		}
		beside(b, len(pieces)*mib, func() {
			for _, transfer := range transfers {
				require.NoError(b, transfer.Post(p2p.PostOptions{}))
			}
			for _, transfer := range transfers {
				require.NoError(b, transfer.Wait(ctx))
			}
		}, plainly(b, s, op, pieces))
		w.holds(contentOf(b, local.Span()))
	})
}

// Benchmark8Bytes is the time from a post until it is done.
func Benchmark8Bytes(b *testing.B) {
	eachWay(b, 8, func(b *testing.B, _ setup, op p2p.Op, local *p2p.Region, w *worker) {
		b.Helper()
		run := repost(b, testutil.Must(w.peer.Prepare(op, []p2p.Piece{whole(local, w.pool)}))(b))
		b.ReportAllocs()
		for b.Loop() {
			run()
		}
	})
}

// BenchmarkMessage is a round trip of an 8-byte tagged message.
func BenchmarkMessage(b *testing.B) {
	for _, s := range []setup{rings, sockets} {
		b.Run(s.name, func(b *testing.B) {
			here, w := withTarget(b, s, 8)
			w.tell("echo", p2p.Key{})
			data, ctx := here.alloc(8), b.Context()
			b.ReportAllocs()
			for b.Loop() {
				if err := cmp.Or(w.peer.Send(ctx, p2p.Tagged(1), data), testutil.Failure(here.Recv(ctx, w.peer, p2p.Tagged(1), data))); err != nil {
					b.Fatal(err)
				}
			}
			w.kill()
		})
	}
}

// BenchmarkMatching is the cost for each of n receives, whose messages come in order or in reverse.
func BenchmarkMatching(b *testing.B) {
	for _, n := range []int{1000, 100_000} {
		for _, order := range []string{"forward", "reverse"} {
			b.Run(fmt.Sprint(n, "/", order), func(b *testing.B) {
				r := newRig(b, rings)
				for b.Loop() {
					received := r.to.NewCounter()
					for tag := range n {
						testutil.Must(r.to.PostRecv(nil, p2p.Tagged(uint64(tag)), device.Span{}, p2p.Report{Counter: received}))(b)
					}
					for tag := range n {
						if order == "reverse" {
							tag = n - 1 - tag
						}
						send(b, r.peer, p2p.Tagged(uint64(tag)), device.Span{})
					}
					require.NoError(b, received.Wait(b.Context(), uint64(n)))
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/message")
			})
		}
	}
}
