package sys_test

import (
	"crypto/rand"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/testutil"
)

func TestASocketOfAnotherUserIsRefused(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	if !testutil.Apart(t) {
		return
	}
	address := &net.UnixAddr{Name: "@" + rand.Text()}
	testutil.Made(net.ListenUnix("unix", address))(t)
	conn := testutil.Made(net.DialUnix("unix", nil, address))(t)
	assert.Equal(t, os.Getpid(), testutil.Must(sys.CheckUser(conn))(t))

	require.NoError(t, syscall.Seteuid(65534))
	_, err := sys.CheckUser(conn)
	require.NoError(t, syscall.Seteuid(0))
	testutil.Refused(t, err, errs.ErrInvalidArgument, "runs as user 0, not as user 65534")
}
