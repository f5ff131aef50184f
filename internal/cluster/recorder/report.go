package recorder

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/wait"
)

// CallsHandler names the handler of the health service that answers a [Query] with a [Report].
const CallsHandler = "calls"

// staleAfter is how long a rank's watcher may not run before the rank seems suspended.
const staleAfter = 400 * time.Millisecond

// Query says which calls a report is to list, beside the last call and the last collective.
type Query struct {
	Last int `json:"last,omitempty"`
	// At asks for the call at each of these places, where the log still has it.
	At []Place `json:"at,omitempty"`
}

// Track names a sequence of calls: with the kind Send or Recv, the messages to or from the peer. The zero value is the collectives.
type Track struct {
	Kind driver.Kind `json:"kind,omitempty"`
	Peer int         `json:"peer,omitempty"`
}

// IsMessages reports whether the sequence is one of messages.
func (t Track) IsMessages() bool { return t != Track{} }

// counterpart returns the sequence of the other ranks that matches this one of rank.
func (t Track) counterpart(rank int) Track {
	if !t.IsMessages() {
		return t
	}
	return Track{driver.Send + driver.Recv - t.Kind, rank}
}

// Place is a call's sequence, and its number there from 1.
type Place struct {
	Track
	Index uint64 `json:"index"`
}

// Call is a logged call.
type Call struct {
	// Number counts all calls of the rank, from 1. Index counts its collectives, or its messages to or from Peer.
	Number uint64          `json:"number"`
	Index  uint64          `json:"index"`
	Kind   driver.Kind     `json:"kind"`
	Type   driver.DataType `json:"type"`
	Op     driver.Op       `json:"op,omitempty"`
	Peer   int             `json:"peer,omitempty"`
	// Count is [driver.Call.Count]; for AllToAllV, all the elements that the rank sends. AllGatherV and
	// ReduceScatterV are logged as one call for each rank, which is Peer.
	Count    int  `json:"count"`
	OnStream bool `json:"on_stream,omitempty"`
	// Phase is "captured" or "replayed" for a call in a graph.
	Phase string `json:"phase,omitempty"`
	// Began and Ended are in nanoseconds of Unix time. On a stream they are when it was queued,
	// and when it was seen to have finished. Ended is 0 until then, and after a failure.
	Began int64 `json:"began"`
	Ended int64 `json:"ended,omitempty"`

	Digest  uint64    `json:"digest"`
	Balance [2]uint32 `json:"balance,omitzero"`

	continued bool
}

// Place returns where the call stands among those that must match other ranks'.
func (c Call) Place() Place {
	if c.Kind == driver.Send || c.Kind == driver.Recv {
		return Place{Track{c.Kind, c.Peer}, c.Index}
	}
	return Place{Index: c.Index}
}

// String says what must match on the other ranks, as in "AllReduce of 4 float32 by sum".
func (c Call) String() string { return withPhase(c.arguments(), c.Phase) }

func withPhase(call, phase string) string {
	if phase == "" {
		return call
	}
	return call + " " + phase + " in a graph"
}

func (c Call) arguments() string {
	text := c.Kind.String()
	switch {
	case c.Kind == driver.AllToAllV:
		text += fmt.Sprintf(" of %s", c.Type)
	case c.Kind == driver.AllGatherV:
		text += fmt.Sprintf(" of %d %s from rank %d", c.Count, c.Type, c.Peer)
	case c.Kind == driver.ReduceScatterV:
		text += fmt.Sprintf(" of %d %s for rank %d", c.Count, c.Type, c.Peer)
	case c.Kind < driver.Barrier:
		text += fmt.Sprintf(" of %d %s", c.Count, c.Type)
	}
	switch {
	case c.Kind == driver.Send:
		return fmt.Sprintf("%s to rank %d", text, c.Peer)
	case c.Kind == driver.Recv:
		return fmt.Sprintf("%s from rank %d", text, c.Peer)
	case c.Kind.Reduces():
		text += fmt.Sprintf(" by %s", c.Op)
	}
	if c.Kind.Rooted() {
		text += fmt.Sprintf(" with root %d", c.Peer)
	}
	return text
}

// Numbered is String with the call's place, as in "Barrier (collective 7)".
func (c Call) Numbered() string {
	if c.Place().IsMessages() {
		return fmt.Sprintf("%s (message %d)", c, c.Index)
	}
	return fmt.Sprintf("%s (collective %d)", c, c.Index)
}

// Progress is how far a rank has come in one sequence.
type Progress struct {
	Track
	// Made counts the calls so far, Begun those that no longer wait for the rank's earlier work, and Ended those that are done.
	Made   uint64 `json:"made"`
	Begun  uint64 `json:"begun"`
	Ended  uint64 `json:"ended"`
	Digest uint64 `json:"digest"` // of all that are made, or 0 if it is not known
}

// Total counts the calls of one kind.
type Total struct {
	Kind  driver.Kind   `json:"kind"`
	Calls uint64        `json:"calls"`
	Bytes uint64        `json:"bytes"`
	Time  time.Duration `json:"time"`
}

// Report is a rank's log as it was at one time.
type Report struct {
	Library string `json:"library"`
	Closing bool   `json:"closing,omitempty"`
	Failed  bool   `json:"failed,omitempty"`
	// Stale says that the rank has not run for a while, so it is suspended or dead.
	Stale bool `json:"stale,omitempty"`
	// Current is the group of calls that the rank waits in, for the time of Waited. Unless
	// Begun, they are queued on a stream that is still busy with other work.
	Current []Call        `json:"current,omitempty"`
	Begun   bool          `json:"begun,omitempty"`
	Waited  time.Duration `json:"waited,omitempty"`
	// Progress starts with the collectives, and leaves out the peers with no messages.
	Progress []Progress `json:"progress"`
	Calls    []Call     `json:"calls,omitempty"` // in order
	Totals   []Total    `json:"totals,omitempty"`
}

// In returns the rank's progress in a sequence.
func (r *Report) In(track Track) Progress {
	if i, found := slices.BinarySearchFunc(r.Progress, track, compareProgress); found {
		return r.Progress[i]
	}
	return Progress{Track: track}
}

func compareProgress(p Progress, t Track) int {
	if p.Kind != t.Kind {
		return int(p.Kind) - int(t.Kind)
	}
	return p.Peer - t.Peer
}

// Shift puts the times on a clock that the rank's is ahead of.
func (r *Report) Shift(ahead time.Duration) {
	for _, calls := range [...][]Call{r.Current, r.Calls} {
		for i := range calls {
			calls[i].Began -= int64(ahead)
			if calls[i].Ended != 0 {
				calls[i].Ended -= int64(ahead)
			}
		}
	}
}

func (r *Recorder) answerCalls(about int, question json.RawMessage) any {
	var query Query
	if r.memory.log(about) == nil || json.Unmarshal(question, &query) != nil {
		return nil
	}
	return r.report(about, query)
}

// report reads the log of a rank of this machine.
func (r *Recorder) report(rank int, query Query) *Report {
	l, clock := r.memory.log(rank), wait.NewClock()
	report := &Report{
		Library: r.config.Library, Closing: l.closing.Load(), Failed: l.failed.Load(),
		Stale: rank != r.rank && clock.Age(l.beat.Load()) > staleAfter, Totals: l.readTotals(clock),
	}
	oldest := atomic.LoadUint64(&l.oldest) // before the counts, which are before the calls: each only grows
	report.Progress = l.readProgress(r.view.Size())
	made := atomic.LoadUint64(&l.made)
	pending := l.readPending(oldest, made, clock)
	if made-oldest > Capacity { // only the first is known, so the others count as begun
		pending = nil
		if first, ok := l.head.read(oldest, clock); ok && first.Ended == 0 {
			first.continued = false
			pending = []Call{first}
		}
	}
	// A group without its last call is being logged, or is ending, so the rank does not wait in it.
	if length := 1 + slices.IndexFunc(pending, func(c Call) bool { return !c.continued }); length > 0 {
		report.Current = pending[:length]
		report.Begun = atomic.LoadUint64(&l.blocked) != pending[0].Number
		report.Waited = l.waited(pending[0], report.Begun, clock)
	}
	for i, call := range pending {
		if at, found := slices.BinarySearchFunc(report.Progress, call.Place().Track, compareProgress); found {
			p := &report.Progress[at]
			p.Ended = min(p.Ended, call.Index-1)
			if !report.Begun || i >= len(report.Current) {
				p.Begun = min(p.Begun, call.Index-1)
			}
		}
	}
	report.Calls = l.readCalls(made, query, clock)
	if made-oldest > Capacity && pending != nil && (query.Last >= Capacity || slices.Contains(query.At, pending[0].Place())) {
		report.Calls = slices.Insert(report.Calls, 0, pending[0])
	}
	return report
}

// waited leaves out the time that a call has spent behind others, and once it has begun, behind other work.
func (l *log) waited(call Call, begun bool, clock wait.Clock) time.Duration {
	since := call.Began
	if before, ok := l.read(call.Number-2, clock); ok {
		since = max(since, before.Ended)
	}
	if moved := atomic.LoadUint64(&l.moved); begun && moved != 0 {
		since = max(since, clock.UnixNano(moved))
	}
	return max(time.Duration(clock.Now.UnixNano()-since), 0)
}

// read returns the call that was logged after that many others, unless it is being written or has been overwritten.
func (l *log) read(number uint64, clock wait.Clock) (Call, bool) {
	return l.entry(number).read(number, clock)
}

func (e entry) read(number uint64, clock wait.Clock) (Call, bool) {
	if e.began == 0 || e.check != e.checksum(number) {
		return Call{}, false
	}
	call := Call{
		Number: number + 1, Index: e.sequence.count, Kind: driver.Kind(e.what), Type: driver.DataType(e.what >> 8), Op: driver.Op(e.what >> 16),
		Peer: int(e.what >> 24 & (1<<24 - 1)), Count: int(e.count), OnStream: e.what&onStream != 0, continued: e.what&continued != 0,
		Phase: e.what.phaseName(), Began: clock.UnixNano(e.began), Digest: e.sequence.digest, Balance: [2]uint32{e.balance.plain, e.balance.weighted},
	}
	if e.ended != 0 {
		call.Ended = max(clock.UnixNano(e.ended), call.Began)
	}
	return call, true
}

func (l *log) readPending(oldest, made uint64, clock wait.Clock) (calls []Call) {
	for number := max(oldest, max(made, Capacity)-Capacity); number < made; number++ {
		if call, ok := l.read(number, clock); ok && call.Ended == 0 {
			calls = append(calls, call)
		}
	}
	return calls
}

func (l *log) readCalls(made uint64, query Query, clock wait.Clock) (calls []Call) {
	wanted, seenCollective := map[Place]bool{}, false
	for _, place := range query.At {
		wanted[place] = true
	}
	last := max(query.Last, 1)
	for back := range int(min(made, Capacity)) {
		if back >= last && len(wanted) == 0 && seenCollective {
			break
		}
		call, ok := l.read(made-1-uint64(back), clock)
		place := call.Place()
		if ok && (back < last || wanted[place] || !seenCollective && !place.IsMessages()) {
			calls, seenCollective = append(calls, call), seenCollective || !place.IsMessages()
			delete(wanted, place)
		}
	}
	slices.Reverse(calls)
	return calls
}

func (l *log) readProgress(ranks int) []Progress {
	progressOf := func(track Track, s sequence) Progress {
		return Progress{Track: track, Made: s.count, Begun: s.count, Ended: s.count, Digest: s.digest}
	}
	all := []Progress{progressOf(Track{}, l.collectives.load())}
	for _, kind := range [...]driver.Kind{driver.Send, driver.Recv} {
		for peer := range ranks {
			if s := l.messages(kind, peer).load(); s.count > 0 {
				all = append(all, progressOf(Track{kind, peer}, s))
			}
		}
	}
	return all
}

func (l *log) readTotals(clock wait.Clock) (totals []Total) {
	for kind, t := range l.totals {
		if t.calls > 0 {
			totals = append(totals, Total{driver.Kind(kind), t.calls, t.bytes, clock.Duration(t.cycles)})
		}
	}
	return totals
}
