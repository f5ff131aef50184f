//go:build cgo && ofi

package ofi

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/ofi/libfabric"
	"github.com/halyard/halyard/p2p/internal/transport"
)

const (
	// tick is how often connections are checked for a stall.
	tick = 100 * time.Millisecond
	// pollSleep is the longest sleep when the provider would not end it. It keeps a signal under a millisecond late.
	pollSleep = 500 * time.Microsecond
	// idleSleep is the sleep when nothing can stall. Its end only guards against a provider's lost wake-up.
	idleSleep = time.Second
)

var wakeValue = [8]byte{1}

// wake makes the goroutine take a step soon. The caller holds mu.
func (e *endpoint) wake() {
	e.woken.Store(true)
	if e.stopped == nil && e.asleep.Swap(false) {
		_, _ = unix.Write(e.wakeFD, wakeValue[:]) // fails only if a wake-up is pending already
	}
}

// run is the goroutine. Most providers move nothing, even for a peer, unless they are polled.
func (e *endpoint) run() {
	defer e.finish()
	policy := wait.Policy{Goroutines: true, Processes: true}
	var completions []libfabric.Completion
	var completed []*transport.RMABatch
	var err error
	var retrying, waiting bool
	for spinner, ticked := policy.Spinner(), time.Now(); ; {
		completions, err = e.nic.Poll(completions[:0])
		if len(completions) == 0 {
			e.emptyPolls.Add(1)
		}
		active, due := e.woken.Swap(false) || len(completions) > 0, time.Since(ticked) >= tick
		if active || due || retrying || err != nil {
			e.mu.Lock()
			e.step(completions, err)
			waiting = true
			if due {
				waiting = e.checkStalls(min(time.Since(ticked), 2*tick)) // our own suspension is not the peer's
				ticked = time.Now()
			}
			completed, e.completed = e.completed, completed[:0]
			stopped := e.stopped
			retrying = e.blocked.Len() > 0 || len(e.unposted) > 0
			e.mu.Unlock()
			report(completed)
			if stopped != nil {
				return
			}
		}
		switch {
		case active:
			runtime.Gosched() // to whoever was woken
			spinner = policy.Spinner()
		case !spinner.Spin():
			e.sleep(spinner.SleepTime(), retrying, waiting)
		}
	}
}

func report(completed []*transport.RMABatch) {
	for _, rma := range completed {
		rma.Completed(rma.Err)
	}
	clear(completed)
}

// sleep lasts until there is work, or for a timeout where nothing would tell of it.
func (e *endpoint) sleep(timeout time.Duration, retrying, waiting bool) {
	e.asleep.Store(true)
	defer e.asleep.Store(false)
	queue, idle := e.nic.Arm()
	if !idle || e.woken.Load() {
		runtime.Gosched()
		return
	}
	switch {
	case queue < 0 || retrying:
		timeout = min(timeout, pollSleep)
	case waiting:
		timeout = tick
	default:
		timeout = idleSleep
	}
	fds := [2]unix.PollFd{{Fd: int32(e.wakeFD), Events: unix.POLLIN}, {Fd: int32(queue), Events: unix.POLLIN}}
	wait.Descriptors(fds[:], timeout)
	if fds[0].Revents != 0 { // an interruption only ends the sleep
		var value [8]byte
		_, _ = unix.Read(e.wakeFD, value[:])
	}
}

// step takes in completions, and posts what there may now be room for. The caller holds mu.
func (e *endpoint) step(completions []libfabric.Completion, broken error) {
	if broken != nil {
		e.stop(broken)
	}
	for _, c := range completions {
		if c.Number >= e.nic.Receives {
			e.transmitted(c.Number, c.Err)
			continue
		}
		// A receive fails when its sender does, which that one's socket tells.
		if message := e.operations[c.Number].buffer.bytes; c.Err == nil && c.Len <= len(message) {
			e.arrive(message[:c.Len])
		}
		e.unposted = append(e.unposted, c.Number)
	}
	e.postReceives()
	for range e.blocked.Len() {
		c, _ := e.blocked.Pop()
		c.blocked = false
		c.pump()
	}
}

func (e *endpoint) postReceives() {
	for last := len(e.unposted) - 1; last >= 0 && e.stopped == nil; last-- {
		b := e.operations[e.unposted[last]].buffer
		switch err := e.nic.Post(e.unposted[last], &libfabric.Operation{Verb: libfabric.Receive, Local: b.address(), Descriptor: b.descriptor, Len: len(b.bytes)}); {
		case errors.Is(err, libfabric.ErrTryAgain):
			return
		case err != nil:
			e.stop(err)
		}
		e.unposted = e.unposted[:last]
	}
}

// checkStalls gives up on peers that take nothing, and reports whether any is still
// waited for. The caller holds mu.
func (e *endpoint) checkStalls(passed time.Duration) (waiting bool) {
	options := &e.transport.options
	for _, c := range e.conns {
		waiting = waiting || c.waitsForPeer()
		c.stalled += passed
		if c.moved || !c.waitsForPeer() {
			c.stalled, c.moved = 0, false
		}
		switch {
		case c.err == nil && c.stalled > options.PeerTimeout:
			c.fail(fmt.Errorf("timed out: it has taken no data for %v", options.PeerTimeout))
		case c.accesses > 0 && c.err != nil && c.stalled > options.StuckTimeout && e.nic.CanDiscard():
			e.stop(fmt.Errorf("%v was reset, to take memory back from another peer that is lost", e.nic.Offer))
		}
	}
	return waiting
}
