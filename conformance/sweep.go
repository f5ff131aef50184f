package conformance

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/verify/faults"
	"github.com/halyard/halyard/symmem"
)

const sweptBytes = 64

type setUp func() (*symmem.Memory, error)

// fault is one driver call of one rank, by its place among that rank's calls.
type fault struct {
	rank, index int
	call        string
}

// inject runs the step with the fault armed, on the rank that it is for.
func (r *rank) inject(f fault, step func()) {
	if r.number != f.rank {
		step()
		return
	}
	r.injector.FailAt(f.index)
	step()
	fired := r.injector.Fired()
	r.injector.Inject(nil)
	expect(slices.Equal(fired, []string{f.call}), "the calls differ from run to run: %v failed instead", fired)
}

// record returns the driver calls that the step makes here.
func (r *rank) record(step func()) []string {
	r.injector.Inject(nil)
	step()
	return r.injector.Calls()
}

// sweep tries a fault in each of every rank's calls, and allows nothing to be left behind.
func (r *rank) sweep(calls []string, try func(f fault)) (count int) {
	live, before := r.injector.Live(), countResources()
	for victim, list := range must(r.group.AllGather(r.ctx, []byte(strings.Join(calls, " ")))) {
		for index, call := range strings.Fields(string(list)) {
			within(fmt.Sprintf("with %s failing, call %d of rank %d", call, index, victim), func() {
				try(fault{victim, index, call})
				r.expectLive(live)
			})
			count++
		}
	}
	r.barrier()
	expectResources(before)
	r.barrier() // or rank 0 would count the descriptors that others send for the next step
	return count
}

func (r *rank) expectLive(want map[string]int) {
	got := r.injector.Live()
	expect(maps.Equal(got, want), "the driver holds %v, not %v", got, want)
}

// setUps returns both ways to make symmetric memory: one where multicast may fall
// back, and one where it may not.
func (r *rank) setUps() []setUp {
	span := r.alloc(device.ShareableMemory, 2*sweptBytes).Slice(sweptBytes, sweptBytes)
	var strict symmem.Options
	if r.teamHasMulticast() {
		strict.Multicast = symmem.MulticastRequired
	}
	return []setUp{
		func() (*symmem.Memory, error) {
			return symmem.Alloc(r.ctx, r.group, r.dev, sweptBytes, symmem.Options{})
		},
		func() (*symmem.Memory, error) { return symmem.Register(r.ctx, r.group, r.dev, span, strict) },
	}
}

func sweepSetUp(r *rank) {
	count := 0
	for _, build := range r.setUps() {
		var memory *symmem.Memory
		calls := r.record(func() { memory = must(build()) })
		r.expectShared(memory.Local(), memory.Peer)
		check(memory.Close())
		count += r.sweep(calls, func(f fault) {
			var err error
			r.inject(f, func() { memory, err = build() })
			if err != nil {
				r.expectSameResult(err.Error())
				blamed, ok := errors.AsType[*errs.RankError](err)
				expect(ok && blamed.Rank == f.rank && strings.Contains(err.Error(), f.call), "the error does not name rank and call: %v", err)
				return
			}
			r.expectSameResult(fmt.Sprint("success, with multicast ", memory.MulticastSupported()))
			r.expectShared(memory.Local(), memory.Peer)
			check(memory.Close())
		})
	}
	r.notef("%d faults on %d ranks", count, r.size)
}

func (r *rank) expectSameResult(mine string) {
	var results []string
	for _, text := range must(r.group.AllGather(r.ctx, []byte(mine))) {
		results = append(results, string(text))
	}
	differ := format.Disagreement(results)
	expect(differ == "", "the ranks' results differ: %s", differ)
}

func sweepTeardown(r *rank) {
	count := 0
	for _, build := range r.setUps() {
		first := must(build())
		count += r.sweep(r.record(func() { check(first.Close()) }), func(f fault) {
			memory := must(build())
			r.inject(f, func() {
				if r.number == f.rank {
					expectInjected(memory.Close())
				} else {
					check(memory.Close())
				}
			})
			check(memory.Close())
		})
	}
	r.notef("%d faults on %d ranks", count, r.size)
}

func expectInjected(err error) {
	expect(err != nil && strings.Contains(err.Error(), faults.Name), "the failure is not reported; the error is: %v", err)
}

// sweepBind fails each step of a direct bind, alone and then with each call that undoes it.
func sweepBind(r *rank) {
	_, phys := r.shareable(sweptBytes)
	var calls []string
	r.scoped(func() {
		object := r.joinTeam(phys.Len())
		calls = r.record(func() { keep(r, must(r.dev.SymMulticastBind(r.ctx, object, phys))) })
	})
	// bind returns how many calls the failed bind made.
	bind := func(victim int, failing ...int) (made int) {
		r.scoped(func() {
			if object := r.joinTeam(phys.Len()); r.number == victim {
				live := r.injector.Live()
				r.injector.FailAt(failing...)
				_, err := r.dev.SymMulticastBind(r.ctx, object, phys)
				made = len(r.injector.Calls())
				r.injector.Inject(nil)
				expectInjected(err)
				if len(failing) == 1 {
					r.expectLive(live) // even before the object's Close
				}
			}
			made = int(must(r.group.Broadcast(r.ctx, []byte{byte(made)}, victim))[0])
		})
		return made
	}
	pairs := 0
	singles := r.sweep(calls, func(f fault) {
		for undo, made := f.index+1, bind(f.rank, f.index); undo < made; undo++ {
			bind(f.rank, f.index, undo)
			pairs++
		}
	})
	r.notef("%d faults, and %d with a second in the undoing, on %d ranks", singles, pairs, r.size)
}
