package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p"
)

// maxUnconfirmed is how many notifications may be under way with nobody waiting for them.
const maxUnconfirmed = 1 << 16

var errTooSmall = errors.New("there is too little room")

func tooSmall(length, room int) error {
	return fmt.Errorf("%w: %d bytes for %d", errTooSmall, room, length)
}

// mail is an engine's notifications that belong to no request, and those that it receives.
type mail struct {
	engine      *p2p.Engine
	unconfirmed atomic.Int64

	mu   sync.Mutex
	kept []p2p.Notification // those that did not fit
}

// confirm runs until the engine is closed.
func (m *mail) confirm(logger *slog.Logger) {
	for {
		sent, err := m.engine.Completions().Wait(context.Background())
		if err != nil {
			return
		}
		if sent.Err != nil {
			logger.Warn("a notification may not have arrived", "to", sent.Peer.Name(), "error", sent.Err)
		}
		m.unconfirmed.Add(-1)
	}
}

// notify tries a second connection if the first breaks before it takes the notification.
func (p *peer) notify(data []byte) error {
	for {
		c, err := p.use()
		if err != nil {
			return err
		}
		if err = p.engine.mail.send(c, data); !errors.Is(err, errs.ErrPeerLost) || !c.wasMade() {
			return err
		}
	}
}

func (m *mail) send(to *connection, data []byte) error {
	transfer, err := to.Prepare(p2p.Write, nil)
	if err != nil {
		return err
	}
	if data == nil {
		data = []byte{}
	}
	m.unconfirmed.Add(1)
	if err = transfer.Post(p2p.PostOptions{Notification: data, Report: p2p.Report{Queue: true}}); err != nil {
		m.unconfirmed.Add(-1)
	}
	if errors.Is(err, errs.ErrBusy) {
		return errs.New(errs.ErrBusy, "%d notifications are under way already", maxUnconfirmed)
	}
	return err
}

// flush gives up with ctx; what is left is logged when the engine closes.
func (m *mail) flush(ctx context.Context) {
	_ = wait.Poll(ctx, func() (bool, error) { return m.unconfirmed.Load() == 0, nil })
}

// take returns a notification that is longer than room too, but keeps it for the next call.
func (m *mail) take(room int, limit time.Duration) (n p2p.Notification, err error) {
	n, found := m.poll()
	switch {
	case found:
	case limit == 0:
		return n, errPending
	default:
		err = within(context.Background(), limit, func(ctx context.Context) (err error) {
			n, err = m.engine.Notifications().Wait(ctx)
			return err
		})
	}
	if len(n.Data) > room {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.kept = slices.Insert(m.kept, 0, n)
		return n, tooSmall(len(n.Data), room)
	}
	return n, err
}

func (m *mail) poll() (p2p.Notification, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.kept) == 0 {
		return m.engine.Notifications().Poll()
	}
	n := m.kept[0]
	m.kept = slices.Delete(m.kept, 0, 1)
	return n, true
}
