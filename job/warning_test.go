package job_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

func TestALongWaitIsToldOnce(t *testing.T) {
	for name, c := range map[string]struct {
		ranks   []int
		address string
		want    string
	}{
		"for rank 0":          {[]int{1}, testutil.FreeAddress(t), `awaiting="rank 0" at=127.0.0.1:\d+ from="Options.Size .*Options.Address`},
		"for others":          {[]int{0, 2}, "", `awaiting="ranks 1 and 3" at="this machine" from="Options.Size Options.Name`},
		"for others over TCP": {[]int{0, 2}, testutil.FreeAddress(t), `awaiting="ranks 1 and 3" at=127.0.0.1`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const warnAfter = time.Second
			ctx, cancel := context.WithTimeout(t.Context(), 3*warnAfter)
			defer cancel()
			logs, name := make([]recording, len(c.ranks)), rand.Text()
			results := testutil.Each(len(c.ranks), func(i int) error {
				logger := slog.New(slog.NewTextHandler(&logs[i], nil))
				_, err := job.JoinWarningAfter(ctx, job.Options{Rank: c.ranks[i], Size: 4, Name: name, Address: c.address, Logger: logger}, warnAfter)
				return err
			})
			for i := range logs {
				require.Error(t, results[i])
				assert.Regexp(t, "level=WARN .*"+c.want, logs[i].String())
				assert.Equal(t, 1, strings.Count(logs[i].String(), "\n"))
			}
		})
	}
}

func TestByDefaultALongWaitGoesToTheDefaultLoggerAndTheJobGoesOn(t *testing.T) {
	t.Parallel()
	secret := rand.Text()
	step := []string{"SLURM_STEP_NUM_TASKS=2", "SLURM_JOB_ID=7", "SLURM_STEP_ID=" + rand.Text(), "HALYARD_SECRET=" + secret}
	withErrors := []string{"sh", "-c", `exec "$0" 2>&1`}
	early := testutil.Start(t, "tags", append([]string{"SLURM_PROCID=0"}, step...), withErrors...)
	warning := early.Line()
	assert.Regexp(t, `WARN .* awaiting="rank 1" .*SLURM_PROCID.*SLURM_STEP_NUM_TASKS`, warning)
	assert.NotContains(t, warning, secret)
	late := testutil.Start(t, "tags", append([]string{"SLURM_PROCID=1"}, step...), withErrors...)
	assert.Equal(t, "rank 1 of 2 [ ]", late.Finish(0))
	assert.Equal(t, "rank 0 of 2 [ ]", early.Finish(0))
}

func TestWhatMayBeSrunsShellIsToldSooner(t *testing.T) {
	t.Parallel()
	step := []string{"SLURM_STEP_NUM_TASKS=2", "SLURM_JOB_ID=7", "SLURM_STEP_ID=" + rand.Text(), "SLURM_PTY_PORT=1"}
	typed := testutil.Start(t, "tags", append([]string{"SLURM_PROCID=0"}, step...), "sh", "-c", `exec "$0" 2>&1`)
	assert.Regexp(t, `WARN .* awaiting="rank 1" .* hint=.*srun --pty`, typed.Line())
	testutil.Start(t, "tags", append([]string{"SLURM_PROCID=1"}, step...)).Finish(0)
	typed.Finish(0)
}

func TestARankClaimedTwiceNamesItsVariables(t *testing.T) {
	t.Setenv("HALYARD_RANK", "0")
	t.Setenv("HALYARD_SIZE", "2")
	name := rand.Text()
	for _, err := range testutil.Each(2, func(int) error {
		_, err := job.Join(t.Context(), job.Options{Name: name})
		return err
	}) {
		assert.Regexp(t, `claimed twice.*HALYARD_RANK="0"`, err)
	}
}

func TestALongCallIsToldOnce(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]func(*job.Group) error{
		"Barrier": func(g *job.Group) error { return g.Barrier(t.Context()) },
		"Shrink": func(g *job.Group) error {
			next, err := g.Shrink(t.Context(), nil)
			if err != nil {
				return err
			}
			return next.Close()
		},
	} {
		t.Run(name, func(t *testing.T) { requireOneWarning(t, name, call) })
	}
}

func TestALongWaitForNewcomersIsToldOnce(t *testing.T) {
	t.Parallel()
	const warnAfter = 100 * time.Millisecond
	var log recording
	options := job.Options{Size: 1, Name: rand.Text(), Logger: slog.New(slog.NewTextHandler(&log, nil))}
	g := testutil.Must(job.JoinWarningAfter(t.Context(), options, warnAfter))(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*warnAfter)
	defer cancel()
	_, err := g.Grow(ctx, 3, nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, g.Close())
	assert.Equal(t, 1, strings.Count(log.String(), `call=Grow awaiting="2 newcomers"`))
}

func requireOneWarning(t *testing.T, step string, call func(*job.Group) error) {
	t.Parallel()
	const warnAfter = 2 * time.Second
	logs, name := make([]recording, 3), rand.Text()
	testutil.All(t, len(logs), func(rank int) error {
		logger := slog.New(slog.NewTextHandler(&logs[rank], nil))
		g, err := job.JoinWarningAfter(t.Context(), job.Options{Rank: rank, Size: len(logs), Name: name, Logger: logger}, warnAfter)
		if err != nil {
			return err
		}
		if rank == 1 {
			wait.Forever(func() bool {
				return strings.Contains(logs[0].String(), step) && strings.Contains(logs[2].String(), step)
			})
		}
		return errors.Join(call(g), g.Close())
	})
	for rank, want := range []int{1, 0, 1} {
		assert.Equal(t, want, strings.Count(logs[rank].String(), "call="+step+` awaiting="rank 1"`))
	}
}
