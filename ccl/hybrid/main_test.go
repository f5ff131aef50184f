package hybrid_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

var programs = testutil.Programs{"loop": loop(""), "loop over tcp": loop("tcp"), "loop on one machine": loopOnOneMachine, "starve": starve}

func TestMain(m *testing.M) {
	// A check is several calls. The race detector would have each child process sleep a second as it exits.
	if err := errors.Join(flag.Set("rapid.checks", "40"), os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))); err != nil {
		log.Fatal(err)
	}
	testutil.Main(m, programs)
}

// loop reduces until that fails, and must then be able to close.
func loop(transport p2p.Transport) func(context.Context) error {
	return func(ctx context.Context) error {
		rank, err := halyard.Init(ctx, halyard.Options{Backend: "host", Transport: transport})
		if err != nil {
			return err
		}
		data := make([]float32, 1<<20)
		for round := 0; err == nil; round++ {
			err = ccl.AllReduce(ctx, rank.Comm, data, data, ccl.Sum)
			if round == 0 {
				fmt.Println(rank.Comm.Library())
			}
		}
		if closeErr := rank.Close(); closeErr != nil {
			return fmt.Errorf("cannot close: %w", closeErr)
		}
		return err
	}
}
