package cmdline

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAReaderNeverSeesHalfAFile(t *testing.T) {
	path, contents := filepath.Join(t.TempDir(), "features"), []string{strings.Repeat("a", 60000), strings.Repeat("b", 50000)}
	require.NoError(t, replaceFile(path, contents[0]))
	var writer sync.WaitGroup
	var done atomic.Bool
	defer writer.Wait()
	writer.Go(func() {
		for i := range 30 {
			assert.NoError(t, replaceFile(path, contents[i%2]))
		}
		done.Store(true)
	})
	for !done.Load() {
		seen, err := os.ReadFile(path)
		require.NoError(t, err)
		require.True(t, slices.Contains(contents, string(seen)), "read %d bytes", len(seen))
	}
}
