// Package subprocess runs the running program again, so that a library that hangs or
// crashes takes down only the child. Children reply in JSON over a pipe.
package subprocess

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
)

const (
	repliesDescriptor = 3
	maxOutput         = 64 << 10
	// drainTimeout bounds the last reads of a pipe, which a driver may have passed on to a daemon.
	drainTimeout = time.Second
)

// Command returns a command that runs this program with more variables, behind the words of
// a wrapper command if there are any. The kernel kills it when the thread that starts it ends.
func Command(ctx context.Context, wrapper, args []string, env ...string) *exec.Cmd {
	self, err := os.Executable()
	words := slices.Concat(wrapper, []string{self}, args)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Err = cmp.Or(err, cmd.Err)
	// The race detector would otherwise sleep for a second at exit.
	cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE")), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Start starts a [Command] from a thread that it keeps until the child ends. The parent-death signal
// comes when that thread ends, as one does after a failed call of a collective library.
func Start(cmd *exec.Cmd) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if err := cmd.Start(); err != nil {
			started <- err
			return
		}
		pid := cmd.Process.Pid
		started <- nil
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			err = unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil) // it leaves the child to cmd.Wait
		}
	}()
	return <-started
}

// Child describes a child process.
type Child struct {
	Wrapper, Args []string
	Request       string   // NAME=value, for [Request] in the child
	Replies       *os.File // from [Collect]
	// KillTimeout bounds the wait for a killed child. One that is stuck in a driver never exits.
	KillTimeout time.Duration
}

// Exit is how a child ended.
type Exit struct {
	Err    error  // nil for exit status 0
	Killed bool   // because the context ended
	Output string // the start of its standard output and error, where a crash names its cause
}

// Run starts the child and waits until it exits or ctx ends. Then it kills the child's
// process group. An error means that the child did not start.
func (c Child) Run(ctx context.Context) (Exit, error) {
	runtime.LockOSThread() // the child dies with this thread
	defer runtime.UnlockOSThread()
	output, sink, err := os.Pipe()
	if err != nil {
		return Exit{}, err
	}
	defer sys.CloseFiles(output)
	cmd := Command(context.WithoutCancel(ctx), c.Wrapper, c.Args, c.Request)
	cmd.Stdout, cmd.Stderr = sink, sink
	cmd.ExtraFiles = []*os.File{c.Replies}
	cmd.SysProcAttr.Setpgid = true
	err = Start(cmd)
	sys.CloseFiles(sink)
	if err != nil {
		return Exit{}, err
	}
	text := make(chan []byte, 1)
	go func() {
		start, _ := io.ReadAll(io.LimitReader(output, maxOutput))
		_, _ = io.Copy(io.Discard, output) // a full pipe would block the child
		text <- start
	}()
	exit := c.wait(ctx, cmd)
	_ = output.SetReadDeadline(time.Now().Add(drainTimeout)) // a pipe takes deadlines
	exit.Output = string(<-text)
	return exit, nil
}

func (c Child) wait(ctx context.Context, cmd *exec.Cmd) (exit Exit) {
	// WNOWAIT leaves the child unreaped, so that its id cannot be reused before the kill.
	exited, reaped := make(chan error, 1), make(chan error, 1)
	awaitExit := func() error { return unix.Waitid(unix.P_PID, cmd.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil) }
	go func() { exited <- sys.Retry(awaitExit) }()
	select {
	case <-exited:
	case <-ctx.Done():
		exit.Killed = true
	}
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	go func() { reaped <- cmd.Wait() }()
	select {
	case exit.Err = <-reaped:
	case <-time.After(c.KillTimeout):
		exit.Err = errors.New("it cannot be killed")
	}
	return exit
}

// Collect gives run a pipe for the replies of its children, and passes each reply to
// receive, on one goroutine and in order of arrival. It returns after the last.
func Collect[T any](receive func(T), run func(replies *os.File) error) error {
	replies, sink, err := os.Pipe()
	if err != nil {
		return err
	}
	defer sys.CloseFiles(replies)
	var reading sync.WaitGroup
	defer reading.Wait()
	reading.Go(func() {
		for decoder := json.NewDecoder(replies); ; {
			var reply T
			if decoder.Decode(&reply) != nil {
				return
			}
			receive(reply)
		}
	})
	err = run(sink)
	sys.CloseFiles(sink)
	_ = replies.SetReadDeadline(time.Now().Add(drainTimeout))
	return err
}

// Request returns the value of the variable in [Child.Request], or "" in any other process.
func Request(variable string) string {
	request := os.Getenv(variable)
	if request != "" {
		syscall.CloseOnExec(repliesDescriptor)
	}
	return request
}

var parent = sync.OnceValue(func() *os.File { return os.NewFile(repliesDescriptor, "replies") })

// Reply sends a value to the parent's [Collect].
func Reply(value any) {
	if err := json.NewEncoder(parent()).Encode(value); err != nil {
		Fatalf("cannot reply to the parent process: %v", err)
	}
}

// Fatalf ends a child with a message.
func Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	os.Exit(1)
}
