// Package gate counts who is using something, and turns newcomers away once it is shut.
package gate

import (
	"context"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
)

// Gate is open until it is shut. Nothing that it does blocks, except Wait.
type Gate struct {
	inside atomic.Int64
	shut   atomic.Pointer[error]
}

// Enter counts the caller in until Leave, or returns why the gate was shut.
func (g *Gate) Enter() error {
	g.Join()
	err := g.Err()
	if err != nil {
		g.Leave()
	}
	return err
}

// Join is Enter for work that someone inside hands on, which cannot be refused.
func (g *Gate) Join() { g.inside.Add(1) }

// Leave ends one Enter or Join.
func (g *Gate) Leave() { g.inside.Add(-1) }

// Shut makes Enter fail with cause, unless the gate is shut already.
func (g *Gate) Shut(cause error) { g.shut.CompareAndSwap(nil, &cause) }

// Reopen undoes Shut.
func (g *Gate) Reopen() { g.shut.Store(nil) }

// Err returns why the gate was shut, or nil.
func (g *Gate) Err() error {
	if cause := g.shut.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Empty reports whether nobody is inside.
func (g *Gate) Empty() bool { return g.inside.Load() == 0 }

// Wait returns when nobody is inside, or ctx ends.
func (g *Gate) Wait(ctx context.Context) error {
	return wait.Poll(ctx, func() (bool, error) { return g.Empty(), nil })
}
