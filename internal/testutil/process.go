package testutil

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/halyard/halyard/internal/cluster/launchenv"
	"github.com/halyard/halyard/internal/verify/subprocess"
)

const programVariable = "TESTKIT_PROGRAM"

// Programs are what a test binary can be started as, by name. A program's error
// becomes its last line of output, and exit status 1.
type Programs map[string]func(ctx context.Context) error

// Main is a TestMain that also serves [Start], and fails on goroutines left behind.
func Main(m *testing.M, programs Programs) {
	// Opens the runtime's poller now, so that its descriptors are not taken for a leak.
	time.AfterFunc(time.Hour, func() {}).Stop()
	name := os.Getenv(programVariable)
	if name == "" {
		goleak.VerifyTestMain(m)
	}
	if err := programs[name](context.Background()); err != nil {
		fmt.Println(strings.ReplaceAll(err.Error(), "\n", "; "))
		os.Exit(1)
	}
	os.Exit(0)
}

// Apart runs the test in a process of its own with those variables, since a driver
// is loaded once. In that process it returns true.
func Apart(t *testing.T, env ...string) bool {
	t.Helper()
	const marker = "HALYARD_TEST_APART"
	if os.Getenv(marker) == t.Name() {
		return true
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	runtime.LockOSThread() // the child dies with this thread
	defer runtime.UnlockOSThread()
	cmd := subprocess.Command(t.Context(), nil, []string{"-test.run", pattern, "-test.v"}, append([]string{marker + "=" + t.Name()}, env...)...)
	runtime.LockOSThread() // as in subprocess.Start
	defer runtime.UnlockOSThread()
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name()+" ")
	return false
}

// Process is a running program.
type Process struct {
	*exec.Cmd
	tb     testing.TB
	output *bufio.Reader
}

// Start starts the test binary as a program, behind the words of a wrapper command
// if there are any. It is killed at the end of the test.
func Start(tb testing.TB, program string, env []string, wrapper ...string) *Process {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), hangAfter)
	cmd := subprocess.Command(ctx, wrapper, nil, append([]string{programVariable + "=" + program}, env...)...)
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	require.NoError(tb, err)
	require.NoError(tb, subprocess.Start(cmd))
	tb.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // the test may have waited, and has judged the outcome
	})
	return &Process{Cmd: cmd, tb: tb, output: bufio.NewReader(output)}
}

// Place returns the variables of one rank of the named job.
func Place(job string, rank, size int) []string {
	return []string{launchenv.JobVariable + "=" + job, fmt.Sprint(launchenv.RankVariable, "=", rank), fmt.Sprint(launchenv.SizeVariable, "=", size)}
}

// StartJob starts the program as every rank of a new job.
func StartJob(tb testing.TB, program string, size int, env ...string) []*Process {
	tb.Helper()
	name, ranks := rand.Text(), make([]*Process, size)
	for rank := range ranks {
		ranks[rank] = Start(tb, program, append(Place(name, rank, size), env...))
	}
	return ranks
}

// Line returns the next line of output.
func (p *Process) Line() string {
	p.tb.Helper()
	line, err := p.output.ReadString('\n')
	require.NoError(p.tb, err, "after %q", line)
	return strings.TrimSuffix(line, "\n")
}

// Rest returns the rest of the output, once the process has ended.
func (p *Process) Rest() string {
	p.tb.Helper()
	rest, err := io.ReadAll(p.output)
	require.NoError(p.tb, err)
	_ = p.Wait()
	return strings.TrimSpace(string(rest))
}

// Finish is Rest that requires the exit status.
func (p *Process) Finish(status int) string {
	p.tb.Helper()
	rest := p.Rest()
	require.Equal(p.tb, status, p.ProcessState.ExitCode(), "output: %s", rest)
	return rest
}

// Signal sends the process a signal.
func (p *Process) Signal(signal syscall.Signal) {
	p.tb.Helper()
	require.NoError(p.tb, p.Process.Signal(signal))
}
