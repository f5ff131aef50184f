package halyard

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
)

const lateBy = 50 * time.Millisecond

// scenarioMain is a rank for the tests of halyard status. It prints a line when the test may begin, and never ends.
func scenarioMain() {
	ctx := context.Background()
	r, err := halyard.Init(ctx, halyard.Options{Backend: "host"})
	if err == nil {
		err = scenarios[os.Args[1]](ctx, r)
	}
	if err != nil {
		fmt.Println(err)
	}
	time.Sleep(hangTimeout)
}

func sum(ctx context.Context, comm *ccl.Comm) error {
	return ccl.AllReduce(ctx, comm, make([]float32, 4), make([]float32, 4), ccl.Sum)
}

func ready() { fmt.Println("ready") }

// sumWithout leaves one rank of the job behind.
func sumWithout(ctx context.Context, r *halyard.Rank, comm *ccl.Comm, absent int) error {
	err := sum(ctx, comm)
	ready()
	if err != nil || r.Job.Rank() == absent {
		return err
	}
	return sum(ctx, comm)
}

var scenarios = map[string]func(context.Context, *halyard.Rank) error{
	"stuck": func(ctx context.Context, r *halyard.Rank) error { return sumWithout(ctx, r, r.Comm, 1) },
	"busy": func(ctx context.Context, r *halyard.Rank) (err error) {
		for ready(); err == nil; time.Sleep(time.Millisecond) {
			err = sum(ctx, r.Comm)
		}
		return err
	},
	"late": func(ctx context.Context, r *halyard.Rank) error {
		for range 9 {
			if r.Job.Rank() == 2 {
				time.Sleep(lateBy)
			}
			if err := sum(ctx, r.Comm); err != nil {
				return err
			}
		}
		return json.NewEncoder(os.Stdout).Encode(r.Comm.Stats())
	},
	// Rank 3 waits in the job for rank 2, that in a reversed communicator for rank 1, and that for rank 0.
	"chain": func(ctx context.Context, r *halyard.Rank) error {
		rank := r.Job.Rank()
		reversed, err := r.Comm.Split(ctx, 0, -rank)
		if err != nil {
			return err
		}
		pair, err := r.Job.Split(ctx, rank/2, 0)
		if err != nil {
			return err
		}
		ready()
		switch rank {
		case 1:
			return ccl.Recv(ctx, r.Comm, make([]int32, 1), 0)
		case 2:
			return ccl.Recv(ctx, reversed, make([]int32, 1), 2)
		case 3:
			return pair.Barrier(ctx)
		}
		return nil
	},
	"deadlock": func(ctx context.Context, r *halyard.Rank) error {
		ready()
		if r.Job.Rank() == 1 {
			return r.Job.Barrier(ctx)
		}
		return sum(ctx, r.Comm)
	},
	// Rank 1 has queued its calls behind other work, and goes on to a barrier.
	"stream": func(ctx context.Context, r *halyard.Rank) error {
		stream, err := r.Device.NewStream()
		if err == nil && r.Job.Rank() == 1 {
			err = stream.HostFunc(func(ctx context.Context) error { <-ctx.Done(); return nil })
		}
		for i := 0; i < 3 && err == nil; i++ {
			err = r.Comm.Barrier(ctx, stream)
		}
		if err != nil {
			return err
		}
		ready()
		if r.Job.Rank() == 1 {
			return r.Job.Barrier(ctx)
		}
		return stream.Wait(ctx)
	},
	"shrink": func(ctx context.Context, r *halyard.Rank) error {
		ready()
		_ = r.Job.Barrier(ctx) // rank 0 exits
		if r.Job.Rank() == 0 {
			os.Exit(0)
		}
		_ = r.Job.Barrier(ctx) // and so this fails
		if err := r.Shrink(ctx); err != nil {
			return err
		}
		return sumWithout(ctx, r, r.Comm, 1)
	},
	// Rank 0 exits, and rank 2 never comes to the Shrink.
	"late for shrink": func(ctx context.Context, r *halyard.Rank) error {
		ready()
		_ = r.Job.Barrier(ctx) // the next call fails instead
		switch r.Job.Rank() {
		case 0:
			os.Exit(0)
		case 2:
			time.Sleep(time.Hour)
		}
		return r.Shrink(ctx)
	},
	// The first two ranks wait in a communicator from before the third came.
	"grow": func(ctx context.Context, r *halyard.Rank) error {
		ready()
		if r.Job.Epoch() > 0 {
			return sum(ctx, r.Comm)
		}
		old, err := r.Comm.Split(ctx, 0, 0)
		if err == nil {
			err = r.Grow(ctx, 3)
		}
		if err != nil {
			return err
		}
		return sumWithout(ctx, r, old, 1)
	},
}
