//go:build cgo

package capi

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
	"github.com/halyard/halyard/p2p"
)

// maxUnconfirmed is how many notifications may be under way with nobody waiting for them.
const maxUnconfirmed = 1 << 16

var errTooSmall = errors.New("there is too little room")

func tooSmall(length, room int) error {
	return fmt.Errorf("%w: %d bytes for %d", errTooSmall, room, length)
}

// notifications sends the notifications that belong to no request, and receives all of an engine's.
type notifications struct {
	engine      *p2p.Engine
	unconfirmed atomic.Int64

	mu   sync.Mutex
	kept []p2p.Notification // under mu: those that did not fit the caller's buffer
}

// confirm logs the sends that fail. It runs until the engine is closed.
func (m *notifications) confirm(logger *slog.Logger) {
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
		err = p.engine.notifications.send(c, data)
		if !errors.Is(err, errs.ErrPeerLost) || !c.established() {
			return err
		}
	}
}

func (m *notifications) send(to *connection, data []byte) error {
	transfer, err := to.Prepare(p2p.Write, nil)
	if err != nil {
		return err
	}
	if data == nil {
		data = []byte{}
	}
	m.unconfirmed.Add(1)
	err = transfer.Post(p2p.PostOptions{Notification: data, Report: p2p.Report{Queue: true}})
	if err != nil {
		m.unconfirmed.Add(-1)
	}
	if errors.Is(err, errs.ErrBusy) {
		return errs.New(errs.ErrBusy, "%d notifications are under way already", maxUnconfirmed)
	}
	return err
}

// take returns a notification that is longer than room too, but keeps it for the next call.
func (m *notifications) take(room int, timeout time.Duration) (n p2p.Notification, err error) {
	n, found := m.poll()
	switch {
	case found:
	case timeout == 0:
		return n, errPending
	default:
		err = withTimeout(context.Background(), timeout, func(ctx context.Context) (err error) {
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

func (m *notifications) poll() (p2p.Notification, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.kept) == 0 {
		return m.engine.Notifications().Poll()
	}
	n := m.kept[0]
	m.kept = slices.Delete(m.kept, 0, 1)
	return n, true
}
