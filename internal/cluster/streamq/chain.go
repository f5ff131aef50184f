package streamq

import (
	"context"
	"sync/atomic"

	"github.com/halyard/halyard/device"
)

// Chain orders calls that share memory on a GPU, on whichever streams they are queued, and tells
// how far they have come without a driver call. One goroutine at a time may queue a call.
type Chain struct {
	entered, left word // these count calls
	calls         atomic.Uint64
	latest        *device.Stream
}

// Init takes two words.
func (c *Chain) Init(words *Words) error { return words.take(&c.entered, &c.left) }

// Follow has the stream wait for the calls so far. It is enough for a call that ends before the next is queued.
func (c *Chain) Follow(stream *device.Stream) error {
	if calls := c.calls.Load(); c.left.exists() && stream != c.latest && c.left.load() < calls {
		return stream.WaitValue(c.left.span, calls)
	}
	return nil
}

// Enter comes before a call's work on the stream. If the call is then not queued up to its Leave, no other may follow.
func (c *Chain) Enter(stream *device.Stream) error {
	if err := c.Follow(stream); err != nil || !c.left.exists() {
		return err
	}
	c.latest = stream
	return stream.WriteValue(c.entered.span, c.calls.Load()+1)
}

// Leave follows the call's work. Without stream values, it waits for that.
func (c *Chain) Leave(ctx context.Context, stream *device.Stream) (err error) {
	if c.left.exists() {
		err = stream.WriteValue(c.left.span, c.calls.Load()+1)
	} else {
		err = stream.Wait(ctx)
	}
	if err == nil {
		c.calls.Add(1)
	}
	return err
}

// Progress counts the calls that have been queued, that their streams have reached, and that have left them.
func (c *Chain) Progress() (queued, entered, left uint64) {
	queued = c.calls.Load()
	if !c.left.exists() {
		return queued, queued, queued
	}
	left = c.left.load()
	return queued, c.entered.load(), left
}
