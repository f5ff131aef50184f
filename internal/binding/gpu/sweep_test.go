//go:build cgo && cuda && maca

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
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/symmem"
)

func TestEveryDriverFaultInSymmetricMemoryEndsWell(t *testing.T) {
	for _, backend := range vendors {
		t.Run(backend, func(t *testing.T) {
			ranks := testutil.StartJob(t, "sweep", 4, "BACKEND="+backend)
			summary := ranks[0].Finish(0)
			for _, p := range ranks[1:] {
				assert.Equal(t, summary, p.Finish(0))
			}
			assert.Regexp(t, `^\d{3} faults in set-up and \d{3} in teardown$`, summary)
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
	s.group, err = job.Join(ctx, job.Options{})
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
	var cases [2]int
	before, err := s.Holdings(ctx, s.group)
	if err != nil {
		return err
	}
	for _, s.options.Multicast = range []symmem.MulticastMode{symmem.MulticastAuto, symmem.MulticastRequired} {
		for phase, try := range []func(context.Context, int, int) (bool, error){s.failSetUp, s.failTeardown} {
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
	fmt.Printf("%d faults in set-up and %d in teardown\n", cases[0], cases[1])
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
	if err := errors.Join(err, memory.Barrier(ctx, nil), s.dev.Copy(device.SpanOf(got), memory.Local().Slice(0, len(got)))); err != nil || string(got) == "abcd" {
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
