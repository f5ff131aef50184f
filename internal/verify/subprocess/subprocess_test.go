package subprocess

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	for question, work := range map[string]func(){
		"chatter": func() { fmt.Print(strings.Repeat("noise\n", 100_000)) },
		"hang":    func() { time.Sleep(time.Hour) },
		"panic":   func() { fmt.Println("noise"); panic("at the disco") },
		"exit":    func() { fmt.Println("noise\nlast words"); os.Exit(127) },
		"orphan": func() {
			helper := exec.Command("sleep", "600")
			helper.Stdout = os.Stdout
			_ = helper.Start()
			Reply(message[int]{helper.Process.Pid, true})
			os.Exit(0)
		},
		"kill": func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) },
	} {
		Serve(question, func(partial func(int)) int {
			partial(os.Getpid())
			work()
			return -1
		})
	}
	RefuseOthers()
	goleak.VerifyTestMain(m)
}

func TestOutputDoesNotDisturbTheAnswer(t *testing.T) {
	answer, err := Ask[int](t.Context(), "chatter", time.Minute)
	require.NoError(t, err)
	assert.Equal(t, -1, answer)
}

func TestACrashKeepsThePartialAnswerAndNamesItsCause(t *testing.T) {
	for question, want := range map[string]string{
		"panic": "exit status 2: panic: at the disco", "exit": "exit status 127: last words", "kill": "signal: killed",
		"other": `exit status 1: this program has no answer to HALYARD_CHILD_QUESTION="other"`,
	} {
		pid, err := Ask[int](t.Context(), question, time.Minute)
		assert.ErrorIs(t, err, ErrCrashed)
		assert.EqualError(t, err, "crashed ("+want+")")
		assert.Equal(t, question != "other", pid > 0)
	}
}

func TestAHungChildIsKilled(t *testing.T) {
	pid := 0
	for timeout := 100 * time.Millisecond; pid == 0; timeout *= 2 { // until it had the time to start
		var err error
		pid, err = Ask[int](t.Context(), "hang", timeout)
		require.ErrorIs(t, err, ErrHung)
	}
	assert.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH)
}

func TestWhatAChildStartsDoesNotOutliveIt(t *testing.T) {
	pid, err := Ask[int](t.Context(), "orphan", time.Minute)
	require.NoError(t, err)
	assert.Eventually(t, func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err != nil || strings.Contains(string(status), ") Z ") // a container may have no init that reaps
	}, time.Minute, time.Millisecond)
}

func TestAChildThatCannotStartIsAnError(t *testing.T) {
	_, err := Child{Wrapper: []string{"/nowhere"}}.Run(t.Context())
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestTheContextEndsTheWait(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := Ask[int](ctx, "hang", time.Hour)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}
