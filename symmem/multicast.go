package symmem

import (
	"context"
	"errors"
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/job"
)

// decideMulticast says whether multicast is worth trying. It goes by the offers
// alone, so all ranks decide alike.
func (s *setup) decideMulticast(offers []offer) device.Support {
	if s.options.Multicast == MulticastOff {
		return device.Support{Reason: "it is turned off in the options"}
	}
	users := map[string]int{}
	for rank, o := range offers {
		if !o.Multicast.Supported {
			return device.Support{Reason: fmt.Sprintf("rank %d has none: %s", rank, o.Multicast.Reason)}
		}
		if other, taken := users[o.UUID]; taken {
			return device.Support{Reason: fmt.Sprintf("ranks %d and %d share a device", other, rank)}
		}
		users[o.UUID] = rank
	}
	if s.ranks == 1 {
		return device.Support{Reason: "a team needs at least 2 devices"}
	}
	return device.Support{Supported: true}
}

// declinedError is the result of a round in which some rank's multicast step failed,
// where the set-up goes on without.
type declinedError struct{ reason string }

func (e declinedError) Error() string { return e.reason }

// addMulticast gives all ranks a multicast span, or none. It returns this rank's
// failure, for the last vote, or a result that all ranks have already.
func (s *setup) addMulticast(ctx context.Context) (failure, result error) {
	var attempt lifetime.Handle
	attempt.Init("multicast set-up", 0)
	s.life.Defer(attempt.Close)
	span, err := s.tryMulticast(ctx, &attempt)
	if declined, ok := errors.AsType[declinedError](err); ok {
		s.multicastSupport = device.Support{Reason: declined.reason}
		s.options.Logger.Warn("symmetric memory falls back to no multicast", "rank", s.rank, "reason", declined.reason)
		return attempt.Close(), nil
	}
	if err != nil {
		return nil, err
	}
	s.multicast, failure = s.remoteView(span.Slice(s.phys.Offset(), s.Local().Len()))
	return failure, nil
}

func (s *setup) tryMulticast(ctx context.Context, attempt *lifetime.Handle) (none device.Span, err error) {
	var object *device.Multicast
	var mine job.Parcel
	if s.rank == 0 {
		create := s.device.SymMulticastCreate
		if s.spansMachines() {
			create = s.device.SymMulticastCreateFabric
		}
		object, err = create(s.ranks, s.phys.Len())
		if err == nil {
			attempt.Defer(object.Close)
			mine = job.Parcel{Data: object.Handle().Bytes, File: object.Handle().File}
		}
	}
	if err := s.voteOnStep(ctx, "create", err); err != nil {
		return none, err
	}
	messages, err := s.group.Exchange(ctx, "symmem: share multicast", mine, nil)
	if err != nil {
		return none, err
	}
	if s.rank != 0 {
		handle := device.Handle{Kind: device.MulticastHandle, Bytes: messages[0].Data, File: messages[0].File}
		object, err = s.device.SymMulticastImport(handle)
		if err == nil {
			attempt.Defer(object.Close)
		}
	}
	closeFiles(messages)
	// A bind blocks, beyond any cancelling, until every device has been added.
	if err := s.voteOnStep(ctx, "add", err); err != nil {
		return none, err
	}
	mapping, err := s.device.SymMulticastBind(ctx, object, s.phys)
	if err == nil {
		attempt.Defer(mapping.Close)
	}
	if err := s.voteOnStep(ctx, "bind", err); err != nil {
		return none, err
	}
	return mapping.Span(), nil
}

// voteOnStep is a vote on a multicast step. Unless multicast is required or the device
// is lost, a failure travels as data and comes back as a declinedError.
func (s *setup) voteOnStep(ctx context.Context, step string, failure error) error {
	var mine job.Parcel
	if failure != nil && s.options.Multicast != MulticastRequired && !errors.Is(failure, errs.ErrDeviceLost) {
		mine.Data, failure = fmt.Appendf(nil, "rank %d: %v", s.rank, failure), nil
	}
	messages, err := s.group.Exchange(ctx, "symmem: multicast "+step, mine, failure)
	for _, message := range messages {
		if len(message.Data) > 0 {
			return declinedError{string(message.Data)}
		}
	}
	return err
}
