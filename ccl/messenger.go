package ccl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/peers"
	"github.com/halyard/halyard/p2p"
)

// messenger carries a communicator's posted messages on a transfer engine. The engine opens with the
// first post here or the first send to here, and a sender asks the health service for its address.
//
// mu guards the fields below it, and is taken before the engine's locks.
type messenger struct {
	comm *Comm
	view *health.View
	// awaited is the request of the latest Wait, until that is done.
	awaited atomic.Pointer[Request]

	stopAnswering []func()
	stopped       context.Context //nolint:containedctx // ends the lookups
	stop          context.CancelFunc
	lookups       sync.WaitGroup
	sweeping      health.Task

	mu           sync.Mutex
	engine       *p2p.Engine
	stopWatching func()
	links        map[int]*link
	pending      []*Request
}

// link is the way to one rank. Sends wait in it until the peer is known.
type link struct {
	peer    *p2p.Peer
	waiting []*Request
}

const (
	addressHandler = "message address"
	// closedNote is posted by a rank whose windows keep it in the group after its Close.
	closedNote = "messages closed"
)

// engineAddress answers a sender.
type engineAddress struct {
	Metadata []byte `json:"metadata"`
	Failure  string `json:"failure,omitempty"`
}

func newMessenger(c *Comm) *messenger {
	m := &messenger{comm: c, view: health.Of(c.group), links: map[int]*link{}}
	m.stopped, m.stop = context.WithCancel(context.Background())
	m.stopAnswering = []func(){m.view.Handle(addressHandler, m.answerAddress), m.view.Handle(awaitedHandler, m.answerAwaited)}
	return m
}

func (m *messenger) answerAddress(about int, _ json.RawMessage) any {
	if about != m.view.Rank() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.open(); err != nil {
		return engineAddress{Failure: err.Error()}
	}
	return engineAddress{Metadata: m.engine.Metadata()}
}

// open is called under mu.
func (m *messenger) open() error {
	if m.stopped.Err() != nil {
		return cmp.Or(m.comm.drv.Err(), errClosedForMessages)
	}
	if m.engine != nil {
		return nil
	}
	c := m.comm
	mesh, err := peers.Open(c.group, peers.Options{
		Transport: c.options.Transport, CloseTimeout: c.device.Options().CloseTimeout, Logger: c.options.Logger, Near: c.device.Info().BusID,
	})
	if err == nil {
		m.engine, m.stopWatching = mesh.Engine, m.view.Watch(m.check)
	}
	return err
}

var errClosedForMessages = errs.New(errs.ErrPeerLost, "has closed the communicator")

func (m *messenger) post(r *Request) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.open(); err != nil {
		return err
	}
	if r.isSend {
		err = m.send(r)
	} else {
		r.receiving, err = m.engine.PostRecv(nil, engineTag(r.peer, r.tag), r.span, p2p.Report{})
	}
	if err == nil {
		m.pending = append(m.pending, r)
	}
	return err
}

func (m *messenger) send(r *Request) error {
	l := m.links[r.peer]
	if l != nil && l.peer != nil {
		if err := m.hand(r, l.peer); !errors.Is(err, errs.ErrPeerLost) {
			return err
		}
		return nil // the request's result names the rank
	}
	if err := r.span.Hold(); err != nil {
		return err
	}
	if l == nil {
		l = &link{}
		m.links[r.peer] = l
		m.lookups.Go(func() { m.connect(r.peer, l) })
	}
	r.handed, l.waiting = make(chan struct{}), append(l.waiting, r)
	return nil
}

func (m *messenger) hand(r *Request, peer *p2p.Peer) error {
	r.sending, r.refusal = peer.PostSend(engineTag(m.view.Rank(), r.tag), r.span, p2p.SendOptions{})
	return r.refusal
}

func (m *messenger) connect(rank int, l *link) {
	metadata, err := m.lookUp(rank)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		l.peer, err = m.engine.AddPeer(metadata)
	}
	if err != nil {
		delete(m.links, rank)
	}
	for _, r := range l.waiting {
		r.refusal = err
		if err == nil {
			_ = m.hand(r, l.peer) // the request has it
		}
		r.span.Release()
		close(r.handed)
	}
	l.waiting = nil
}

// lookUp keeps asking a rank that is suspended.
func (m *messenger) lookUp(rank int) ([]byte, error) {
	for {
		var answer engineAddress
		switch err := m.view.Ask(m.stopped, rank, addressHandler, struct{}{}, &answer); {
		case err == nil && answer.Failure == "":
			return answer.Metadata, nil
		case err == nil:
			return nil, errs.New(errs.ErrPeerLost, "takes no messages: %s", answer.Failure)
		case m.isGone(rank):
			return nil, errs.ErrPeerLost
		}
		select {
		case <-m.stopped.Done():
			return nil, errs.ErrClosed
		case <-time.After(wait.MaxSleep):
		}
	}
}

func (m *messenger) check() { m.sweeping.Try(m.sweep) }

// sweep forgets finished requests, and ends those that cannot finish.
func (m *messenger) sweep() {
	if m.comm.drv.Err() != nil {
		_ = m.closeEngine() // Close tries again
	}
	m.mu.Lock()
	requests := slices.Clone(m.pending)
	m.mu.Unlock()
	swept := len(requests)
	requests = slices.DeleteFunc(requests, func(r *Request) bool {
		done, _ := r.Done() // a failure reaches the other ranks even if nobody waits
		if !done {
			m.endIfOrphaned(r)
		}
		return done
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pending = slices.Replace(m.pending, 0, swept, requests...)
}

func (m *messenger) closeEngine() error {
	m.mu.Lock()
	m.stop()
	engine := m.engine
	m.mu.Unlock()
	m.lookups.Wait()
	if engine == nil {
		return nil
	}
	return engine.Close()
}

// finalize waits for the sends, and fails the receives. Nothing is posted any more.
func (m *messenger) finalize(ctx context.Context, staysInGroup bool) error {
	err := wait.For(ctx, func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.comm.drv.Err() != nil || !slices.ContainsFunc(m.pending, func(r *Request) bool {
			done, _ := r.outcome()
			return r.isSend && !done
		})
	})
	if err != nil {
		return err
	}
	if staysInGroup {
		m.view.Post(closedNote, []byte{1})
	}
	return m.closeEngine()
}

func (m *messenger) close() error {
	for _, stop := range m.stopAnswering {
		stop()
	}
	if m.stopWatching != nil {
		m.stopWatching()
	}
	m.sweeping.Wait()
	return m.closeEngine()
}
