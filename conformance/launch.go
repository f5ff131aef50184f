package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/verify/subprocess"
)

// grace is how long the other processes of a case get to end once one has not passed.
const grace = time.Second

// process is a child and the ranks that it runs.
type process struct {
	ranks []int
	subprocess.Exit
}

// launch runs a case in child processes.
func (s *session) launch(ctx context.Context, c testCase, size int) outcome {
	began := time.Now()
	ctx, stop := context.WithTimeout(ctx, s.options.Timeout)
	defer stop()
	processes, job := place(c, size), rand.Text()
	// The children share one pipe, so the first failure in it is the cause of the others.
	var outcomes []outcome
	err := subprocess.Collect(func(o outcome) {
		outcomes = append(outcomes, o)
		if o.Status != Pass {
			time.AfterFunc(grace, stop)
		}
	}, func(replies *os.File) error {
		var running sync.WaitGroup
		failures := make([]error, len(processes))
		for i, p := range processes {
			running.Go(func() {
				request := caseRequest{Backend: s.report.Backend, Library: s.library, Case: c.name, Job: job, Ranks: p.ranks, Size: size, Team: s.machine.teamFor(c), Apart: c.apart}
				p.Exit, failures[i] = s.runChild(ctx, request, replies)
				if failures[i] != nil || p.Err != nil && !c.losesRank {
					time.AfterFunc(grace, stop)
				}
			})
		}
		running.Wait()
		return cmp.Or(failures...)
	})
	result := failed("cannot start the case: %v", err)
	if err == nil {
		result = rootCause(processes, outcomes, s.options.Timeout)
	}
	result.Name, result.Seconds = c.name, time.Since(began).Round(time.Millisecond).Seconds()
	return result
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

func (s *session) runChild(ctx context.Context, request caseRequest, replies *os.File) (subprocess.Exit, error) {
	child := subprocess.Child{Args: s.options.Args, Replies: replies, KillTimeout: min(defaultTimeout, s.options.Timeout)}
	if s.relocate != nil {
		child.Wrapper = s.relocate(&request)
	}
	encoded, _ := json.Marshal(request) // strings and numbers always encode
	child.Request = requestVariable + "=" + string(encoded)
	return child.Run(ctx)
}

// rootCause picks among the ways in which the processes ended: a crash, else the first
// that did not pass, else a hang.
func rootCause(processes []*process, outcomes []outcome, timeout time.Duration) outcome {
	const maxOutput = 2 << 10
	var hung []int
	for _, p := range processes {
		output := strings.TrimRight("\n"+p.Output[:min(len(p.Output), maxOutput)], "\n")
		i := slices.IndexFunc(outcomes, func(o outcome) bool { return o.Rank == p.ranks[0] })
		switch {
		case i >= 0 && (p.Err == nil || outcomes[i].Dying || outcomes[i].Status == Fail):
		case p.Killed:
			hung = append(hung, p.ranks...)
		case p.Err == nil:
			return failed("%s ended without a result; does the program call conformance.Serve first?%s", format.Ranks(p.ranks), output)
		default:
			return failed("%s crashed (%v)%s", format.Ranks(p.ranks), p.Err, output)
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
