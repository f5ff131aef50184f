// Package rma is one-sided access to memory over a whole job. Each rank contributes
// memory to a [Segment], and then moves bytes between its own part and any other
// rank's, by rank and offset. The other rank makes no call for that.
//
//	segment, err := rma.Alloc(ctx, group, dev, 1<<20, rma.Options{})
//
//	// Rank 0 writes its first 4 KiB to rank 1, and says so.
//	err = segment.PutSignal(ctx, 1, rma.Piece{Len: 4096}, rma.Signal{Add: 1}, nil)
//
//	// Rank 1.
//	err = segment.WaitValue(ctx, 0, 0, 1, nil)
//
// Ranks of one machine and backend copy through the flat map of package symmem, and
// all others through package p2p. Any goroutine may make any call.
//
// # Order
//
// With a nil stream, a put or a get is posted: it may complete after the call has
// returned, in any order with others. Leave its memory alone until [Segment.Flush] or
// the counters say that it is complete. A signal is the exception: the peer sees it
// only after every operation with that peer that was posted before it is complete.
//
// With a stream, the call returns at once. The operation begins when the stream's
// earlier work is done, and is complete before its later work begins.
//
// A rank is staged if its GPU's driver makes copies for package p2p, as for device memory
// on TCP. A stream that waited would hold up those copies, so there the call waits instead.
// Only a put that fits the staging buffer returns at once. The stream's later work may
// reuse its source, and it is complete before the segment's later signals and routed operations
// on that stream, and when a flush on the stream or a wait for the stream returns.
//
// # Failure
//
// A segment fails as a whole, on all ranks, when a rank dies or goes silent, when an
// operation fails or needs a rank that has left, when a stream fails with operations
// pending, or when a rank aborts it. Every call and every stream that waits then ends
// with an error of class [errs.ErrAborted] that names the rank. Bad arguments and an
// ended context fail only their call.
package rma
