package job

import (
	"crypto/rand"
	"net"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/base/sys"
)

func TestAFrameCarriesMoreDescriptorsThanOneKernelMessage(t *testing.T) {
	address := &net.UnixAddr{Net: "unix", Name: "@" + rand.Text()}
	listener, err := net.ListenUnix("unix", address)
	require.NoError(t, err)
	sender, err := net.DialUnix("unix", nil, address)
	require.NoError(t, err)
	receiver, err := listener.AcceptUnix()
	require.NoError(t, err)
	defer func() { _, _, _ = listener.Close(), sender.Close(), receiver.Close() }()

	const count = 260 // the kernel takes 253
	require.NoError(t, send(sender, request{Round: 1}, nil, slices.Repeat([]*os.File{os.Stdin}, count)...))
	require.NoError(t, send(sender, request{Round: 2}, nil, os.Stdin, os.Stdin))
	first, _, files, err := receive[request](receiver, maxFrame, count)
	defer sys.CloseFiles(files...)
	require.NoError(t, err)
	assert.EqualValues(t, 1, first.Round)
	assert.Len(t, files, count)
	_, _, _, err = receive[request](receiver, maxFrame, 1)
	assert.ErrorContains(t, err, "2 descriptors is over the limit")
}
