// Package subprocess puts a question to a new process of the running program, so that a
// library that hangs or crashes costs only its own answer.
package subprocess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/sys"
)

const (
	questionVariable  = "HALYARD_CHILD_QUESTION"
	answersDescriptor = 3
	// grace is how long a killed child gets to end. One that is stuck in a driver never does.
	grace = time.Second
)

// The ways in which a child fails to finish its answer.
var (
	ErrHung    = errors.New("gave no answer")
	ErrCrashed = errors.New("crashed")
)

type message[Answer any] struct {
	Answer Answer
	Final  bool
}

// Serve returns at once, unless [Ask] has started this process for that question. Then
// it answers and exits. With draft, work tells what it has so far, in case it gets no further.
func Serve[Answer any](question string, work func(draft func(Answer)) Answer) {
	if os.Getenv(questionVariable) != question {
		return
	}
	syscall.CloseOnExec(answersDescriptor)
	encoder := json.NewEncoder(os.NewFile(answersDescriptor, "answers"))
	send := func(answer Answer, final bool) {
		if err := encoder.Encode(message[Answer]{answer, final}); err != nil {
			quit("cannot answer: %v", err)
		}
	}
	send(work(func(answer Answer) { send(answer, false) }), true)
	os.Exit(0)
}

// RefuseOthers follows the last [Serve]. It ends a child that none of them was for.
func RefuseOthers() {
	if question := os.Getenv(questionVariable); question != "" {
		quit("this program has no answer to %s=%s", questionVariable, input.Quote(question))
	}
}

func quit(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	os.Exit(1)
}

// Ask runs this program again and returns its answer, or its last draft and an error.
// Neither the child nor its process group outlives the call, if it can be killed at all.
func Ask[Answer any](ctx context.Context, question string, timeout time.Duration) (answer Answer, err error) {
	// The kernel sends a parent-death signal when the starting thread ends, not its process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	p, err := start(question)
	if err != nil {
		return answer, fmt.Errorf("could not be started: %w", err)
	}
	defer sys.CloseFiles(p.answers, p.output)
	_ = p.answers.SetReadDeadline(time.Now().Add(timeout)) // a pipe takes deadlines
	defer context.AfterFunc(ctx, func() { _ = p.answers.SetReadDeadline(time.Now()) })()

	var last message[Answer]
	for decoder := json.NewDecoder(p.answers); err == nil && !last.Final; {
		var next message[Answer]
		if err = decoder.Decode(&next); err == nil {
			last = next
		}
	}
	ending := p.stop()
	switch {
	case last.Final:
		return last.Answer, nil
	case ctx.Err() != nil:
		return last.Answer, context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return last.Answer, fmt.Errorf("%w within %v", ErrHung, timeout)
	default:
		return last.Answer, fmt.Errorf("%w (%s)", ErrCrashed, ending)
	}
}

type process struct {
	cmd             *exec.Cmd
	answers, output *os.File
	lastWords       chan string
}

func start(question string) (*process, error) {
	self, err := os.Executable()
	answers, answersSink, answersErr := os.Pipe()
	output, outputSink, outputErr := os.Pipe()
	defer sys.CloseFiles(answersSink, outputSink)
	cmd := exec.Command(self, os.Args[1:]...)
	// The race detector would otherwise sleep for a second at exit.
	cmd.Env = append(os.Environ(), questionVariable+"="+question, "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = outputSink, outputSink, []*os.File{answersSink}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err = errors.Join(err, answersErr, outputErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		sys.CloseFiles(answers, output)
		return nil, err
	}
	p := &process{cmd, answers, output, make(chan string, 1)}
	go func() { p.lastWords <- causeIn(output) }()
	return p, nil
}

// stop kills the child, and says how it ended.
func (p *process) stop() string {
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) // the id is ours until Wait
	_ = p.output.SetReadDeadline(time.Now().Add(grace))
	ended := make(chan string, 1)
	go func() {
		_ = p.cmd.Wait() // its error only repeats the state
		ended <- p.cmd.ProcessState.String()
	}()
	select {
	case state := <-ended:
		return strings.TrimSuffix(state+": "+<-p.lastWords, ": ")
	case <-time.After(grace):
		return "it cannot be killed"
	}
}

// causeIn returns the line that opens a Go program's report of a crash, else the last line.
func causeIn(output io.Reader) (cause string) {
	const kept, longest = 64 << 10, 200
	start, _ := io.ReadAll(io.LimitReader(output, kept))
	_, _ = io.Copy(io.Discard, output) // a full pipe would stop the child
	for line := range strings.Lines(strings.TrimSpace(string(start))) {
		cause = strings.TrimSpace(line[:min(len(line), longest)])
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") || strings.HasPrefix(line, "SIG") {
			break
		}
	}
	return cause
}
