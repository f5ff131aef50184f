package conformance_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"

	"github.com/halyard/halyard/ccl/driver"
	cclhost "github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// cpuComm is the host's communicator. Each broken one embeds it and spoils a method or two.
type cpuComm interface {
	driver.Comm
	driver.Allocator
	driver.Registrar
	driver.WindowRegistrar
}

// altered is the host's library under another name. Any of the changes may be nil.
type altered struct {
	name  string
	comm  func(cpuComm, driver.Config) driver.Comm
	probe func(*driver.Library) error
	admit func(driver.Config) error
}

func (a altered) Name() string { return a.name }

func (altered) Backend() string { return cclhost.Driver().Backend() }

func (a altered) Probe() (driver.Library, error) {
	library, err := cclhost.Driver().Probe()
	if err == nil && a.probe != nil {
		err = a.probe(&library)
	}
	return library, err
}

func (a altered) NewComm(ctx context.Context, config driver.Config) (driver.Comm, error) {
	if a.admit != nil {
		if err := a.admit(config); err != nil {
			return nil, err
		}
	}
	comm, err := cclhost.Driver().NewComm(ctx, config)
	if err != nil || a.comm == nil {
		return comm, err
	}
	return a.comm(comm.(cpuComm), config), nil
}

// brokenLibraries have one defect each, with the case that must find it, and how.
var brokenLibraries = []struct {
	altered
	failing, reason string
}{
	{altered{name: "broken file", probe: func(*driver.Library) error { return errors.New("bad ELF header") }}, "ccl/library", "bad ELF header"},
	{altered{name: "no reason", probe: claimingIn(driver.CapRegister, false)}, "ccl/library", "register is off without a reason"},
	{altered{name: "unclassed refusal", admit: oneRankOnly(errors.New("one is enough"))}, "ccl/shared-device", "one is enough"},
	{altered{name: "false claim", comm: func(c cpuComm, _ driver.Config) driver.Comm { return &struct{ driver.Comm }{c} }}, "ccl/claims", "claims mem_alloc, but"},

	{editing("short count", func(c *driver.Call) { c.Count -= c.Count / (1 << 20) }), "ccl/all_reduce", `all_reduce of \d{7} float32.* are wrong`},
	{editing("no average", func(c *driver.Call) { c.Op %= driver.Avg }), "ccl/reduce", "int8 by avg.* are wrong"},
	{running("overflowing average", sumThenDivide), "ccl/average", "float32 by avg.* are wrong"},
	{editing("short lone average", shorten), "ccl/lone-average", "4097 int8 by avg.* are wrong"},
	{editing("unsigned maximum", retype(driver.Int64, driver.Uint64)), "ccl/reduce_scatter", " int64 by max.* are wrong"},
	{editing("mistaken half", retype(driver.BFloat16, driver.Float16)), "ccl/all_reduce", "bfloat16 by sum.* are wrong"},
	{altered{name: "fp8 as bytes", probe: claimingIn(driver.CapFP8, true), comm: editing("", retype(driver.Float8E4M3, driver.Uint8)).comm}, "ccl/fp8", "f8e4m3 by sum.* are wrong"},
	{editing("int16 as half", retype(driver.Int16, driver.Float16)), "ccl/int16", "of int16 by sum"},
	{editing("no exclusive or", func(c *driver.Call) { c.Op = min(c.Op, driver.BitOr) }), "ccl/bitwise", "of int8 by xor"},
	{editing("no factor", func(c *driver.Call) { c.PreMultiplies = false }), "ccl/pre-multiply", "of float16 by sum"},
	{editing("one root", rootZero), "ccl/broadcast", "with root 1.* are wrong"},
	{editing("one layout", func(c *driver.Call) { c.RecvParts = packed(c.RecvParts) }), "ccl/uneven-parts", `parts of uneven size|expects \d+ elements from rank`},
	{running("zero refused", refuseZero), "ccl/gather", "gather of .*: the call is empty"},
	{running("output cleared first", clearOutput), "ccl/all_gather", "in place.* are wrong"},
	{running("input as scratch", spoilInput), "ccl/alltoall", "of the input have changed"},
	{running("overrun", overrun), "ccl/scatter", "the bytes around the output"},
	{running("no barrier", skipBarrier), "ccl/barrier", "is reported done"},
	{running("overtaking messages", swapSends), "ccl/group", "message 0, from rank"},
	{running("first collective only", dropLaterCollectives), "ccl/group", "a broadcast in a group"},
	{running("ignored stream", ignoreStream), "ccl/stream-order", "sums between copies"},
	{altered{name: "unordered streams", comm: wrapped(func(c cpuComm) driver.Comm { return &lateTurns{c} })}, "ccl/two-streams", "is reported done|a different call|from another stream"},
	{altered{name: "kept parts", comm: wrapped(func(c cpuComm) driver.Comm { return &lateTurns{c} })}, "ccl/uneven-parts", `parts of uneven size|expects \d+ elements from rank`},

	{altered{name: "short memory", comm: wrapped(func(c cpuComm) driver.Comm { return &shortMemory{c} })}, "ccl/mem-alloc", "MemAlloc of 65549 bytes gave 65548"},
	{altered{name: "registration that stays", comm: wrapped(func(c cpuComm) driver.Comm { return &registersOnce{cpuComm: c} })}, "ccl/register", "registered already"},
	{altered{name: "early drain", comm: wrapped(func(c cpuComm) driver.Comm { return &earlyDrain{c} })}, "ccl/window", "is drained while"},
	{altered{name: "leaking close", comm: wrapped(func(c cpuComm) driver.Comm { return &leakingClose{c} })}, "ccl/leak", "a communicator leaks.*descriptors rose"},
	{altered{name: "lost cause", comm: wrapped(func(c cpuComm) driver.Comm { return &lostCause{c} })}, "ccl/abort", "lacks the cause"},
	{editing("unchecked type", retype(driver.Float32, driver.Int32)), "ccl/mismatch", "types differ.*the call returned nil"},
	{altered{name: "lost class", probe: checkingNothing, comm: wrapped(func(c cpuComm) driver.Comm { return &lostCause{c} })}, "ccl/mismatch", "want an error of class"},
	{altered{name: "lost rank", probe: checkingNothing, comm: wrapped(func(c cpuComm) driver.Comm { return &lostRank{c} })}, "ccl/mismatch", "the error names rank . instead of rank 1"},
	{running("no progress", group.run), "ccl/late-rank", "on a stream: the error names no rank"},
	{running("swallowed error", swallowErrors), "ccl/abort", "a call on an aborted communicator: want an error"},
	{running("swallowed cancellation", swallowErrors), "ccl/cancel", "a call whose context ended: want an error"},
	{running("unnoticed departure", swallowErrors), "ccl/close", "a rank that has closed: want an error"},
	{running("unnoticed death", swallowErrors), "ccl/dead-rank", "a later call: want an error"},
}

func claimingIn(c device.Capability, supported bool) func(*driver.Library) error {
	return func(l *driver.Library) error {
		l.Capabilities[c] = device.Support{Supported: supported}
		return nil
	}
}

func checkingNothing(l *driver.Library) error {
	l.ChecksCalls = false
	return nil
}

func oneRankOnly(refusal error) func(driver.Config) error {
	return func(config driver.Config) error {
		if config.Group.Size() > 1 {
			return refusal
		}
		return nil
	}
}

func wrapped(wrap func(cpuComm) driver.Comm) func(cpuComm, driver.Config) driver.Comm {
	return func(c cpuComm, _ driver.Config) driver.Comm { return wrap(c) }
}

// group is the arguments of a Run, with a copy of its calls.
type group struct {
	ctx    context.Context
	comm   cpuComm
	device *device.Device
	calls  []driver.Call
	stream *device.Stream
}

func (g group) run() error { return g.comm.Run(g.ctx, g.calls, g.stream) }

type intercepted struct {
	cpuComm
	device *device.Device
	run    func(group) error
}

func (c *intercepted) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	return c.run(group{ctx, c.cpuComm, c.device, slices.Clone(calls), stream})
}

func running(name string, run func(group) error) altered {
	return altered{name: name, comm: func(c cpuComm, config driver.Config) driver.Comm { return &intercepted{c, config.Device, run} }}
}

func editing(name string, edit func(*driver.Call)) altered {
	return running(name, func(g group) error {
		for i := range g.calls {
			edit(&g.calls[i])
		}
		return g.run()
	})
}

func retype(from, to driver.DataType) func(*driver.Call) {
	return func(c *driver.Call) {
		if c.Type == from {
			c.Type = to
		}
	}
}

// rootZero has rank 0 broadcast its output, whichever rank is the root.
func rootZero(c *driver.Call) {
	if c.Kind == driver.Broadcast && c.Peer != 0 {
		c.Peer, c.Send = 0, c.Recv
	}
}

func packed(parts []driver.Part) (laid []driver.Part) {
	offset := 0
	for _, part := range parts {
		laid, offset = append(laid, driver.Part{Offset: offset, Count: part.Count}), offset+part.Count
	}
	return laid
}

func sumThenDivide(g group) error {
	call := &g.calls[0]
	if call.Type != driver.Float32 {
		return g.run()
	}
	call.Op = driver.Sum
	if err := g.run(); err != nil {
		return err
	}
	sums, err := device.UnsafeSlice[float32](call.Recv)
	for i := range sums {
		sums[i] /= 3
	}
	return err
}

func shorten(c *driver.Call) {
	if c.Op != driver.Avg {
		return
	}
	c.Count--
	size := c.Count * c.Type.Size()
	c.Send, c.Recv = c.Send.Slice(0, size), c.Recv.Slice(0, size)
}

func refuseZero(g group) error {
	if g.calls[0].Count == 0 {
		return errs.New(errs.ErrInvalidArgument, "the call is empty")
	}
	return g.run()
}

func clearOutput(g group) error { return errors.Join(g.device.Fill(g.calls[0].Recv, 0), g.run()) }

func spoilInput(g group) error {
	err := g.run()
	if call := g.calls[0]; call.Kind == driver.AllToAll && !call.Send.Overlaps(call.Recv) {
		err = errors.Join(err, g.device.Fill(call.Send, 0))
	}
	return err
}

// overrun writes one byte too many, as a kernel that stores whole vectors would.
func overrun(g group) error {
	err, recv := g.run(), g.calls[0].Recv
	if g.calls[0].Kind != driver.Scatter {
		return err
	}
	beyond, wrapErr := g.device.WrapPointer(device.DeviceMemory, recv.UnsafeAddress()+uintptr(recv.Len()), 1)
	if wrapErr != nil {
		return wrapErr
	}
	return errors.Join(err, g.device.Fill(beyond.Span(), 0), beyond.Close())
}

func skipBarrier(g group) error {
	g.calls = slices.DeleteFunc(g.calls, func(c driver.Call) bool { return c.Kind == driver.Barrier })
	return g.run()
}

func swapSends(g group) error {
	if i := slices.IndexFunc(g.calls, func(c driver.Call) bool { return c.Kind == driver.Send }); i >= 0 {
		g.calls[i], g.calls[i+1] = g.calls[i+1], g.calls[i]
	}
	return g.run()
}

func dropLaterCollectives(g group) error {
	if last := len(g.calls) - 1; last > 0 && g.calls[last].Kind == driver.Broadcast {
		g.calls = g.calls[:last]
	}
	return g.run()
}

func ignoreStream(g group) error {
	g.stream = nil
	return g.run()
}

func swallowErrors(g group) error {
	_ = g.run()
	return nil
}

// lateTurns orders a call, and reads its parts, only when its stream comes to it.
type lateTurns struct{ cpuComm }

func (c *lateTurns) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	if stream == nil {
		return c.cpuComm.Run(ctx, calls, nil)
	}
	calls = slices.Clone(calls)
	return stream.HostFunc(func(ctx context.Context) error { return c.cpuComm.Run(ctx, calls, nil) })
}

type shortMemory struct{ cpuComm }

func (c *shortMemory) MemAlloc(size int) (*device.Buffer, error) { return c.cpuComm.MemAlloc(size - 1) }

type registersOnce struct {
	cpuComm
	known sync.Map
}

func (c *registersOnce) Register(span device.Span) (io.Closer, error) {
	if _, known := c.known.LoadOrStore(span.UnsafeAddress(), true); known {
		return nil, errs.New(errs.ErrInvalidArgument, "registered already")
	}
	return c.cpuComm.Register(span)
}

type earlyDrain struct{ cpuComm }

type drainedWindow struct{ driver.Window }

func (drainedWindow) Drain(context.Context) error { return nil }

func (c *earlyDrain) WindowRegister(ctx context.Context, span device.Span, options driver.WindowOptions) (driver.Window, error) {
	window, err := c.cpuComm.WindowRegister(ctx, span, options)
	return drainedWindow{window}, err
}

type leakingClose struct{ cpuComm }

func (c *leakingClose) Close() error {
	_, err := syscall.Dup(0)
	return errors.Join(err, c.cpuComm.Close())
}

type lostCause struct{ cpuComm }

func (c *lostCause) Abort(error) { c.cpuComm.Abort(errors.New("something happened")) }

// lostRank sends the cause as its own, as a library does that names the rank which noticed.
type lostRank struct{ cpuComm }

func (c *lostRank) Abort(cause error) { c.cpuComm.Abort(errors.Join(cause)) }

type decliningWindows struct{ cpuComm }

func (*decliningWindows) WindowRegister(context.Context, device.Span, driver.WindowOptions) (driver.Window, error) {
	return nil, errs.New(errs.ErrNotSupported, "not on this machine")
}
