//go:build cgo && gpu

package gpuccl_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestEveryFaultInACommunicatorsLifeEndsWell(t *testing.T) {
	for _, m := range modes {
		t.Run(string(m), func(t *testing.T) {
			t.Parallel() // the ranks mostly sleep
			ranks := testutil.StartJob(t, "sweep", 3, m.variable())
			summary := ranks[0].Finish(0)
			for _, p := range ranks[1:] {
				assert.Equal(t, summary, p.Finish(0))
			}
			assert.Regexp(t, `^set-up \d\d+, allocation \d\d+, registration \d+, window \d\d+, collective \d\d+, capture \d\d+, replay \d\d+, teardown \d\d+$`, summary)
			t.Log(summary)
		})
	}
}

// sweeper is one process of a job that fails each call of the driver and the library,
// on each rank in turn, in each phase of a communicator's life.
type sweeper struct {
	*process
	goroutines int // at the start
	comm       *ccl.Comm
	memory     *device.Buffer
	stream     *device.Stream
	graph      *device.Graph
	open       []interface{ Close() error } // in the order of their making
}

type phase struct {
	name string
	run  func(s *sweeper, ctx context.Context) error
	// judge is given this rank's outcome, when that call has failed on the victim.
	judge func(s *sweeper, ctx context.Context, outcome error, victim int, call string) error
}

var phases = []phase{
	{"set-up", (*sweeper).setUp, (*sweeper).sameResult},
	{"allocation", (*sweeper).allocate, (*sweeper).localFailure},
	{"registration", (*sweeper).register, (*sweeper).localFailure},
	{"window", (*sweeper).registerWindow, (*sweeper).sameResult},
	{"collective", (*sweeper).exchange, (*sweeper).abortedOrRight},
	{"capture", (*sweeper).captureSum, (*sweeper).localFailure},
	{"replay", (*sweeper).replayOrAbort, (*sweeper).abortedOrHarmless},
	{"teardown", (*sweeper).closeAll, (*sweeper).localFailure},
}

func sweep(ctx context.Context, p *process) error {
	debug.SetGCPercent(-1) // the collector would close a leaked descriptor
	s := &sweeper{process: p, goroutines: runtime.NumGoroutine()}
	if err := p.device.Close(); err != nil {
		return err
	}
	before, err := s.Holdings(ctx, s.group)
	if err != nil {
		return err
	}
	var summary []string
	for number, phase := range phases {
		cases := 0
		for victim := range s.group.Size() {
			calls, _, err := s.try(ctx, number, victim, none)
			if err != nil {
				return fmt.Errorf("%s without a fault: %w", phase.name, err)
			}
			for index, call := range calls {
				if call == s.library()+"CommInitRank" {
					continue // see TestABlockingSetUpThatIsAbandonedReturns
				}
				_, fired, err := s.try(ctx, number, victim, index)
				if err == nil {
					err = s.checkNoLeaks(ctx, before)
				}
				if err != nil {
					return fmt.Errorf("%s, call %d of rank %d (%s): %w", phase.name, index, victim, fired, err)
				}
				if fired != "" {
					cases++
				}
			}
		}
		summary = append(summary, fmt.Sprint(phase.name, " ", cases))
	}
	fmt.Println(strings.Join(summary, ", "))
	return nil
}

const none = 1 << 30

// try fails one call of a phase, and then closes everything. It returns the calls that
// the victim made in that phase, without repeated polls, and the one that failed.
func (s *sweeper) try(ctx context.Context, number, victim, index int) (calls []string, fired string, err error) {
	// What a failed step could not undo is left to the device's Close.
	s.device, err = device.Open(s.backend(), s.group.Rank(), device.Options{})
	if keep(s, s.device, err) != nil {
		return nil, "", err
	}
	for _, earlier := range phases[:number] {
		if err := earlier.run(s, ctx); err != nil {
			return nil, "", err
		}
	}
	if err := s.group.Barrier(ctx); err != nil {
		return nil, "", err
	}
	s.Trace()
	if s.group.Rank() == victim {
		s.FailAt(systemError, index)
	}
	outcome := phases[number].run(s, ctx)
	record := strings.Join(s.Fired(), "") + "," + strings.Join(withoutRepeatedPolls(s.Calls()), " ")
	s.Trace()
	told, err := s.group.Broadcast(ctx, []byte(record), victim)
	fired, made, _ := strings.Cut(string(told), ",")
	if err == nil && fired != "" {
		outcome = phases[number].judge(s, ctx, outcome, victim, fired)
	}
	return strings.Fields(made), fired, errors.Join(err, outcome, s.closeAll(ctx))
}

func withoutRepeatedPolls(calls []string) []string {
	return slices.CompactFunc(calls, func(a, b string) bool { return a == b && strings.HasSuffix(a, "EventQuery") })
}

func keep[T interface{ Close() error }](s *sweeper, object T, err error) error {
	if err == nil {
		s.open = append(s.open, object)
	}
	return err
}

func (s *sweeper) setUp(ctx context.Context) (err error) {
	s.comm, err = s.newComm(ctx)
	return keep(s, s.comm, err)
}

func (s *sweeper) allocate(context.Context) (err error) {
	s.memory, err = s.comm.MemAlloc(3 * room)
	return keep(s, s.memory, err)
}

func (s *sweeper) register(context.Context) error {
	registration, err := s.comm.Register(s.memory.Span().Slice(2*room, room))
	return keep(s, registration, err)
}

func (s *sweeper) registerWindow(ctx context.Context) error {
	window, err := s.comm.WindowRegister(ctx, s.memory.Span().Slice(0, 2*room), ccl.WindowOptions{})
	return keep(s, window, err)
}

// exchange needs a stage, scratch memory and two of the library's groups.
func (s *sweeper) exchange(ctx context.Context) error {
	inPlace, sums := s.memory.Span().Slice(0, s.comm.Size()), []int32{1}
	err := s.comm.Group(ctx, nil, func(g *ccl.Group) {
		g.AllToAll(inPlace, inPlace, ccl.Uint8)
		g.AllReduce(device.SpanOf(sums), device.SpanOf(sums), ccl.Int32, ccl.Sum)
	})
	if err == nil && int(sums[0]) != s.comm.Size() {
		return fmt.Errorf("the sum is %d", sums[0])
	}
	return err
}

// replayOrAbort tells the others of a replay that was refused before it became a call, as a program would.
// Any later failure to queue it must reach them by itself.
func (s *sweeper) replayOrAbort(ctx context.Context) error {
	before := s.comm.Stats().Calls
	err := s.replaySum(ctx)
	if err != nil && s.comm.Stats().Calls == before {
		s.comm.Abort(err)
	}
	return err
}

// closeAll stops at what fails to close, to be tried again.
func (s *sweeper) closeAll(context.Context) error {
	for ; len(s.open) > 0; s.open = s.open[:len(s.open)-1] {
		if err := s.open[len(s.open)-1].Close(); err != nil {
			return err
		}
	}
	return nil
}

// names reports whether the error tells of that call's failure. What the library does
// late has no name but in its own words.
func names(err error, call string) bool {
	return err != nil && regexp.MustCompile(call+"( failed|: a planned failure)").MatchString(err.Error())
}

func (s *sweeper) sameResult(ctx context.Context, outcome error, victim int, call string) error {
	results, err := s.group.AllGather(ctx, fmt.Append(nil, outcome))
	if err != nil {
		return err
	}
	if len(slices.CompactFunc(slices.Clone(results), slices.Equal)) != 1 {
		return fmt.Errorf("the results differ: %q", results)
	}
	if blame, ok := errors.AsType[*errs.RankError](outcome); !ok || blame.Rank != victim || !names(outcome, call) {
		return fmt.Errorf("the result is %q", results[0])
	}
	return nil
}

// localFailure lets the other ranks fail only because the victim has aborted.
func (s *sweeper) localFailure(_ context.Context, outcome error, victim int, call string) error {
	switch hit := s.group.Rank() == victim; {
	case hit && names(outcome, call):
		return nil
	case !hit && (outcome == nil || errors.Is(outcome, errs.ErrAborted) && names(outcome, call)):
		return nil
	default:
		return errors.Join(errors.New("this rank's outcome does not fit"), outcome)
	}
}

// abortedOrRight also requires that every rank learns of the failure.
func (s *sweeper) abortedOrRight(ctx context.Context, outcome error, victim int, call string) error {
	if err := s.comm.Err(); !names(err, call) {
		return errors.Join(errors.New("the communicator was not aborted for it"), err)
	}
	return s.localFailure(ctx, outcome, victim, call)
}

// abortedOrHarmless also allows for a query of progress, whose failure only has it made again.
func (s *sweeper) abortedOrHarmless(ctx context.Context, outcome error, victim int, call string) error {
	if outcome == nil && strings.HasSuffix(call, "EventQuery") {
		return nil
	}
	return s.localFailure(ctx, outcome, victim, call)
}

func (s *sweeper) checkNoLeaks(ctx context.Context, before string) error {
	if err := s.CheckHoldings(ctx, s.group, before); err != nil {
		return err
	}
	// A goroutine counts for a moment after it has said that it is done.
	for deadline := time.Now().Add(10 * time.Second); runtime.NumGoroutine() > s.goroutines; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("had %d goroutines, and now %d", s.goroutines, runtime.NumGoroutine())
		}
	}
	return nil
}
