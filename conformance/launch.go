package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/sys"
)

// grace is how long the other processes of a case get to end once one has not passed.
const grace = time.Second

// process is a child, after it has ended.
type process struct {
	ranks   []int
	wrapper []string
	exit    error
	stopped bool // by us
	output  excerpt
}

// launch runs a case in child processes.
func (s *session) launch(ctx context.Context, c testCase, size int) outcome {
	began := time.Now()
	result := outcome{Case: Case{Status: Fail}}
	// The children share one pipe, so the first failure in it is the cause of the others.
	if results, sink, err := os.Pipe(); err != nil {
		result.Reason = err.Error()
	} else {
		defer sys.CloseFiles(results)
		result = s.supervise(ctx, c, size, results, sink)
	}
	result.Name, result.Seconds = c.name, time.Since(began).Round(time.Millisecond).Seconds()
	return result
}

func (s *session) supervise(ctx context.Context, c testCase, size int, results, sink *os.File) outcome {
	ctx, stop := context.WithTimeout(ctx, s.options.Timeout)
	defer stop()
	var outcomes []outcome
	var reading, running sync.WaitGroup
	reading.Go(func() {
		for decoder := json.NewDecoder(results); ; {
			var o outcome
			if decoder.Decode(&o) != nil {
				return
			}
			if outcomes = append(outcomes, o); o.Status != Pass {
				time.AfterFunc(grace, stop)
			}
		}
	})
	processes, job := place(c, size), rand.Text()
	for _, p := range processes {
		running.Go(func() {
			o := order{Backend: s.report.Backend, Library: s.library, Case: c.name, Job: job, Ranks: p.ranks, Size: size, Team: s.machine.teamFor(c)}
			if s.relocate != nil {
				p.wrapper = s.relocate(&o)
			}
			p.run(ctx, s.options.Args, sink, o)
			if p.exit != nil && !c.losesRank {
				time.AfterFunc(grace, stop)
			}
		})
	}
	running.Wait()
	sys.CloseFiles(sink)
	_ = results.SetReadDeadline(time.Now().Add(grace)) // in case the driver has passed the pipe on to a daemon
	reading.Wait()
	return judge(processes, outcomes, s.options.Timeout)
}

func place(c testCase, size int) (processes []*process) {
	for rank := range size {
		if rank == 0 || !c.oneProcess {
			processes = append(processes, &process{})
		}
		last := processes[len(processes)-1]
		last.ranks = append(last.ranks, rank)
	}
	return processes
}

func (p *process) run(ctx context.Context, args []string, results *os.File, o order) {
	// The kernel sends a parent-death signal when the starting thread ends, not its process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	self, err := os.Executable()
	encoded, encodingErr := json.Marshal(o)
	if p.exit = errors.Join(err, encodingErr); p.exit != nil {
		return
	}
	words := slices.Concat(p.wrapper, []string{self}, args)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	// The race detector would otherwise sleep for a second at exit.
	cmd.Env = append(os.Environ(), orderVariable+"="+string(encoded), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &p.output, &p.output, []*os.File{results}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = grace
	cmd.Cancel = func() error {
		p.stopped = true
		return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	}
	if p.exit = cmd.Run(); errors.Is(p.exit, exec.ErrWaitDelay) {
		p.exit = nil
	}
	p.stopped = p.stopped || cmd.Process == nil && ctx.Err() != nil
}

// judge finds the cause among the ways in which the processes ended: a crash, else
// the first that did not pass, else a hang.
func judge(processes []*process, outcomes []outcome, timeout time.Duration) outcome {
	var hung []int
	for _, p := range processes {
		i := slices.IndexFunc(outcomes, func(o outcome) bool { return o.Rank == p.ranks[0] })
		switch {
		case i >= 0 && (p.exit == nil || outcomes[i].Dying || outcomes[i].Status == Fail):
		case p.stopped:
			hung = append(hung, p.ranks...)
		case p.exit == nil:
			return failed("%s ended without a result; does the program call conformance.Serve first?%s", format.Ranks(p.ranks), &p.output)
		default:
			return failed("%s crashed (%v)%s", format.Ranks(p.ranks), p.exit, &p.output)
		}
	}
	if i := slices.IndexFunc(outcomes, func(o outcome) bool { return o.Status != Pass }); i >= 0 {
		return outcomes[i]
	}
	if len(hung) > 0 {
		return failed("%s hung, and had not ended after %v", format.Ranks(hung), timeout)
	}
	return slices.MinFunc(outcomes, func(a, b outcome) int { return cmp.Compare(a.Rank, b.Rank) })
}

func failed(format string, args ...any) outcome {
	return outcome{Case: Case{Status: Fail, Reason: fmt.Sprintf(format, args...)}}
}

// excerpt keeps the start of a process's output, where a crash names its cause.
type excerpt struct{ text []byte }

func (e *excerpt) Write(text []byte) (int, error) {
	const limit = 2 << 10
	e.text = append(e.text, text[:min(len(text), limit-len(e.text))]...)
	return len(text), nil
}

func (e *excerpt) String() string { return strings.TrimRight("\n"+string(e.text), "\n") }
