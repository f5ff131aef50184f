package subprocess

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/halyard/halyard/internal/base/input"
)

const questionVariable = "HALYARD_CHILD_QUESTION"

// The ways in which a child fails to finish its answer.
var (
	ErrHung    = errors.New("gave no answer")
	ErrCrashed = errors.New("crashed")
)

type message[Answer any] struct {
	Answer Answer
	Final  bool
}

// Serve returns at once, unless [Ask] has started this process for that question. Then it
// answers and exits. Work calls partial with what it has so far, in case it gets no further.
func Serve[Answer any](question string, work func(partial func(Answer)) Answer) {
	if Request(questionVariable) == question {
		Reply(message[Answer]{work(func(answer Answer) { Reply(message[Answer]{answer, false}) }), true})
		os.Exit(0)
	}
}

// RefuseOthers follows the last [Serve]. It ends a child that none of them was for.
func RefuseOthers() {
	if question := Request(questionVariable); question != "" {
		Fatalf("this program has no answer to %s=%s", questionVariable, input.Quote(question))
	}
}

// Ask runs one child and returns its answer, or its last partial answer and an error.
func Ask[Answer any](ctx context.Context, question string, timeout time.Duration) (Answer, error) {
	running, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	var last message[Answer]
	var exit Exit
	err := Collect(func(next message[Answer]) {
		last = next
		if last.Final {
			stop() // a library may hang at exit
		}
	}, func(replies *os.File) (err error) {
		exit, err = Child{Args: os.Args[1:], Request: questionVariable + "=" + question, Replies: replies, KillTimeout: time.Second}.Run(running)
		return err
	})
	switch {
	case err != nil:
		return last.Answer, fmt.Errorf("could not be started: %w", err)
	case last.Final:
		return last.Answer, nil
	case ctx.Err() != nil:
		return last.Answer, context.Cause(ctx)
	case exit.Killed:
		return last.Answer, fmt.Errorf("%w within %v", ErrHung, timeout)
	default:
		cause := fmt.Sprint(cmp.Or(exit.Err, errors.New("exit status 0")), ": ", crashLine(exit.Output))
		return last.Answer, fmt.Errorf("%w (%s)", ErrCrashed, strings.TrimSuffix(cause, ": "))
	}
}

// crashLine returns the line that opens a Go program's report of a crash, else the last line.
func crashLine(output string) (cause string) {
	const longest = 200
	for line := range strings.Lines(strings.TrimSpace(output)) {
		cause = strings.TrimSpace(line[:min(len(line), longest)])
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") || strings.HasPrefix(line, "SIG") {
			break
		}
	}
	return cause
}
