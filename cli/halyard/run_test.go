package halyard

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// hangTimeout only keeps a broken build from hanging the tests.
const hangTimeout = time.Minute

// shells is a halyard run of two shells, whose script begins by printing "RANK PID".
type shells struct {
	cmd    *exec.Cmd
	pids   [2]int
	output *bufio.Reader // standard output and error
}

func startLaunch(t *testing.T, script string, flags ...string) *shells {
	t.Helper()
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, reader.Close()) })
	require.NoError(t, reader.SetReadDeadline(time.Now().Add(hangTimeout)))
	ctx, cancel := context.WithTimeout(t.Context(), hangTimeout)
	t.Cleanup(cancel)

	args := slices.Concat([]string{"run", "--np", "2"}, flags, []string{"--", "sh", "-c", script})
	l := &shells{cmd: exec.CommandContext(ctx, "halyard", args...), output: bufio.NewReader(reader)}
	l.cmd.Stdout = writer
	l.cmd.Stderr = writer
	l.cmd.Dir = t.TempDir()
	require.NoError(t, l.cmd.Start())
	require.NoError(t, writer.Close())
	for started := 0; started < len(l.pids); {
		var rank, pid int
		if _, err := fmt.Sscan(l.line(t), &rank, &pid); err == nil {
			l.pids[rank] = pid
			started++
		}
	}
	return l
}

func (l *shells) line(t *testing.T) string {
	t.Helper()
	line, err := l.output.ReadString('\n')
	require.NoError(t, err)
	return line
}

// end returns the exit status and the rest of the output. Every descendant holds the
// pipe, so that its end proves them all gone.
func (l *shells) end(t *testing.T) (status int, output string) {
	t.Helper()
	rest, err := io.ReadAll(l.output)
	require.NoError(t, err, "a process outlives halyard run")
	_ = l.cmd.Wait() // the status says it all
	return l.cmd.ProcessState.ExitCode(), string(rest)
}

const announce = `echo $HALYARD_RANK $$; `

func TestNothingOutlivesAKilledLauncher(t *testing.T) {
	t.Parallel()
	l := startLaunch(t, `trap '' TERM HUP IO; trap 'echo tethered' CONT; sleep 600 & `+announce+`while :; do sleep 0.05; done`)
	// The launcher passes a signal on only when it has finished starting the ranks.
	require.NoError(t, l.cmd.Process.Signal(syscall.SIGCONT))
	require.Equal(t, "tethered\n", l.line(t))
	require.NoError(t, l.cmd.Process.Kill())
	status, _ := l.end(t)
	assert.Equal(t, -1, status)
}

func TestNothingOutlivesASuccessfulJob(t *testing.T) {
	t.Parallel()
	status, output := startLaunch(t, `sleep 600 & `+announce).end(t)
	assert.Zero(t, status)
	assert.Empty(t, output)
}

func TestSignalsArePassedOn(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM} {
		l := startLaunch(t, `trap 'echo caught; exit 9' `+name+`; `+announce+`while :; do sleep 0.05; done`)
		require.NoError(t, l.cmd.Process.Signal(sig))
		status, output := l.end(t)
		assert.Equal(t, 9, status, name)
		assert.Equal(t, 2, strings.Count(output, "caught"), output)

		l = startLaunch(t, announce+`exec sleep 600`)
		require.NoError(t, l.cmd.Process.Signal(sig))
		status, output = l.end(t)
		assert.Equal(t, 128+int(sig), status, name)
		assert.Contains(t, output, "was killed by SIG"+name)
	}
}

func TestASignalCausesNoRestart(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{{"--max-restarts=3"}, {"--max-restarts=3", "--min-np=1"}} {
		l := startLaunch(t, announce+`exec sleep 600`, flags...)
		require.NoError(t, l.cmd.Process.Signal(syscall.SIGTERM))
		status, output := l.end(t)
		assert.Equal(t, 128+int(syscall.SIGTERM), status)
		assert.Regexp(t, `\Ahalyard run: rank . was killed by SIGTERM\n\z`, output)
	}
}

func TestASignalWhileAFailedJobStopsCausesNoRestart(t *testing.T) {
	t.Parallel()
	l := startLaunch(t, `trap 'echo stopping' TERM; trap 'exit 3' USR1; exec 2>&-; `+announce+`while :; do sleep 0.05; done`, "--max-restarts=3")
	require.NoError(t, syscall.Kill(l.pids[1], syscall.SIGUSR1))
	require.Equal(t, "stopping\n", l.line(t))
	require.NoError(t, l.cmd.Process.Signal(syscall.SIGINT))
	status, output := l.end(t)
	assert.Equal(t, 3, status)
	assert.Equal(t, "halyard run: rank 1 exited with status 3\n", output)
}

func TestRanksAreSuspendedWithTheLauncher(t *testing.T) {
	t.Parallel()
	l := startLaunch(t, announce+`exec sleep 600`)
	for _, step := range []struct {
		sig   syscall.Signal
		state string
	}{{syscall.SIGTSTP, ") T "}, {syscall.SIGCONT, ") S "}} {
		require.NoError(t, l.cmd.Process.Signal(step.sig))
		for _, pid := range append(l.pids[:], l.cmd.Process.Pid) {
			require.Eventually(t, func() bool {
				stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
				return err == nil && strings.Contains(string(stat), step.state)
			}, hangTimeout, 10*time.Millisecond, "after %s", step.sig)
		}
	}
	require.NoError(t, l.cmd.Process.Signal(syscall.SIGTERM))
	l.end(t)
}

func TestARankThatWillNotStopIsKilled(t *testing.T) {
	t.Parallel()
	l := startLaunch(t, `trap 'echo no' TERM; trap 'exit 3' USR1; `+announce+`while :; do sleep 0.05; done`)
	require.NoError(t, syscall.Kill(l.pids[1], syscall.SIGUSR1))
	status, output := l.end(t)
	assert.Equal(t, 3, status)
	assert.Regexp(t, `(?m)^no\nhalyard run: rank 1 exited with status 3\n\z`, output)
}

func TestAKilledRankIsBlamedRatherThanItsPeer(t *testing.T) {
	t.Parallel()
	l := startLaunch(t, announce+`exec halyard bench all_reduce --backend host -e 64K -n 1000000000 -R 2`)
	require.Contains(t, l.line(t), "# all_reduce")
	require.NoError(t, syscall.Kill(l.pids[1], syscall.SIGKILL))
	status, output := l.end(t)
	assert.Equal(t, 137, status)
	assert.Regexp(t, `halyard bench: \[rank 0\] .*rank 1.*\nhalyard run: rank 1 was killed by SIGKILL\n\z`, output)
}
