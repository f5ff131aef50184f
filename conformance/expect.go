package conformance

import (
	"errors"
	"fmt"
)

// earlyExit is a failure or a skip. It is thrown as a panic, so that a case reads as the
// calls that it makes; any other panic is a crash of the backend's.
type earlyExit struct {
	status Status
	reason string
}

func failf(format string, args ...any) { panic(&earlyExit{Fail, fmt.Sprintf(format, args...)}) }

func skipf(format string, args ...any) { panic(&earlyExit{Skip, fmt.Sprintf(format, args...)}) }

func expect(holds bool, format string, args ...any) {
	if !holds {
		failf(format, args...)
	}
}

func check(err error) { expect(err == nil, "%v", err) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expectClass(err, class error, what string) {
	expect(errors.Is(err, class), "%s: want an error of class %q, got: %v", what, class, err)
}

// catch returns the failure or skip that ended run, or nil.
func catch(run func()) (exit *earlyExit) {
	defer func() {
		if thrown := recover(); thrown != nil {
			exit, _ = thrown.(*earlyExit)
			if exit == nil {
				panic(thrown)
			}
		}
	}()
	run()
	return nil
}

// within puts the context before the reason of a failure in run.
func within(context string, run func()) {
	if exit := catch(run); exit != nil {
		if exit.status == Fail {
			exit.reason = context + ": " + exit.reason
		}
		panic(exit)
	}
}

// concurrently ends with the first failure or skip, without waiting for the other goroutines, which may be blocked.
func concurrently(count int, run func(i int)) {
	exits := make(chan *earlyExit, count)
	for i := range count {
		go func() { exits <- catch(func() { run(i) }) }()
	}
	for range count {
		if exit := <-exits; exit != nil {
			panic(exit)
		}
	}
}
