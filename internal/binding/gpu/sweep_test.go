//go:build cgo && gpu

package gpu_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/symmem"
)

func TestEveryDriverFaultInSymmetricMemoryEndsWell(t *testing.T) {
	for name, c := range map[string]struct {
		size int
		env  []string
	}{"cuda": {4, []string{"BACKEND=cuda"}}, "maca": {4, []string{"BACKEND=maca"}}, "fabric": {2, []string{"BACKEND=cuda", "APART=1", withIMEX}}} {
		t.Run(name, func(t *testing.T) {
			ranks := testutil.StartJob(t, "sweep", c.size, c.env...)
			summary := ranks[0].Finish(0)
			for _, p := range ranks[1:] {
				assert.Equal(t, summary, p.Finish(0))
			}
			assert.Regexp(t, `^\d{3} faults in set-up, \d{2,3} in teardown and \d{2,3} in a captured barrier$`, summary)
			t.Log(summary)
		})
	}
}

// sweeper is one process of a job that fails each driver call on each rank in turn.
type sweeper struct {
	*sim.Simulator
	group   *job.Group
	dev     *device.Device
	options symmem.Options
}

func sweep(ctx context.Context) (err error) {
	debug.SetGCPercent(-1) // the collector would close a leaked descriptor
	var s sweeper
	s.group, err = job.Join(ctx, job.Options{Apart: os.Getenv("APART") != ""})
	if err != nil {
		return err
	}
	s.dev, err = device.Open(os.Getenv("BACKEND"), s.group.Rank(), device.Options{})
	if err != nil {
		return err
	}
	s.Simulator, err = sim.Control(s.dev.Backend())
	if err != nil {
		return err
	}
	var cases [3]int
	before, err := s.Holdings(ctx, s.group)
	if err != nil {
		return err
	}
	for _, s.options.Multicast = range []symmem.MulticastMode{symmem.MulticastAuto, symmem.MulticastRequired} {
		phases := []func(context.Context, int, int) (bool, error){s.failSetUp, s.failTeardown}
		if s.options.Multicast == symmem.MulticastAuto { // a barrier uses none
			phases = append(phases, s.failCapturedBarrier)
		}
		for phase, try := range phases {
			for victim := range s.group.Size() {
				for index := 0; ; index++ {
					fired, err := try(ctx, victim, index)
					if err == nil {
						err = s.CheckHoldings(ctx, s.group, before)
					}
					if err != nil {
						return fmt.Errorf("phase %d, call %d of rank %d %v: %w", phase, index, victim, s.Fired(), err)
					}
					if !fired {
						break
					}
					cases[phase]++
				}
			}
		}
	}
	fmt.Printf("%d faults in set-up, %d in teardown and %d in a captured barrier\n", cases[0], cases[1], cases[2])
	return errors.Join(s.group.Barrier(ctx), s.dev.Close())
}

func (s *sweeper) arm(victim, index int) {
	s.FailAt(outOfMemory)
	if s.group.Rank() == victim {
		s.FailAt(outOfMemory, index)
	}
}

// disarm tells all ranks which call failed, if any did.
func (s *sweeper) disarm(ctx context.Context, victim int) (string, error) {
	fired := strings.Join(s.Fired(), "")
	s.FailAt(outOfMemory)
	call, err := s.group.Broadcast(ctx, []byte(fired), victim)
	return string(call), err
}

func (s *sweeper) failSetUp(ctx context.Context, victim, index int) (fired bool, err error) {
	s.arm(victim, index)
	memory, setUpErr := symmem.Alloc(ctx, s.group, s.dev, 64, s.options)
	call, err := s.disarm(ctx, victim)
	result := fmt.Sprint("failed: ", setUpErr)
	if setUpErr == nil {
		result = "no multicast: " + memory.MulticastSupported().Reason
		err = errors.Join(err, s.use(ctx, memory), memory.Close())
	}
	results, gatherErr := s.group.AllGather(ctx, []byte(result))
	if err := errors.Join(err, gatherErr); err != nil {
		return false, err
	}
	if len(slices.CompactFunc(results, slices.Equal)) != 1 {
		return false, fmt.Errorf("the results differ: %q", results)
	}
	// Without its registration, the signals' pad works through host functions.
	named := regexp.MustCompile(fmt.Sprintf("rank %d: .*%s failed", victim, call)).MatchString(result)
	if unharmed := call == "" || strings.Contains(call, "Host"); !named && (!unharmed || result != "no multicast: ") {
		return false, fmt.Errorf("%q failed, and the result is %q", call, result)
	}
	return call != "", nil
}

// use has each rank write a byte to all, by multicast if there is any.
func (s *sweeper) use(ctx context.Context, memory *symmem.Memory) error {
	targets := map[int]device.Span{0: memory.Multicast()}
	for rank := 0; rank < memory.Size() && !memory.MulticastSupported().Supported; rank++ {
		targets[rank] = memory.Peer(rank)
	}
	var err error
	for target := range maps.Values(targets) {
		err = errors.Join(err, s.dev.Copy(target.Slice(memory.Rank(), 1), device.SpanOf([]byte{byte('a' + memory.Rank())})))
	}
	got := make([]byte, memory.Size())
	if err := errors.Join(err, memory.Barrier(ctx, nil), s.dev.Copy(device.SpanOf(got), memory.Local().Slice(0, len(got)))); err != nil || string(got) == "abcd"[:len(got)] {
		return err
	}
	return fmt.Errorf("the memory holds %q", got)
}

func (s *sweeper) failTeardown(ctx context.Context, victim, index int) (fired bool, err error) {
	memory, err := symmem.Alloc(ctx, s.group, s.dev, 64, s.options)
	if err != nil {
		return false, err
	}
	s.arm(victim, index)
	first := memory.Close()
	call, err := s.disarm(ctx, victim)
	if hit := s.group.Rank() == victim && call != ""; hit != (first != nil) || hit && !strings.Contains(first.Error(), call) {
		return false, errors.Join(fmt.Errorf("%q failed on rank %d, and Close here returned", call, victim), first)
	}
	return call != "", errors.Join(err, memory.Close())
}

// failCapturedBarrier has a rank abort after any error, as a program must whose peers expect its barrier.
func (s *sweeper) failCapturedBarrier(ctx context.Context, victim, index int) (fired bool, err error) {
	memory, allocErr := symmem.Alloc(ctx, s.group, s.dev, 64, symmem.Options{Multicast: symmem.MulticastOff})
	stream, streamErr := s.dev.NewStream()
	if err := errors.Join(allocErr, streamErr); err != nil {
		return false, err
	}
	s.arm(victim, index)
	graph, failure := replayBarrier(ctx, memory, stream)
	if failure != nil {
		memory.Abort(failure)
	}
	call, err := s.disarm(ctx, victim)
	if failure == nil {
		failure = stream.Wait(ctx)
	}
	if call == "" {
		err = errors.Join(err, failure, s.group.Barrier(ctx))
	} else {
		err = errors.Join(err, s.expectAborted(ctx, memory, fmt.Sprintf("rank %d: .*code %d", victim, outOfMemory)))
		if failure == nil || s.group.Rank() != victim && !errors.Is(failure, errs.ErrAborted) {
			err = errors.Join(err, errors.New("the replays were not aborted"), failure)
		}
	}
	if graph != nil {
		err = errors.Join(err, graph.Close())
	}
	return call != "", errors.Join(err, stream.Close(), memory.Close())
}

func replayBarrier(ctx context.Context, memory *symmem.Memory, stream *device.Stream) (graph *device.Graph, err error) {
	if err := stream.BeginCapture(); err != nil {
		return nil, err
	}
	if err := memory.Barrier(ctx, stream); err != nil {
		return nil, err
	}
	graph, err = stream.EndCapture()
	for replay := 0; replay < 2 && err == nil; replay++ {
		err = stream.Replay(ctx, graph)
	}
	return graph, err
}

func (s *sweeper) expectAborted(ctx context.Context, memory *symmem.Memory, pattern string) error {
	waitErr := wait.For(ctx, func() bool { return memory.Err() != nil })
	results, err := s.group.AllGather(ctx, fmt.Append(nil, memory.Err()))
	if err == nil && (len(slices.CompactFunc(slices.Clone(results), slices.Equal)) != 1 || !regexp.MustCompile(pattern).Match(results[0])) {
		err = fmt.Errorf("the results are %q, and should all match %q", results, pattern)
	}
	return errors.Join(waitErr, err)
}
