//go:build cgo && gpu

package bench

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestEveryRegistrationOnTheSimulators(t *testing.T) {
	require.NoError(t, sim.Install())
	for backend, library := range map[string]string{"cuda": "nccl", "maca": "mccl"} {
		for _, registration := range []Registration{Unregistered, Registered, InWindow} {
			config := oneSize(collectiveNamed(t, "all_reduce"), 100_000)
			config.Registration = registration
			var output strings.Builder
			failures := onBackend(t, backend, 4, func(rank *halyard.Rank) error { return Run(t.Context(), rank, config, Table(&output)) })
			require.NoError(t, errors.Join(failures...), "%s, %s", backend, registration)
			assert.Regexp(t, "(?s)library "+library+", transport "+library+", buffers "+registration.String()+".*values : 0 OK", output.String())
		}
	}
}

func TestEveryTransferOnTheSimulators(t *testing.T) {
	testutil.Long(t)
	require.NoError(t, sim.Install())
	for _, backends := range [][2]string{{"cuda", "cuda"}, {"maca", "maca"}, {"cuda", "maca"}, {"host", "cuda"}} {
		for _, transfer := range transfers {
			for _, transport := range []string{"shm", "tcp"} {
				for _, registration := range []Registration{Unregistered, Registered} {
					config := transferConfig(transfer, transport)
					config.Registration = registration
					output, failures := runPair(t, backends, config)
					require.NoError(t, errors.Join(failures...), "%s, %s, %s, %s", backends, transfer, transport, registration)
					assert.Regexp(t, "(?s)transport "+transport+".* device "+backends[0]+":.* device "+backends[1]+":.*values : 0 OK", output)
				}
			}
		}
	}
}
