package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil/script"
	"github.com/halyard/halyard/internal/testutil/sim"
)

// backends gains the simulated ones where they are built.
var backends = []string{"host"}

func TestMain(m *testing.M) { script.Main(m, map[string]func(){"kvcache": main}) }

func kvcache(t *testing.T, transport string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "kvcache", args...)
	cmd.Env = append(os.Environ(), "HALYARD_TRANSPORT="+transport)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestTwoProcessesMoveAndVerifyEveryPage(t *testing.T) {
	if len(backends) > 1 {
		require.NoError(t, sim.Install())
	}
	for _, backend := range backends {
		for transport, route := range map[string]string{"auto": "(shm, mapped)", "tcp": "(tcp, sockets)"} {
			t.Run(backend+"/"+transport, func(t *testing.T) {
				output, err := kvcache(t, transport, "-backend", backend, "-tokens", "40", "-requests", "2")
				require.NoError(t, err, output)
				assert.Equal(t, 2, strings.Count(output, "all 192 pages are right"), output)
				assert.Equal(t, 2, strings.Count(output, route), output)
			})
		}
	}
}

func TestOneWrongByteIsFound(t *testing.T) {
	*tokens = blockTokens
	err := withWorker(t.Context(), "decode", func(_ context.Context, w *worker) error {
		table, page := w.allocate(2), make([]byte, pageBytes)
		for tensor := range tensors {
			for block := range table.Blocks {
				compute(page, 7, tensor, block)
				require.NoError(t, w.device.Copy(w.page(table, tensor, block), device.SpanOf(page)))
			}
		}
		require.NoError(t, verify(w, 7, table))
		require.NoError(t, w.device.Fill(w.page(table, tensors-1, 1).Slice(pageBytes-1, 1), ^page[pageBytes-1]))
		return verify(w, 7, table)
	})
	assert.ErrorContains(t, err, "block 1 is wrong in layer 31")
}

func TestAWorkerThatCannotStartFailsTheRun(t *testing.T) {
	output, err := kvcache(t, "pigeon", "-tokens", "1")
	require.Error(t, err)
	assert.Contains(t, output, "pigeon")
}
