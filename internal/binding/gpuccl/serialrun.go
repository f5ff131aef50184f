//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"context"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
)

func isMessage(kind driver.Kind) bool { return kind == driver.Send || kind == driver.Recv }

// queue puts a group on the stream: all its messages together, and then each collective.
func (s *serialComm) queue(ctx context.Context, calls []driver.Call, stream devicedriver.Stream) error {
	s.onStream = stream
	if err := s.openQueue(stream); err != nil {
		return err
	}
	if err := s.queueStaged(ctx, calls, true); err != nil {
		return err
	}
	for i := range calls {
		var err error
		if call := &calls[i]; call.Kind.Reduces() && !s.vendor.Reduces(s.model, call.Type, call.Op) {
			err = s.reduceOnHost(ctx, call)
		} else {
			err = s.queueStaged(ctx, calls[i:i+1], false)
		}
		if err != nil {
			return err
		}
	}
	return s.cc.gpu.RecordEvent(s.event, stream)
}

// queueStaged queues either the messages among the calls or the rest, with scratch memory for the spans that the library cannot take.
func (s *serialComm) queueStaged(ctx context.Context, calls []driver.Call, wantsMessages bool) error {
	defer func() { clear(s.staged); s.staged = s.staged[:0] }()
	s.scratchTaken = 0
	isWanted := func(call *driver.Call) bool { return isMessage(call.Kind) == wantsMessages && !isEmpty(call) }
	for i := range calls {
		if isWanted(&calls[i]) {
			if err := s.stageIn(calls[i]); err != nil {
				return err
			}
		}
	}
	if len(s.staged) == 0 {
		return nil
	}
	if err := s.queueCalls(ctx, s.staged); err != nil {
		return err
	}
	staged := s.staged
	for i := range calls {
		if isWanted(&calls[i]) {
			if err := s.stageOut(&calls[i], staged[0].Recv); err != nil {
				return err
			}
			staged = staged[1:]
		}
	}
	return nil
}

func isOnHost(span device.Span) bool { return span.Len() > 0 && span.UnsafePointer() != nil }

func (s *serialComm) stageIn(call driver.Call) (err error) {
	if input := call.Send; isOnHost(input) || exchangesInPlace(&call) {
		call.Send, err = s.takeScratch(input.Len())
		if err == nil {
			err = s.copy(call.Send, input)
		}
	}
	switch {
	case err != nil:
	case isOnHost(call.Recv):
		call.Recv, err = s.takeScratch(call.Recv.Len())
	case call.Kind == driver.Reduce && call.Recv.Len() == 0: // the library wants one on every rank
		call.Recv, err = s.takeScratch(call.Send.Len())
	}
	s.staged = append(s.staged, call)
	return err
}

func (s *serialComm) stageOut(call *driver.Call, output device.Span) error {
	if !isOnHost(call.Recv) {
		return nil
	}
	if call.Kind != driver.AllToAllV {
		return s.copy(call.Recv, output)
	}
	size := call.Type.Size()
	for _, part := range call.RecvParts {
		if err := s.copy(call.Recv.Slice(part.Offset*size, part.Count*size), output.Slice(part.Offset*size, part.Count*size)); err != nil {
			return err
		}
	}
	return nil
}

// takeScratch returns memory apart from all that was taken since scratchTaken was reset.
func (s *serialComm) takeScratch(size int) (device.Span, error) {
	from := s.scratchTaken
	s.scratchTaken += sys.RoundUp(size, scratchAlignment)
	scratch, err := s.planner.reserve(s.scratchTaken)
	if err != nil {
		return device.Span{}, err
	}
	return scratch.Slice(from, size), nil
}

func (s *serialComm) copy(to, from device.Span) error {
	if to.Len() == 0 || pointerTo(to) == pointerTo(from) {
		return nil
	}
	return s.cc.gpu.Copy(pointerTo(to), pointerTo(from), to.Len(), s.onStream)
}

// queueCalls takes messages, or one collective.
func (s *serialComm) queueCalls(ctx context.Context, calls []driver.Call) error {
	switch call := &calls[0]; call.Kind {
	case driver.AllReduce, driver.Reduce, driver.ReduceScatter:
		operation := driver.Operation{Kind: call.Kind, Type: call.Type, Op: call.Op}
		return s.collective(ctx, Step{operation, call.Peer, call.Count, addressOf(call.Send), addressOf(call.Recv)})
	case driver.Barrier:
		word := addressOf(s.planner.word.Span())
		return s.collective(ctx, Step{driver.Operation{Kind: driver.AllReduce, Type: driver.Int8, Op: driver.Max}, 0, 1, word, word})
	case driver.Broadcast:
		if call.Send.Len() > 0 {
			if err := s.copy(call.Recv, call.Send); err != nil {
				return err
			}
		}
		fallthrough
	case driver.AllGather, driver.AllToAll:
		return s.move(ctx, call.Kind, call.Send, call.Recv, call.Count*call.Type.Size(), call.Peer)
	default:
		return s.queueMessages(ctx, calls)
	}
}

func (s *serialComm) move(ctx context.Context, kind driver.Kind, send, recv device.Span, bytes, root int) error {
	return s.collective(ctx, Step{driver.Operation{Kind: kind, Type: driver.Uint8}, root, bytes, addressOf(send), addressOf(recv)})
}

func (s *serialComm) collective(ctx context.Context, step Step) error {
	s.steps = append(s.steps[:0], step)
	return s.inDeviceTurn(ctx, s.issueNext)
}

// lane is one direction between this rank and a peer.
type lane struct {
	kind driver.Kind
	peer int
}

// queueMessages gives each exchange the next message of every lane, since the library would reorder those of one.
func (s *serialComm) queueMessages(ctx context.Context, calls []driver.Call) error {
	s.planMessages(calls)
	if err := s.copyToItself(); err != nil {
		return err
	}
	if s.busy == nil {
		s.busy = map[lane]bool{}
	}
	for len(s.later) > 0 {
		clear(s.busy)
		waiting := s.later
		s.steps, s.later = s.steps[:0], s.later[:0]
		for _, step := range waiting {
			if own := (lane{step.Kind, step.Peer}); s.busy[own] {
				s.later = append(s.later, step)
			} else {
				s.steps, s.busy[own] = append(s.steps, step), true
			}
		}
		if err := s.inDeviceTurn(ctx, s.issueNext); err != nil {
			return err
		}
	}
	return nil
}

// planMessages fills later with what the planner makes of calls that the library lacks.
func (s *serialComm) planMessages(calls []driver.Call) {
	s.planner.reset()
	for i := range calls {
		s.planner.add(&calls[i], calls[i].Send.UnsafeAddress(), calls[i].Recv.UnsafeAddress())
	}
	s.later = s.later[:0]
	for _, group := range &s.planner.groups {
		for _, planned := range group {
			step := Step{driver.Operation{Kind: driver.Send, Type: driver.Uint8}, int(planned.peer), int(planned.count), devicedriver.Address(planned.send), devicedriver.Address(planned.recv)}
			if planned.kind == C.HY_RECV {
				step.Kind = driver.Recv
			}
			s.later = append(s.later, step)
		}
	}
}

// copyToItself takes this rank's messages to itself out of later.
func (s *serialComm) copyToItself() error {
	take := func(kind driver.Kind) (step Step) {
		if i := slices.IndexFunc(s.later, func(m Step) bool { return m.Kind == kind && m.Peer == s.planner.rank }); i >= 0 {
			step = s.later[i]
			s.later = slices.Delete(s.later, i, i+1)
		}
		return step
	}
	for {
		send, recv := take(driver.Send), take(driver.Recv)
		switch {
		case send.Count != recv.Count:
			return errs.New(errs.ErrInvalidArgument, "sends itself %d bytes and receives %d from itself; both belong in one group", send.Count, recv.Count)
		case send.Count == 0:
			return nil
		case send.Send != recv.Recv:
			if err := s.cc.gpu.Copy(devicedriver.Pointer{Device: recv.Recv}, devicedriver.Pointer{Device: send.Send}, send.Count, s.onStream); err != nil {
				return err
			}
		}
	}
}
