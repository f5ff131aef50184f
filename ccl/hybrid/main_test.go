package hybrid_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

func TestMain(m *testing.M) {
	testutil.Main(m, testutil.Programs{"loop": loop(""), "loop over tcp": loop("tcp"), "starve": starve})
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

// vendor is the host's library under another name, which makes its ranks an island.
type vendor struct {
	driver.Driver
	name rune
}

func (v vendor) Name() string { return string(v.name) }

// newComms makes a rank for each letter, which names its island.
func newComms(t *testing.T, islands string) []*ccl.Comm {
	options := make([]ccl.Options, len(islands))
	for rank, name := range islands {
		options[rank].Driver = vendor{host.Driver(), name}
	}
	comms := testutil.Comms(t, options...)
	require.Equal(t, "hybrid", comms[0].Library())
	return comms
}
