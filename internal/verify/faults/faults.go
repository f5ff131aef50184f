// Package faults wraps a device driver to fail chosen calls, to count what is live,
// and to refuse the misuse that real drivers fail or crash on. Product code has no test switches.
package faults

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// The vendor's code and name in every injected error.
const (
	Code = 999
	Name = "INJECTED"
)

// Driver wraps a driver. mu guards the fields below it. It is held while the rule runs,
// but never during a call of the inner driver.
type Driver struct {
	driver.Driver
	// Off lists capabilities that its devices report as unsupported. Set it before opening any.
	Off []driver.Capability

	mu       sync.Mutex
	calls    []string
	rule     func(index int, call string) error
	fired    []string
	live     map[resource]int
	problems []error
}

// resource is something that a call makes and another must release.
type resource struct {
	kind   string
	device *device
	id     uint64
	size   int
}

// Wrap returns the wrapped driver, which fails no call yet.
func Wrap(inner driver.Driver) *Driver { return &Driver{Driver: inner, live: map[resource]int{}} }

// Injected returns the error that a failed call gives.
func Injected(call string) error {
	return &errs.Error{Class: errs.ErrOutOfMemory, Code: Code, Name: Name, Err: fmt.Errorf("%s failed", call)}
}

// Inject starts the record of calls afresh, and has rule decide on each from now on,
// before the driver sees it. A nil rule fails none.
func (d *Driver) Inject(rule func(index int, call string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.calls, d.fired = nil, nil
	d.rule = rule
}

// FailAt fails the calls at those places, counted from 0 from now on.
func (d *Driver) FailAt(indices ...int) {
	d.Inject(func(index int, call string) error {
		if slices.Contains(indices, index) {
			return Injected(call)
		}
		return nil
	})
}

// FailOnce fails the next call of each name.
func (d *Driver) FailOnce(calls ...string) {
	calls = slices.Clone(calls)
	d.Inject(func(_ int, call string) error {
		i := slices.Index(calls, call)
		if i < 0 {
			return nil
		}
		calls = slices.Delete(calls, i, i+1)
		return Injected(call)
	})
}

// Calls returns the names of the calls since the last rule was set.
func (d *Driver) Calls() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.calls)
}

// Fired returns the names of those that the rule failed.
func (d *Driver) Fired() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.fired)
}

// Live counts what has been made and not released, by kind.
func (d *Driver) Live() map[string]int {
	d.mu.Lock()
	defer d.mu.Unlock()
	counts := map[string]int{}
	for r, count := range d.live {
		counts[r.kind] += count
	}
	return counts
}

// Check reports any misuse so far, and anything that is still live.
func (d *Driver) Check() error {
	live := d.Live()
	d.mu.Lock()
	defer d.mu.Unlock()
	problems := slices.Clone(d.problems)
	for _, kind := range slices.Sorted(maps.Keys(live)) {
		problems = append(problems, fmt.Errorf("leaked: %d of %s", live[kind], kind))
	}
	return errors.Join(problems...)
}

// enter records a call, and fails it by the rule or because it uses something that is not live.
func (d *Driver) enter(call string, uses ...resource) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.calls = append(d.calls, call)
	for _, r := range uses {
		if d.live[r] == 0 {
			return d.misuse("%s of a %s that is not live", call, r.kind)
		}
	}
	if d.rule == nil {
		return nil
	}
	err := d.rule(len(d.calls)-1, call)
	if err != nil {
		d.fired = append(d.fired, call)
	}
	return err
}

func (d *Driver) misuse(format string, args ...any) error {
	err := errs.New(errs.ErrInvalidArgument, "misuse: "+format, args...)
	d.problems = append(d.problems, err)
	return err
}

// refuseIf is for a release that must come after others.
func (d *Driver) refuseIf(call string, depends func(resource) bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for r := range d.live {
		if depends(r) {
			return d.misuse("%s while a %s depends on it", call, r.kind)
		}
	}
	return nil
}

// count notes a resource, if the call that made it worked.
func (d *Driver) count(r resource, err error) error {
	if err == nil {
		d.add(r, 1)
	}
	return err
}

// add counts, since a driver may hand out a handle twice, or reuse an address before
// its release has been noted.
func (d *Driver) add(r resource, change int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.live[r] += change
	if d.live[r] == 0 {
		delete(d.live, r)
	}
}

// do makes a call that neither makes nor releases anything.
func (d *Driver) do(call string, inner func() error, uses ...resource) error {
	if err := d.enter(call, uses...); err != nil {
		return err
	}
	return inner()
}

// get is do for a call with a result.
func get[T any](d *Driver, call string, inner func() (T, error), uses ...resource) (result T, err error) {
	if err := d.enter(call, uses...); err != nil {
		return result, err
	}
	return inner()
}

func (d *Driver) release(call string, r resource, inner func() error) error {
	err := d.do(call, inner, r)
	if lifetime.Undone(err) {
		d.add(r, -1)
	}
	return err
}
