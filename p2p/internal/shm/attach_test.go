package shm

import (
	"bytes"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
)

func TestTheOwnerAndItsHelpersCopyEveryStep(t *testing.T) {
	var a attacher
	var helpers sync.WaitGroup
	t.Cleanup(helpers.Wait)
	for range 2 {
		helpers.Go(func() {
			for t.Context().Err() == nil {
				a.help()
			}
		})
	}
	random := rand.NewChaCha8([32]byte{})
	for steps := 1; steps <= 16; steps++ {
		from, to := make([]byte, steps*attachStep-1), make([]byte, steps*attachStep-1)
		_, _ = random.Read(from)
		a.add(false, device.SpanOf(to), os.Getpid(), uintptr(unsafe.Pointer(&from[0])))
		require.NoError(t, a.run())
		require.True(t, bytes.Equal(from, to), "with %d steps", steps)
	}
}
