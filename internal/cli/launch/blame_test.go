package launch

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func exited(rank, status int, after time.Duration) exit {
	return exit{rank, syscall.WaitStatus(status << 8), time.Time{}.Add(after)}
}

func TestBlame(t *testing.T) {
	require.NoError(t, blame(nil))
	killed := exit{2, syscall.WaitStatus(syscall.SIGKILL), time.Time{}.Add(5 * simultaneous)}
	for name, c := range map[string]struct {
		failures []exit
		message  string
		status   int
	}{
		"the first of equals":       {[]exit{exited(1, 1, 0), exited(0, 1, 0)}, "rank 1 exited with status 1", 1},
		"a kill that is seen late":  {[]exit{exited(0, 1, 0), exited(1, 2, 0), killed}, "rank 2 was killed by SIGKILL", 137},
		"a kill under a shell":      {[]exit{exited(0, 1, 0), exited(1, 139, 5*simultaneous)}, "rank 1 exited with status 139", 139},
		"a telling status at once":  {[]exit{exited(0, 1, 0), exited(1, 7, simultaneous/2)}, "rank 1 exited with status 7", 7},
		"a telling status too late": {[]exit{exited(0, 1, 0), exited(1, 7, 2*simultaneous)}, "rank 0 exited with status 1", 1},
	} {
		t.Run(name, func(t *testing.T) {
			var failure *RankError
			require.ErrorAs(t, blame(c.failures), &failure)
			assert.Equal(t, c.message, failure.Error())
			assert.Equal(t, c.status, failure.ExitStatus())
		})
	}
}
