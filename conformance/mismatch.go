package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/verify/workload"
)

// oddRank is the one that makes the mistake. With three ranks it is neither the first nor the last.
const oddRank = 1

// mismatch is a mistake that one or all ranks make.
type mismatch struct {
	name string
	run  func(m mismatched) error
	// needsNobody says that a rank's own part is right whatever the others do, so that its error may come with its next call.
	needsNobody func(m mismatched) bool
	// anyRank says that no rank differs more than another, and buffered that a library may let the calls succeed.
	anyRank, buffered bool
}

// mismatched is one rank's part in a mismatch.
type mismatched struct {
	*rank
	comm    *ccl.Comm
	in, out device.Span
	stream  *device.Stream
}

func (m mismatched) isOdd() bool { return m.number == oddRank }

func choose[T any](m mismatched, usual, odd T) T {
	if m.isOdd() {
		return odd
	}
	return usual
}

func elements(span device.Span, count int) device.Span { return span.Slice(0, 4*count) }

func (m mismatched) allReduce(count int, t ccl.DataType, op ccl.Op) error {
	return m.comm.AllReduce(m.ctx, elements(m.in, count), elements(m.out, count), t, op, m.stream)
}

func (m mismatched) broadcast(root int) error {
	return m.comm.Broadcast(m.ctx, elements(m.in, 2), elements(m.out, 2), ccl.Int32, root, m.stream)
}

// allToAllV has one element go each way, but for the count that the odd rank expects from rank 0.
func (m mismatched) allToAllV(expected int) error {
	parts := make([]ccl.Part, m.size)
	for rank := range parts {
		parts[rank] = ccl.Part{Offset: rank, Count: 1}
	}
	incoming := slices.Clone(parts)
	incoming[0].Count = choose(m, 1, expected)
	return m.comm.AllToAllV(m.ctx, elements(m.in, m.size), parts, elements(m.out, m.size), incoming, ccl.Int32, m.stream)
}

// message has rank 0 send int32 of each count, and the odd rank receive two elements.
func (m mismatched) message(t ccl.DataType, counts ...int) error {
	if m.isOdd() {
		return m.comm.Recv(m.ctx, elements(m.out, 2), t, 0, m.stream)
	}
	for i := 0; i < len(counts) && m.number == 0; i++ {
		if err := m.comm.Send(m.ctx, elements(m.in, counts[i]), ccl.Int32, oddRank, m.stream); err != nil {
			return err
		}
	}
	return nil
}

func mismatches() []mismatch {
	notOdd := func(m mismatched) bool { return !m.isOdd() }
	queued := func(m mismatched) bool { return m.stream != nil }
	return []mismatch{
		{name: "an empty all-reduce, then the next", run: func(m mismatched) error {
			if err := m.allReduce(choose(m, 2, 0), ccl.Int32, ccl.Sum); err != nil || !m.isOdd() {
				return err
			}
			return m.allReduce(2, ccl.Int32, ccl.Sum)
		}},
		{name: "counts differ", run: func(m mismatched) error { return m.allReduce(choose(m, 2, 3), ccl.Int32, ccl.Sum) }},
		{name: "types differ", run: func(m mismatched) error { return m.allReduce(2, choose(m, ccl.Int32, ccl.Float32), ccl.Sum) }},
		{name: "operators differ", run: func(m mismatched) error { return m.allReduce(2, ccl.Int32, choose(m, ccl.Sum, ccl.Max)) }},
		{name: "calls differ", run: func(m mismatched) error {
			if m.isOdd() {
				return m.broadcast(0)
			}
			return m.allReduce(2, ccl.Int32, ccl.Sum)
		}},
		{name: "the types of an all-to-all differ", run: func(m mismatched) error {
			return m.comm.AllToAll(m.ctx, elements(m.in, m.size), elements(m.out, m.size), choose(m, ccl.Int32, ccl.Float32), m.stream)
		}},
		{name: "an all-to-all-v sends what is not expected, then a correct one", run: func(m mismatched) error {
			if err := m.allToAllV(0); err != nil {
				return err
			}
			return m.allToAllV(1)
		}},
		{name: "each rank is the root of a broadcast", needsNobody: queued, anyRank: true, run: func(m mismatched) error { return m.broadcast(m.number) }},
		{name: "nobody is the root of a broadcast", anyRank: true, run: func(m mismatched) error { return m.broadcast(m.next()) }},
		{name: "two ranks are the root of a scatter", needsNobody: queued, run: func(m mismatched) error {
			return m.comm.Scatter(m.ctx, elements(m.in, m.size), elements(m.out, 1), ccl.Int32, choose(m, 0, oddRank), m.stream)
		}},
		{name: "the roots of a gather differ", needsNobody: func(m mismatched) bool { return queued(m) && m.number > oddRank }, run: func(m mismatched) error {
			return m.comm.Gather(m.ctx, elements(m.in, 1), elements(m.out, m.size), ccl.Int32, choose(m, 0, oddRank), m.stream)
		}},
		{name: "int32 is sent and float32 received", needsNobody: notOdd, run: func(m mismatched) error { return m.message(ccl.Float32, 2) }},
		{name: "an empty send, then another", needsNobody: notOdd, run: func(m mismatched) error { return m.message(ccl.Int32, 0, 2) }},
		{name: "a receive meets a barrier", run: func(m mismatched) error {
			if m.isOdd() {
				return m.message(ccl.Int32)
			}
			return m.comm.Barrier(m.ctx, m.stream)
		}},
		{name: "a receive from itself", needsNobody: notOdd, run: func(m mismatched) error {
			if !m.isOdd() {
				return nil
			}
			return m.comm.Recv(m.ctx, elements(m.out, 2), ccl.Int32, oddRank, m.stream)
		}},
		{name: "a large send to itself", needsNobody: notOdd, buffered: true, run: func(m mismatched) error {
			if !m.isOdd() {
				return nil
			}
			return m.comm.Send(m.ctx, m.in, ccl.Uint8, oddRank, m.stream)
		}},
	}
}

// refuseMismatches makes each mistake on a new communicator, blocking and on a stream.
func refuseMismatches(r *rank) {
	in, out := r.alloc(device.DeviceMemory, largeBytes), r.alloc(device.DeviceMemory, smallRoom)
	for _, mistake := range mismatches() {
		for _, way := range []string{"", ", on a stream"} {
			within(mistake.name+way, func() {
				r.scoped(func() {
					m := mismatched{rank: r, comm: r.connectedComm(), in: in, out: out}
					if way != "" {
						m.stream = r.stream()
					}
					m.expectRefused(mistake)
				})
			})
		}
	}
}

// connectedComm has made each call once, since a library that connects ranks on first use may block where it cannot be aborted.
func (r *rank) connectedComm() *ccl.Comm {
	g := r.fixture(r.comm(), smallRoom)
	for _, collective := range workload.Collectives {
		check(g.load(workload.Trial{Collective: collective, Type: ccl.Int32, Count: 1}).Issue(r.ctx))
	}
	r.barrier()
	return g.comm
}

// auditTimeout is well over a heartbeat.
const auditTimeout = 10 * time.Second

func (m mismatched) expectRefused(mistake mismatch) {
	err := mistake.run(m)
	if err == nil && m.stream != nil {
		err = m.stream.Wait(m.ctx)
	}
	// Between machines, a vendor's library gets the calls before they are compared.
	audited := m.group.Machines() > 1 && m.library != nil && m.comm.Library() == m.library.Name()
	if err == nil {
		expect(audited || mistake.buffered || mistake.needsNobody != nil && mistake.needsNobody(m), "the call returned nil")
		err = m.comm.Barrier(m.ctx, nil)
	}
	for deadline := time.Now().Add(auditTimeout); err == nil && audited && !mistake.buffered && time.Now().Before(deadline); err = m.comm.Err() {
		time.Sleep(settleTime)
	}
	named := -1
	if err != nil || !mistake.buffered {
		expectClass(err, errs.ErrInvalidArgument, "the call or the next")
		named = blamed(err)
		expect(mistake.anyRank || named == oddRank, "the error names rank %d instead of rank %d: %v", named, oddRank, err)
	}
	for rank, theirs := range must(m.group.AllGather(m.ctx, fmt.Append(nil, named))) {
		expect(string(theirs) == fmt.Sprint(named), "the error names rank %d, and rank %d's names rank %s: %v", named, rank, theirs, err)
	}
}

func blamed(err error) int {
	blame, ok := errors.AsType[*errs.RankError](err)
	expect(ok, "the error names no rank: %v", err)
	return blame.Rank
}

// nameLateRank has rank 0 give up on a call that the odd rank does not make, on a stream and then blocking.
func nameLateRank(r *rank) {
	const timeout = 300 * time.Millisecond // for the other ranks to make the call
	for _, way := range []string{"on a stream", "blocking"} {
		within(way, func() {
			r.scoped(func() {
				g := r.warmFixture()
				if way == "blocking" {
					g = g.on(nil)
				}
				call := g.load(smallSum())
				r.barrier()
				if r.number != oddRank {
					ctx, stop := context.WithCancel(r.ctx)
					defer stop()
					if r.number == 0 {
						defer time.AfterFunc(timeout, stop).Stop()
					}
					err := call.Repeat(ctx, 1)
					if r.number == 0 {
						expectClass(err, context.Canceled, "a wait whose context ended")
						expect(blamed(err) == oddRank, "the error does not name rank %d: %v", oddRank, err)
						r.closeFailed(g.comm) // which aborts what is queued
					} else {
						expectClass(err, errs.ErrAborted, "a call that rank 0 gave up")
						expect(blamed(err) == oddRank, "the error does not name rank %d: %v", oddRank, err)
					}
				}
				r.barrier()
			})
		})
	}
}
