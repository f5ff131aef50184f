//go:build cgo

package capi

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p"
)

// engine is a p2p engine with the state that a Go caller would keep for itself.
//
// Lock order: request.mu, then connMu. deviceMu, events.mu and notifications.mu are taken alone.
type engine struct {
	life          lifetime.Handle // held by the calls that make a handle
	p2p           *p2p.Engine
	closeTimeout  time.Duration
	notifications notifications
	events        events
	readers       sync.WaitGroup // of p2p's queues

	connMu      sync.Mutex
	connections map[*p2p.Peer]*connection
	dials       int                    // under way
	unreleased  map[*p2p.Peer]struct{} // have no handle, but one of those dials may be about to make one

	deviceMu sync.Mutex
	devices  map[deviceName]*device.Device
}

func (*engine) kind() string     { return "engine" }
func (e *engine) owner() *engine { return e }

func createEngine(options p2p.Options) (uint64, error) {
	options.QueueSize = maxUnconfirmed
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	opened, err := p2p.Open(options)
	if err != nil {
		return 0, err
	}
	e := &engine{
		p2p: opened, closeTimeout: cmp.Or(options.CloseTimeout, lifetime.DefaultTimeout),
		unreleased: map[*p2p.Peer]struct{}{}, events: events{queue: make(chan *peerEvent, maxEvents), closed: make(chan struct{})},
		connections: map[*p2p.Peer]*connection{}, devices: map[deviceName]*device.Device{},
	}
	e.life.Init("engine", e.closeTimeout)
	e.life.Settle = e.stop
	e.life.Defer(e.dropObjects)
	e.notifications.engine = opened
	e.readers.Go(func() { e.notifications.confirm(options.Logger) })
	e.readers.Go(e.watchPeers)
	return newHandle(e), nil
}

// create makes a handle of what build returns, unless the engine is being destroyed.
func (e *engine) create(build func() (object, error)) (uint64, error) {
	if err := e.life.Hold(); err != nil {
		return 0, err
	}
	defer e.life.Release()
	o, err := build()
	if err != nil {
		return 0, err
	}
	return newHandle(o), nil
}

func (e *engine) destroy() error { return e.life.Close() }

func (e *engine) stop(ctx context.Context) error {
	// A notification that is still unconfirmed when ctx ends is logged as the engine closes.
	_ = wait.Poll(ctx, func() (bool, error) { return e.notifications.unconfirmed.Load() == 0, nil })
	err := e.p2p.Close()
	e.readers.Wait()
	return err
}

func (e *engine) dropObjects() error {
	var failures []error
	for _, r := range owned[*region](e) {
		failures = append(failures, r.close())
	}
	for _, d := range e.devices {
		failures = append(failures, d.Close())
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	for handle, o := range owned[engineObject](e) {
		if o != engineObject(e) {
			handles.Delete(handle)
		}
	}
	return nil
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}
