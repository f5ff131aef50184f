package p2p

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// MaxNamedRegions is how many open regions of an engine may have a name, which keeps its metadata within 16 MiB.
const MaxNamedRegions = 50_000

var errRegionClosed = errs.New(errs.ErrClosed, "the region is closed")

// Access says what peers may do. It does not restrict this engine's own transfers.
type Access uint8

// The kinds of access.
const (
	// Private gives peers nothing, except through a [Grant].
	Private Access = iota
	ReadOnly
	ReadWrite
)

// RegionOptions says how peers see a region.
type RegionOptions struct {
	Access Access
	// Name, if set, lists the region's key in the engine's metadata. No other open region may have it.
	Name string
	// Disposable says that nobody reads the memory once the region is closed. Close then does not wait for a
	// suspended peer that has it mapped. It needs shareable host memory, and [Attached] in [Options.Forbid].
	Disposable bool
}

// Region is registered memory: one end of a transfer.
type Region struct {
	life       lifetime.Handle
	engine     *Engine
	id         uint64
	name       string
	access     Access
	disposable bool
	span       device.Span
	exports    map[Transport]transport.Export
	accessKey  accessKey // in force unless the region is private
	// local is held by this engine's own transfers and waits.
	local lifetime.Holds

	mu         sync.Mutex
	accessKeys map[*accessKey]struct{} // its own and its grants', until they are quiet
}

// Register makes a region of any memory: a Go slice, or host or device memory of any
// backend. The memory stays in place until the region is closed. Regions may overlap,
// and may be empty.
//
// Long messages use the region's mapping and registration too: those received into it, and
// those sent from it unless it is [Private].
func (e *Engine) Register(span device.Span, options RegionOptions) (*Region, error) {
	r := &Region{
		engine: e, id: wire.Random(), name: options.Name, access: options.Access, disposable: options.Disposable,
		exports: map[Transport]transport.Export{}, accessKeys: map[*accessKey]struct{}{},
	}
	r.life.Init("region", e.options.CloseTimeout)
	if err := r.register(span); err != nil {
		return nil, wrap("Register", r.life.Fail(err))
	}
	return r, nil
}

func (r *Region) register(span device.Span) error {
	e := r.engine
	if err := e.work.Hold(); err != nil {
		return err
	}
	defer e.work.Release()
	switch err := cmp.Or(span.Err(), checkName(r.name)); {
	case err != nil:
		return err
	case r.access > ReadWrite:
		return invalid("%d is not a kind of access", r.access)
	case r.disposable && (span.Kind() != device.ShareableMemory || !transport.OnCPU(span) || !slices.Contains(e.options.Forbid, Attached)):
		return invalid("a disposable region needs shareable host memory, and an engine that forbids the path %q", Attached)
	case r.access == Private && r.name != "":
		return invalid("a private region has no key to list under a name; set its Access")
	}
	r.life.DeferFoundation(r.unlist)
	view, err := cmp.Or(span.Device(), e.host).Borrow(span)
	if err != nil {
		return err
	}
	r.life.DeferFoundation(view.Close)
	r.span = view.Span()
	e.prepareStages(r.span)
	for name, t := range e.transports {
		if exporter, ok := t.(transport.Exporter); ok {
			r.exports[name] = exporter.Export(r.id, r.span)
			r.life.Defer(r.exports[name].Close)
		}
	}
	return r.list()
}

func (r *Region) list() error {
	e := r.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case r.name == "":
	case e.named[r.name] != nil:
		return invalid("another open region is named %q", r.name)
	case len(e.named) == MaxNamedRegions:
		return invalid("%d regions have a name already; send further keys yourself", MaxNamedRegions)
	default:
		e.named[r.name] = r
	}
	if r.access != Private {
		r.accessKey.span, r.accessKey.region = r.span, r
		r.accessKeys[&r.accessKey] = struct{}{}
		e.issue(&r.accessKey, r.access == ReadWrite)
	}
	r.life.Settle, e.regions[r] = r.drain, struct{}{}
	e.regionIndex.add(r)
	return nil
}

func (r *Region) unlist() error {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	if _, listed := r.engine.regions[r]; listed {
		delete(r.engine.regions, r)
		r.engine.regionIndex.remove(r)
	}
	return nil
}

func (e *Engine) checkRegion(r *Region) error {
	if r == nil || r.engine != e {
		return invalid("the region is nil, or belongs to another engine")
	}
	return r.local.Err()
}

// Key returns what peers name the region by. A private region has the zero Key.
func (r *Region) Key() Key { return Key{r.accessKey.key} }

// Span returns the region's memory, for as long as the region is open.
func (r *Region) Span() device.Span { return r.span }

// WhollyByNIC reports whether the region is registered with a NIC, which moves its pieces of
// any length. [Peer.Route] registers it where the path is [RDMA].
func (r *Region) WhollyByNIC() bool {
	return slices.ContainsFunc(r.engine.listLinks(), func(l *link) bool {
		if l.poster == nil {
			return false
		}
		local, known := l.poster.Known(r.exports[l.transport])
		return known && local.WhyNot == nil && local.Shortest == 0
	})
}

// Drain refuses all new use of the region, its grants included, for good. It returns nil
// once the memory is quiet: this engine's transfers have finished, and every peer has
// let go and unmapped it, or is dead. If ctx ends first, the error is [errs.ErrBusy].
func (r *Region) Drain(ctx context.Context) error { return wrap("Drain", r.drain(ctx)) }

func (r *Region) drain(ctx context.Context) error {
	e := r.engine
	r.local.Refuse(errRegionClosed)
	e.mu.Lock()
	if e.named[r.name] == r {
		delete(e.named, r.name)
		generation := r.accessKey.key.Generation()
		if e.newestClosed == 0 || int32(generation-e.newestClosed) > 0 {
			e.newestClosed = generation
		}
	}
	e.mu.Unlock()
	return awaitQuiet(ctx, r.reclaim)
}

func (r *Region) reclaim() (holder error) {
	for _, p := range r.listKeys() {
		holder = cmp.Or(r.reclaimKey(p), holder)
	}
	for _, l := range r.engine.listLinks() {
		if !l.recallMessages(r) {
			holder = fmt.Errorf("%v is in the middle of reading a message", l.peer)
		}
	}
	if holder != nil {
		return holder
	}
	for _, l := range r.engine.listLinks() {
		if !l.recall(exportID{wire.Unmap, r.id}) {
			holder = fmt.Errorf("%v has not said that it has unmapped it", l.peer)
		}
	}
	if !r.local.Idle() {
		return r.engine.inFlight("a transfer")
	}
	return holder
}

func (r *Region) listKeys() []*accessKey {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.accessKeys))
}

func (r *Region) reclaimKey(p *accessKey) error {
	holder := r.engine.reclaim(p)
	if holder == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.accessKeys, p)
	}
	return holder
}

// Close deregisters the memory. It is Drain for at most [Options.CloseTimeout]: after
// nil the memory may be freed, and after [errs.ErrBusy] Close may be tried again.
func (r *Region) Close() error { return wrap("Close", r.life.Close()) }
