//go:build integration

package integration

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// confine is a strict container: one page each of /dev/shm and /tmp, no locked
// memory and, where root can drop them, no privileges. It lists what is left behind.
const confine = `set -e
exec 3<"$1"
mount -t tmpfs -o size=4k tmpfs /dev/shm
mount -t tmpfs -o size=4k tmpfs /tmp
cd /tmp
ulimit -l 0
$DROP sh -c "$2" /proc/self/fd/3 || echo "status $?"
echo "left: [$(find /dev/shm /tmp -mindepth 1)]"
`

// confined runs the script, in which $0 is the halyard program, and returns its output.
func confined(t *testing.T, script string) string {
	halyard := buildHalyard(t)

	namespaces, drop := "-rm", ""
	if os.Geteuid() == 0 {
		namespaces, drop = "-m", "setpriv --reuid=65534 --regid=65534 --clear-groups"
	}
	cmd := exec.CommandContext(t.Context(), "unshare", namespaces, "sh", "-c", confine, "confine", halyard, script)
	cmd.Env = append(os.Environ(), "DROP="+drop)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestTheMainJobNeedsNoPrivilegeLockedMemoryOrSharedFolder(t *testing.T) {
	output := confined(t, `"$0" run --np 3 -- "$0" bench all_reduce -b 64M -e 64M -n 2 -R 2`)
	assert.Regexp(t, `Out of bounds values\s*: 0 OK`, output)
	assert.NotContains(t, output, "status")
	assert.Contains(t, output, "left: []")
}

// No launcher stops the survivors here; each must end by itself, within the two seconds.
func TestAKilledRankEndsTheOthersAndLeavesNothing(t *testing.T) {
	output := confined(t, `
		export HALYARD_JOB=$$ HALYARD_SIZE=3
		bench="$0 bench all_reduce -b 8M -e 8M -n 1000000000 -R 2"
		HALYARD_RANK=0 $bench & first=$!
		HALYARD_RANK=1 $bench & victim=$!
		HALYARD_RANK=2 $bench & last=$!
		sleep 2; kill -9 $victim; sleep 2
		kill -9 $first $last 2>/dev/null
		wait $first; echo "rank 0 ended with $?"
		wait $last; echo "rank 2 ended with $?"`)
	assert.Contains(t, output, "rank 0 ended with 1\nrank 2 ended with 1\n")
	assert.Regexp(t, `(?s)AllReduce.*rank 1: died.*AllReduce.*rank 1: died`, output)
	assert.Contains(t, output, "left: []")
}
