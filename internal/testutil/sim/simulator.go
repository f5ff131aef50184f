package sim

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Simulator watches and steers one simulated driver in this process.
type Simulator struct {
	backend  backend
	library  library
	accepted int // violations that do not fail the test
}

// library is the control interface in sim/src/control.c.
type library interface {
	report(topic string) string
	plan(faults string)
	currentContext() uintptr
	setCurrent(device int)
	deviceOf(address uintptr) int
	graph(call, device int, stream, argument uintptr) (result uintptr, code int)
}

// Control returns the simulator that a backend loads in this process. It covers the backend's
// collective library too, whose name, such as "nccl", gives the same one.
// It loads the library if need be, which fixes the HALYARD_SIM settings.
func Control(name string) (*Simulator, error) {
	b, err := find(name)
	if err != nil {
		return nil, err
	}
	path := os.Getenv(b.driver.variable)
	if path == "" {
		return nil, fmt.Errorf("%s is not set: call sim.Install(%q) first", b.driver.variable, b.driver.name)
	}
	loaded, err := load(path)
	if err != nil {
		return nil, err
	}
	return &Simulator{backend: b, library: loaded}, nil
}

// SetUpMayBlock reports whether the backend's communicators may be set up by a call that
// nothing can interrupt.
func (s *Simulator) SetUpMayBlock() bool { return s.backend.blockingSetUp }

func (s *Simulator) lines(topic string) []string {
	var lines []string
	for line := range strings.Lines(s.library.report(topic)) {
		lines = append(lines, strings.TrimSuffix(line, "\n"))
	}
	return lines
}

// Live counts this process's resources by kind, leaving out kinds that it has none of:
// context, allocation, handle, reservation, mapping, binding, descriptor, registration,
// stream, event, module, graph, ipc, communicator, window and ccl_registration. Descriptors include
// copies and those received from peers.
func (s *Simulator) Live() map[string]int {
	live := map[string]int{}
	for _, line := range s.lines("live") {
		kind, number, _ := strings.Cut(line, " ")
		if count, _ := strconv.Atoi(number); count != 0 {
			live[kind] = count
		}
	}
	return live
}

// Joining counts what the communicators hold that are still waiting for other ranks.
func (s *Simulator) Joining() (descriptors, mappings int) {
	_, _ = fmt.Sscan(s.library.report("joining"), &descriptors, &mappings) // the simulator writes both
	return descriptors, mappings
}

// Flushes counts the waits for a value that were queued with the flag that flushes remote writes.
func (s *Simulator) Flushes() int { return s.number("flushes") }

// MixedCalls counts the library's calls that had one buffer registered and the other not. That is
// no violation if all ranks do alike, but such a call gains nothing from the registration.
func (s *Simulator) MixedCalls() int { return s.number("mixed") }

func (s *Simulator) number(topic string) int {
	count, _ := strconv.Atoi(s.library.report(topic)) // the simulator writes a number
	return count
}

// Holders names, for each device that has one, the call that is waiting for all of the
// device's work and holds up other calls meanwhile.
func (s *Simulator) Holders() []string { return s.lines("holders") }

// Trace starts the record of calls afresh, and cancels planned failures.
func (s *Simulator) Trace() { s.library.plan("") }

// Calls returns the symbols called since the record began, but for those that get or set
// the thread's context, capture mode or last error, and polls of a communicator. What a non-blocking
// communicator does after it has answered "in progress" is a call too, named SYMBOL:late.
func (s *Simulator) Calls() []string { return s.lines("calls") }

// FailAt is Trace, after which the calls at these indices of Calls, from 0, do nothing and
// return code. A sticky code fails the current device for good.
func (s *Simulator) FailAt(code int, indices ...int) {
	numbers := make([]string, len(indices))
	for i, index := range indices {
		numbers[i] = strconv.Itoa(index + 1)
	}
	s.fail(code, numbers)
}

// FailOnce is like FailAt for the next call of each symbol. One named twice fails twice.
func (s *Simulator) FailOnce(code int, symbols ...string) { s.fail(code, symbols) }

// FailAsynchronously is Trace, after which the next communicator that is polled, or that
// starts work on a stream, has the asynchronous error code. Its work hangs until it is aborted.
func (s *Simulator) FailAsynchronously(code int) { s.FailOnce(code, "async_error") }

func (s *Simulator) fail(code int, calls []string) {
	var plan strings.Builder
	for _, call := range calls {
		fmt.Fprintf(&plan, "%s=%d,", call, code)
	}
	s.library.plan(plan.String())
}

// Fired returns the symbols of the planned failures that have happened, in order.
func (s *Simulator) Fired() []string { return s.lines("fired") }

// Violations describes every rule broken so far. Planned failures are not among them, nor
// are refusals that a correct program can meet, such as running out of multicast slots.
func (s *Simulator) Violations() []string { return s.lines("violations") }

// CurrentContext returns the context of the calling OS thread, or 0.
func (s *Simulator) CurrentContext() uintptr { return s.library.currentContext() }

// SetCurrent makes a device's context current on the calling OS thread; -1 leaves none.
func (s *Simulator) SetCurrent(device int) { s.library.setCurrent(device) }

// DeviceOf returns the ordinal of the device whose memory is at an address, or -1.
func (s *Simulator) DeviceOf(address uintptr) int { return s.library.deviceOf(address) }
