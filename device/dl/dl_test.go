//go:build cgo

package dl

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
)

func TestALackOfDescriptorsIsNotTakenForAMissingLibrary(t *testing.T) {
	const file, variable = "libutil.so.1", "LIBRARY_UNDER_TEST" // part of glibc, and not loaded yet
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	search := Search{Variable: variable, Files: []string{file}}
	for _, named := range []string{"", file} {
		t.Setenv(variable, named)
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
		_, err := search.Open()
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
		require.ErrorIs(t, err, errs.ErrOutOfMemory)
		assert.ErrorContains(t, err, "ulimit -n")
	}
	_, err := search.Open()
	require.NoError(t, err)
}
