package symmem

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/job"
)

// Alloc gives every rank of the group size bytes on its device, of undefined
// content, and maps them all into every rank. It is collective: all ranks succeed,
// or all undo their steps and return the same error, which names rank and call.
func Alloc(ctx context.Context, group *job.Group, dev *device.Device, size int, options Options) (*Memory, error) {
	return setUp(ctx, "symmem.Alloc", group, dev, options, func(m *Memory) (device.Span, error) {
		buffer, err := dev.Alloc(device.ShareableMemory, size)
		if err != nil {
			return device.Span{}, err
		}
		m.life.Defer(buffer.Close)
		return buffer.Span(), nil
	})
}

// Register is [Alloc] over memory that exists. The span must be shareable memory within
// one physical allocation, with the same length, offset and allocation size on every
// rank. The other ranks can reach all of that allocation.
func Register(ctx context.Context, group *job.Group, dev *device.Device, span device.Span, options Options) (*Memory, error) {
	return setUp(ctx, "symmem.Register", group, dev, options, func(*Memory) (device.Span, error) { return span, nil })
}

// setup is one rank's way through a set-up. A step that fails here does not return:
// it carries the failure into the next exchange, where every rank learns of it.
type setup struct {
	*Memory
	group   *job.Group
	options Options
	phys    *device.SymPhys
}

// offer is what each rank tells the others first.
type offer struct {
	// Terms must be equal on all ranks.
	Terms     [4]string      `json:"terms"`
	UUID      string         `json:"uuid"`
	Multicast device.Support `json:"multicast"`
	Handle    []byte         `json:"handle"`
	Pad       []byte         `json:"pad,omitempty"`     // its handle, between machines
	Process   int            `json:"process,omitempty"` // if it must be admitted
}

var termNames = [len(offer{}.Terms)]string{"backend", "size", "place in the physical allocation", "options"}

func setUp(ctx context.Context, op string, group *job.Group, dev *device.Device, options Options, obtain func(*Memory) (device.Span, error)) (*Memory, error) {
	m := &Memory{device: dev}
	switch {
	case group == nil:
		return nil, errs.Wrap(op, "", invalid("the group is nil"))
	case dev == nil:
		return nil, errs.Wrap(op, "", group.Vote(ctx, invalid("the device is nil")))
	}
	options.Channels = cmp.Or(options.Channels, defaultChannels)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	m.rank, m.ranks = group.Rank(), group.Size()
	m.pad.ranks, m.pad.channels = m.ranks, options.Channels
	m.policy.Among(m.rank, m.ranks, group.SameProcess)
	m.life.Init("symmetric memory", dev.Options().CloseTimeout)
	s := &setup{Memory: m, group: group, options: options}
	err := s.run(ctx, obtain)
	// Recorded last, to be undone first: a driver may not free anything until other
	// streams of the process have moved on, and those may be waiting for this rank.
	if m.pad.buffer != nil {
		m.life.Defer(m.leave)
	}
	if err != nil {
		return nil, errs.Wrap(op, "", errors.Join(err, errs.Wrap("undoing that", "", m.close())))
	}
	return m, nil
}

func (s *setup) run(ctx context.Context, obtain func(*Memory) (device.Span, error)) error {
	mine, err := s.export(obtain)
	messages, err := s.group.Exchange(ctx, "symmem: export", mine, err)
	if err != nil {
		return err
	}
	offers, err := compare(messages)
	if err == nil {
		err = s.admit(ctx, offers)
	}
	if err != nil {
		closeFiles(messages)
		return err // every rank has the same result
	}
	connect := s.sharePad
	if s.spansMachines() {
		connect = s.joinPads
	}
	failure, err := connect(ctx, offers, s.mapPeers(offers, messages))
	if err != nil {
		return err
	}
	s.multicastSupport = s.decideMulticast(offers)
	if s.multicastSupport.Supported {
		if err := s.group.Vote(ctx, failure); err != nil {
			return err
		}
		failure, err = s.addMulticast(ctx)
		if err != nil {
			return err
		}
	}
	if failure == nil && s.options.Multicast == MulticastRequired && !s.multicastSupport.Supported {
		failure = errs.New(errs.ErrNotSupported, "multicast is required, but %s", s.multicastSupport.Reason)
	}
	// The mappings keep the memory; the exported descriptor would only add a way to leak it.
	return s.group.Vote(ctx, errors.Join(failure, s.phys.Close()))
}

func (s *setup) export(obtain func(*Memory) (device.Span, error)) (none job.Parcel, err error) {
	if o := s.options; o.Channels < 1 || o.Channels > maxChannels {
		return none, invalid("there can be 1 to %d channels, not %d", maxChannels, o.Channels)
	} else if o.Multicast < MulticastAuto || o.Multicast > MulticastRequired {
		return none, invalid("%d is not a multicast mode", o.Multicast)
	}
	if err := s.checkFabric(); err != nil {
		return none, err
	}
	s.watch, err = s.group.Watch()
	if err != nil {
		return none, err
	}
	s.life.Defer(s.watch.Close)
	span, err := obtain(s.Memory)
	if err != nil {
		return none, err
	}
	retain := s.device.SymPhysAlloc
	if s.spansMachines() {
		retain = s.device.SymPhysAllocFabric
	}
	s.phys, err = retain(span)
	if err != nil {
		return none, err
	}
	s.life.Defer(s.phys.Close)
	s.local, err = s.device.Borrow(span)
	if err != nil {
		return none, err
	}
	var pad []byte
	if s.spansMachines() {
		pad, err = s.allocPad()
		if err != nil {
			return none, err
		}
	}
	handle := s.phys.Handle()
	data, err := json.Marshal(offer{
		Terms: [...]string{
			s.device.Backend(),
			fmt.Sprintf("%d bytes", span.Len()),
			fmt.Sprintf("offset %d of %d", s.phys.Offset(), s.phys.Len()),
			fmt.Sprintf("%d channels and multicast mode %d", s.options.Channels, s.options.Multicast),
		},
		UUID: s.device.Info().UUID, Multicast: s.device.SymMulticastSupported(), Handle: handle.Bytes, Pad: pad,
		Process: s.device.ProcessID(),
	})
	return job.Parcel{Data: data, File: handle.File}, err
}

func compare(messages []job.Parcel) ([]offer, error) {
	offers := make([]offer, len(messages))
	for rank, message := range messages {
		if err := json.Unmarshal(message.Data, &offers[rank]); err != nil {
			return nil, invalid("the offer of rank %d is malformed: %w", rank, err)
		}
	}
	for term, name := range termNames {
		values := make([]string, len(offers))
		for rank, o := range offers {
			values[rank] = o.Terms[term]
		}
		if differ := format.Disagreement(values); differ != "" {
			return nil, invalid("ranks differ in %s: %s", name, differ)
		}
	}
	return offers, nil
}

// admit lets the ranks, and nobody else, import this one's memory. None may try before all have done so.
func (s *setup) admit(ctx context.Context, offers []offer) error {
	var processes []int
	for _, o := range offers {
		if o.Process != 0 {
			processes = append(processes, o.Process)
		}
	}
	if processes == nil || s.spansMachines() {
		return nil
	}
	return s.group.Vote(ctx, s.phys.Admit(processes...))
}

func (s *setup) mapPeers(offers []offer, messages []job.Parcel) error {
	defer closeFiles(messages)
	handles := make([]device.Handle, s.ranks)
	for rank := range handles {
		handles[rank] = device.Handle{Kind: device.MemoryHandle, Bytes: offers[rank].Handle, File: messages[rank].File}
	}
	handles[s.rank] = s.phys.Handle()
	if s.device.Info().SeparateMappings {
		return s.mapApart(handles)
	}
	flat, err := s.device.SymFlatMap(handles)
	if err != nil {
		return err
	}
	s.life.Defer(flat.Close)
	s.stride = flat.Stride()
	s.flat, err = s.remoteView(flat.Span().Slice(s.phys.Offset(), (s.ranks-1)*s.stride+s.Local().Len()))
	return err
}

func (s *setup) mapApart(handles []device.Handle) error {
	for rank := range handles {
		mapping, err := s.device.SymFlatMap(handles[rank : rank+1])
		if err != nil {
			return fmt.Errorf("for rank %d alone: %w", rank, err)
		}
		s.life.Defer(mapping.Close)
		view, err := s.remoteView(mapping.Span().Slice(s.phys.Offset(), s.Local().Len()))
		if err != nil {
			return err
		}
		s.apart = append(s.apart, view)
	}
	return nil
}

// sharePad is [setup.joinPads] on one machine, where rank 0 makes the pad for all.
func (s *setup) sharePad(ctx context.Context, _ []offer, mapErr error) (failure, result error) {
	var mine job.Parcel
	if s.rank == 0 && mapErr == nil {
		mine.File, mapErr = sys.NewMemory(s.pad.size())
		defer sys.CloseFiles(mine.File)
	}
	messages, err := s.group.Exchange(ctx, "symmem: map", mine, mapErr)
	if err != nil {
		return nil, err
	}
	return s.openPad(messages[0].File), nil
}

func (s *setup) openPad(file *os.File) error {
	defer sys.CloseFiles(file)
	if err := s.pad.open(s.device, file); err != nil {
		return err
	}
	s.life.Defer(s.pad.buffer.Close)
	if err := s.startSignals(); err != nil || !s.device.Supports(device.CapStreamValues).Supported {
		return err
	}
	registration, err := s.device.HostRegister(s.pad.buffer.Span())
	if err != nil {
		s.options.Logger.Warn("signals on streams fall back to host functions", "rank", s.rank, "reason", err)
		return nil
	}
	s.life.Defer(registration.Close)
	s.words = registration.Span()
	return nil
}

func (s *setup) startSignals() (err error) {
	s.treeWord(s.rank, s.rank).Store(1)
	s.sent = make([]sending, s.ranks*(s.pad.channels+1))
	s.signalling, err = s.device.Borrow(s.pad.buffer.Span())
	return err
}

func (m *Memory) leave() error {
	m.stopMonitoring()
	m.pad.leave(m.rank)
	return nil
}

func closeFiles(messages []job.Parcel) {
	for _, message := range messages {
		sys.CloseFiles(message.File)
	}
}
