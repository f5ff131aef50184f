// Elastic trains a model, loses a rank, takes a new one, hands it the weights, and ends
// with the loss of an undisturbed run. Run it as
//
//	halyard run --np 4 --min-np 3 --max-restarts 1 -- go run ./examples/elastic -crash 2
//
// and again without -crash, or kill any rank yourself.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
)

var (
	steps     = flag.Int64("steps", 200, "how many steps to train")
	pace      = flag.Duration("pace", 20*time.Millisecond, "how long a step takes")
	crash     = flag.Int("crash", -1, "the rank that is killed halfway")
	waitLimit = flag.Duration("wait", 30*time.Second, "how long to wait for a replacement")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	rank, err := halyard.Init(ctx, halyard.Options{}) // a replacement waits here for the others' Grow
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rank.Close()) }()

	m, size := new(model), rank.Job.Size()
	for err = train(ctx, rank, m); errors.Is(err, errs.ErrPeerLost); err = train(ctx, rank, m) {
		if err := replaceLost(ctx, rank, size); err != nil {
			return err
		}
	}
	if err == nil {
		fmt.Printf("rank %d of %d: loss %v after %d steps\n", rank.Job.Rank(), rank.Job.Size(), m.loss(), m.step)
	}
	return err
}

// train takes up the work wherever the job has left it.
func train(ctx context.Context, rank *halyard.Rank, m *model) error {
	if err := catchUp(ctx, rank.Comm, m); err != nil {
		return err
	}
	for m.step < *steps {
		if rank.Job.Epoch() == 0 && rank.Job.Rank() == *crash && m.step == *steps/2 {
			return syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		time.Sleep(*pace) // in place of a real model's work
		gradient := m.gradient(rank.Comm.Rank(), rank.Comm.Size())
		if err := ccl.AllReduce(ctx, rank.Comm, gradient, gradient, ccl.Sum); err != nil {
			return err
		}
		m.update(gradient)
	}
	return nil
}

// catchUp gives every rank the model that is furthest on. A newcomer has none, and a death
// may let some ranks finish a step that fails on the others.
func catchUp(ctx context.Context, comm *ccl.Comm, m *model) error {
	reached := make([]int64, comm.Size())
	if err := ccl.AllGather(ctx, comm, []int64{m.step}, reached); err != nil {
		return err
	}
	latest := model{step: slices.Max(reached)}
	if err := ccl.Broadcast(ctx, comm, m.weights[:], latest.weights[:], slices.Index(reached, latest.step)); err != nil {
		return err
	}
	if m.step < latest.step {
		fmt.Printf("rank %d takes the weights of step %d\n", comm.Rank(), latest.step)
	}
	*m = latest
	return nil
}

// replaceLost goes on with the survivors if no replacement comes.
func replaceLost(ctx context.Context, rank *halyard.Rank, size int) error {
	if err := rank.Shrink(ctx); err != nil {
		return err
	}
	fmt.Printf("rank %d goes on as rank %d\n", rank.Job.PreviousRank(rank.Job.Rank()), rank.Job.Rank())
	ctx, cancel := context.WithTimeout(ctx, *waitLimit)
	defer cancel()
	if err := rank.Grow(ctx, size); err != nil {
		fmt.Printf("rank %d goes on without a replacement: %v\n", rank.Job.Rank(), err)
	}
	return nil
}
