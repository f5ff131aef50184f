package p2p

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/shm"
	"github.com/halyard/halyard/p2p/internal/tcp"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

var errEngineClosed = errs.New(errs.ErrClosed, "the engine is closed")

// Engine is one endpoint, with its own regions, peers and queues. A process may have any number.
type Engine struct {
	// Lock order, outermost first. No two locks of one level are held together.
	//
	//  1. incoming.turn: whoever takes in a lane's frames may serve them, and so take any other.
	//     stagePool.allocating, which only callers take.
	//  2. Engine.mu, Region.mu, lostPeers.mu, outbox.mu, incoming.mu, outgoing.mu.
	//  3. link.exportsMu.
	//  4. operation.mu.
	//  5. Leaves: matcher.mu, keyTable.mu, regionIndex.mu, lane.mu, link.importsMu, Peer.mu, names.mu, Queue.mu,
	//     pollers.mu, worker.mu, the pools, notifiers, and a transport's own locks.
	//
	// Of these, only turn is held while waiting for a peer's frames. Memory is touched only under
	// a hold on its key, region or transfer; its owner refuses new holds, evicts stalled frames
	// and waits for the rest. Close waits for every holder of work.

	life     lifetime.Handle
	options  Options
	identity wire.Identity
	network  uint64
	host     *device.Device
	// transports always has TCP, over which [Engine.Dial] asks for metadata.
	transports      map[Transport]transport.Transport
	fabric          transport.Fabric // nil unless OFI is among them
	noFabric        error            // why Auto does without
	counters        map[Transport]*counters
	messageCounters map[Path]*counters
	started         chan struct{} // closed once transports is whole
	policy          wait.Policy
	messagePolicy   wait.Policy
	longWaits       atomic.Int32 // goroutines that sleep until a long operation ends

	// work counts operations and goroutines, and Close refuses new ones.
	work  lifetime.Holds
	ended context.Context // by Close, once the work has ended
	end   context.CancelCauseFunc

	completions      Queue[Completion]
	reserved         atomic.Int64 // places in completions
	notifications    Queue[Notification]
	events           Queue[Event]
	matcher          matcher
	lostPeers        lostPeers
	keys             keyTable
	regionIndex      regionIndex
	stages           stagePool
	sendings         operationPool[Sending]
	receivings       operationPool[Receiving]
	confirmations    operationPool[confirmation]
	acknowledgements operationPool[acknowledgement]

	mu      sync.Mutex
	epoch   uint64
	peers   map[uint64]*Peer
	regions map[*Region]struct{}
	named   map[string]*Region
	// newestClosed is the highest generation among the keys of closed named regions.
	newestClosed uint32
	links        atomic.Pointer[[]*link] // replaced under mu, never changed
}

// Open starts an engine, which listens from then on.
func Open(options Options) (*Engine, error) {
	options, err := options.complete()
	if err != nil {
		return nil, wrap("Open", err)
	}
	e := &Engine{
		options: options, identity: wire.Identity{Engine: wire.Random(), Token: wire.TokenOf(options.Secret)}, network: tcp.Network(),
		transports: map[Transport]transport.Transport{}, counters: map[Transport]*counters{}, started: make(chan struct{}),
		messageCounters: newPathCounters(),
		peers:           map[uint64]*Peer{}, regions: map[*Region]struct{}{}, named: map[string]*Region{},
	}
	e.policy.Processes = true
	e.messagePolicy.Processes, e.messagePolicy.YieldTime = true, messageYieldTime
	e.ended, e.end = context.WithCancelCause(context.Background())
	e.links.Store(new([]*link))
	e.startQueues()
	e.life.Init("engine", options.CloseTimeout)
	e.life.Settle = e.stop
	if err := e.listen(); err != nil {
		return nil, wrap("Open", e.life.Fail(classifyShortage(err)))
	}
	close(e.started)
	return e, nil
}

func (e *Engine) listen() (err error) {
	e.host, err = device.OpenDriver(host.Driver(), 0, device.Options{CloseTimeout: e.options.CloseTimeout})
	if err != nil {
		return err
	}
	e.life.Defer(e.host.Close)
	e.life.Defer(e.stages.close)
	o := &e.options
	sockets, err := tcp.Open(e.configFor(TCP), tcp.Options{Listen: o.Listen, Advertise: o.Advertise, TLS: o.TLS, PeerTimeout: o.PeerTimeout})
	if err != nil {
		return err
	}
	e.transports[TCP] = sockets
	if err := e.openFabric(sockets); err != nil {
		return err
	}
	if !o.allows(SHM) {
		return e.announce()
	}
	rings, err := shm.Open(e.configFor(SHM), shm.Options{SocketDir: o.SocketDir, Forbid: o.Forbid, Host: e.host})
	if err == nil {
		e.transports[SHM] = rings
	}
	return err
}

// announce lets peers on this machine find this process, as the listener of SHM would.
func (e *Engine) announce() error {
	server, err := shm.Announce(transport.Config{Identity: e.identity, ConnectTimeout: e.options.ConnectTimeout, Logger: e.options.Logger})
	if err == nil {
		e.life.Defer(func() error { server.Close(); return nil })
	}
	return err
}

func (e *Engine) configFor(name Transport) transport.Config {
	e.counters[name] = new(counters)
	return transport.Config{
		Identity: e.identity, Aliases: wire.TokensOf(e.options.Secret), ConnectTimeout: e.options.ConnectTimeout, Logger: e.options.Logger,
		Accept: func(ctx context.Context, conn transport.Conn) { e.accept(ctx, conn, name) },
	}
}

// Name returns [Options.Name].
func (e *Engine) Name() string { return e.options.Name }

// Address returns the host and port that peers pass to [Engine.Dial].
func (e *Engine) Address() string { return e.transports[TCP].Address() }

// Secret returns the secret that peers pass to [Engine.Dial].
func (e *Engine) Secret() string { return e.options.Secret }

// Transports returns those that the engine connects and accepts on, in the order in which it tries them.
func (e *Engine) Transports() []Transport {
	return slices.DeleteFunc(slices.Clone(preference), func(name Transport) bool { return !e.offers(name) })
}

// Peers returns the peers that are not lost, whether they were added here or connected by themselves.
func (e *Engine) Peers() []*Peer {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.SortedFunc(maps.Values(e.peers), func(a, b *Peer) int { return int(a.epoch - b.epoch) })
}

func (e *Engine) listRegions() []*Region {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.regions))
}

func (e *Engine) listLinks() []*link { return *e.links.Load() }

func (e *Engine) changeLinks(change func([]*link) []*link) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.links.Store(new(change(slices.Clone(e.listLinks()))))
}

// spawn runs a goroutine that Close waits for. The caller is itself counted as work.
func (e *Engine) spawn(run func()) {
	e.work.Retain()
	go func() {
		defer e.work.Release()
		run()
	}()
}

// Close fails what is pending, drops every peer and closes every region. If a peer
// still has some of the memory mapped after [Options.CloseTimeout], as a suspended one
// may, Close returns [errs.ErrBusy] and may be tried again.
func (e *Engine) Close() error { return wrap("Close", e.life.Close()) }

func (e *Engine) stop(ctx context.Context) error {
	defer e.end(errEngineClosed)
	e.work.Refuse(errEngineClosed)
	var failures []error
	for _, t := range e.transports {
		failures = append(failures, t.Close())
	}
	for _, p := range e.Peers() {
		p.lose(errEngineClosed)
	}
	e.matcher.failReceives(errEngineClosed, func(*Receiving) bool { return true })
	if err := e.work.Wait(ctx); err != nil {
		return errs.New(errs.ErrBusy, "%w; Close may be tried again (%w)", e.whyBusy(), err)
	}
	for _, r := range e.listRegions() {
		failures = append(failures, r.life.Close())
	}
	return errors.Join(failures...)
}

// whyBusy explains a Close that has run out of time. A link outlives its peer while that holds memory.
func (e *Engine) whyBusy() error {
	for _, l := range e.listLinks() {
		if l.peer.links.Idle() && l.hasExports() {
			return fmt.Errorf("%v has not said that it has let go of this engine's memory", l.peer)
		}
	}
	return e.inFlight("work")
}

// inFlight returns the error for unfinished work, and names the peers that it may be with.
func (e *Engine) inFlight(what string) error {
	var peers []string
	for _, l := range e.listLinks() {
		if !l.peer.work.Idle() && l == l.peer.link.Load() {
			peers = append(peers, l.peer.String())
		}
	}
	switch len(peers) {
	case 0:
		return fmt.Errorf("%s of this engine is in flight", what)
	case 1, 2, 3:
		return fmt.Errorf("%s of this engine is in flight, with %s", what, strings.Join(peers, " or "))
	default:
		return fmt.Errorf("%s of this engine is in flight, with %s or one of %d more", what, peers[0], len(peers)-1)
	}
}
