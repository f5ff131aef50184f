package job_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

func TestMain(m *testing.M) {
	testutil.Main(m, testutil.Programs{
		// tags prints every rank's TAG.
		"tags": inJob(func(ctx context.Context, g *job.Group) error {
			tags, err := g.AllGather(ctx, []byte(os.Getenv("TAG")))
			fmt.Printf("%s %s\n", g, tags)
			return err
		}),
		"barriers": inJob(func(ctx context.Context, g *job.Group) (err error) {
			for fmt.Println("ready"); err == nil; {
				err = g.Barrier(ctx)
			}
			return err
		}),
		"members": inJob(formAsTold),
		"forks":   inJob(forkThenBarriers),
		"busy":    inJob(busyThenBarrier),
		"exits":   inJob(barrierThenExit),
		"idle": inJob(func(context.Context, *job.Group) error {
			fmt.Println("ready")
			time.Sleep(time.Hour)
			return nil
		}),
		// In watching, rank 0 leaves, and the others wait for the loss of rank 1.
		"watching": inJob(func(ctx context.Context, g *job.Group) error {
			fmt.Println("ready")
			if g.Rank() == 0 {
				return nil
			}
			watch, err := g.Watch()
			if err != nil {
				return err
			}
			return wait.Poll(ctx, func() (bool, error) { return false, watch.Lost(1) })
		}),
		// starved has no room for descriptors on rank 1, for one exchange.
		"starved": inJob(func(ctx context.Context, g *job.Group) error {
			var limit syscall.Rlimit
			if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
				return err
			}
			mine := job.Parcel{File: os.Stdin}
			if g.Rank() == 1 {
				mine.File = nil
				if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 3, Max: limit.Max}); err != nil {
					return err
				}
			}
			_, err := g.Exchange(ctx, "files", mine, nil)
			fmt.Println(strings.TrimSpace(fmt.Sprint(err)))
			return g.Barrier(ctx)
		}),
	})
}

func inJob(run func(context.Context, *job.Group) error) func(context.Context) error {
	return func(ctx context.Context) error {
		g, err := job.Join(ctx, job.Options{Apart: os.Getenv("APART") != ""})
		if err != nil {
			return err
		}
		return errors.Join(run(ctx, g), g.Close())
	}
}
