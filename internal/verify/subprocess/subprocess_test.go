package subprocess

import (
	"context"
	"fmt"
	"os"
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
		"kill":    func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) },
	} {
		Serve(question, func(draft func(int)) int {
			draft(os.Getpid())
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

func TestACrashKeepsTheDraftAndNamesItsCause(t *testing.T) {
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

func TestTheContextEndsTheWait(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err := Ask[int](ctx, "hang", time.Hour)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}
