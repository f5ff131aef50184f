// Package inline gives package rma the transfer engine's inline writes: short puts with a signal
// that take no transfer and get no reply. They are not public, because they rely on what only
// a job knows: that the peer is of this release, and that its CPU can reach the memory.
package inline

import "context"

// Writer writes to one region of one peer. Its writes land in order, and are numbered from 1.
// One that the peer refuses loses the peer. Calls of Write must not overlap.
type Writer interface {
	// Write copies the data, and never waits. It returns 0, and does nothing, unless
	// the data is short and the peer is connected by plain TCP.
	Write(data []byte, offset, signalOffset int, add uint64) (number uint64)
	// Landed reports whether a write is known to have landed, or why that will never be.
	Landed(number uint64) (bool, error)
	// Ask has the peer confirm the writes so far, unless it is being asked.
	Ask()
	// Await asks, and returns when Landed has an answer or ctx has ended.
	Await(ctx context.Context, number uint64)
}

// Open is set by package p2p. It takes a *p2p.Peer, at most once, and the names of its regions.
var Open func(peer any, data, signals string) Writer
