package device_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestAWorkspaceOutlivesItsDevice(t *testing.T) {
	dev, _ := openWatched(t)
	workspace := testutil.Must(dev.NewWorkspace())(t)
	require.NoError(t, dev.Close())
	require.ErrorIs(t, testutil.Failure(dev.NewWorkspace()), errs.ErrClosed)

	buffer, got := testutil.Must(workspace.Alloc(device.DeviceMemory, 2))(t), make([]byte, 2)
	require.NoError(t, errors.Join(workspace.Copy(buffer.Span(), device.SpanOf([]byte{4, 2})), workspace.Copy(device.SpanOf(got), buffer.Span())))
	assert.Equal(t, []byte{4, 2}, got)

	require.NoError(t, workspace.Close())
	require.ErrorIs(t, testutil.Failure(workspace.Alloc(device.DeviceMemory, 2)), errs.ErrClosed)
	require.ErrorIs(t, workspace.Copy(device.SpanOf(got), buffer.Span()), errs.ErrClosed)
	require.NoError(t, buffer.Close())
}
