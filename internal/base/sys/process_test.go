package sys_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/base/sys"
)

func TestAProcessIsSeenToEndBeforeAndAfterItIsReaped(t *testing.T) {
	child := exec.Command("sleep", "1000")
	require.NoError(t, child.Start())
	ended := make(chan struct{}, 3)
	watch := func() func() { return sys.WatchProcess(child.Process.Pid, func() { ended <- struct{}{} }) }

	watch()()
	assert.Empty(t, ended, "a watch that was stopped while the process ran")

	defer watch()()
	require.NoError(t, child.Process.Kill())
	<-ended
	require.Error(t, child.Wait())
	watch()()
	assert.Len(t, ended, 1)
}
