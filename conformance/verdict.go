package conformance

import (
	"errors"
	"fmt"
)

// verdict ends a case early. It travels as a panic, so that a case reads as the
// calls that it makes; any other panic is a crash of the backend's.
type verdict struct {
	status Status
	reason string
}

func failf(format string, args ...any) { panic(&verdict{Fail, fmt.Sprintf(format, args...)}) }

func skipf(format string, args ...any) { panic(&verdict{Skip, fmt.Sprintf(format, args...)}) }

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

// catch returns the verdict that ended run, or nil.
func catch(run func()) (ending *verdict) {
	defer func() {
		if thrown := recover(); thrown != nil {
			var ours bool
			if ending, ours = thrown.(*verdict); !ours {
				panic(thrown)
			}
		}
	}()
	run()
	return nil
}

// within puts the context before the reason of a failure in run.
func within(context string, run func()) {
	if ending := catch(run); ending != nil {
		if ending.status == Fail {
			ending.reason = context + ": " + ending.reason
		}
		panic(ending)
	}
}

// concurrently ends with the first verdict, without waiting for goroutines that it may have stranded.
func concurrently(count int, run func(i int)) {
	endings := make(chan *verdict, count)
	for i := range count {
		go func() { endings <- catch(func() { run(i) }) }()
	}
	for range count {
		if ending := <-endings; ending != nil {
			panic(ending)
		}
	}
}
