package sys

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
)

func TestMemoryHonoursEveryControlGroupAbove(t *testing.T) {
	const meminfo = "MemTotal: 100 kB\nMemAvailable: 50 kB\n"
	for name, c := range map[string]struct {
		files       map[string]string
		free, total int
	}{
		"no proc":  {nil, 100 << 10, 100 << 10},
		"no limit": {map[string]string{"proc/meminfo": meminfo, "proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"}, 50 << 10, 100 << 10},
		"version 2, on a parent": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "0::/pod/app\n", "sys/fs/cgroup/pod/app/memory.max": "max\n",
			"sys/fs/cgroup/pod/memory.max": "9000\n", "sys/fs/cgroup/pod/memory.current": "8000\n",
			"sys/fs/cgroup/pod/memory.stat": "shmem 5000\nactive_file 200\ninactive_file 30\n",
		}, 1230, 9000},
		"version 1, in a container": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/abc\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "4000\n", "sys/fs/cgroup/memory/memory.usage_in_bytes": "1000\n",
		}, 3000, 4000},
	} {
		root := fstest.MapFS{}
		for path, content := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(content)}
		}
		free, total := readMemory(root, 100<<10)
		assert.Equal(t, []int{c.free, c.total}, []int{free, total}, name)
	}
}

func TestSharedMemoryCannotBeResized(t *testing.T) {
	file, err := NewMemory(commitStep + 4096)
	require.NoError(t, err)
	defer CloseFiles(file)
	require.Error(t, file.Truncate(0))
	_, err = MapMemory(file, commitStep+8192)
	require.ErrorIs(t, err, errs.ErrInvalidArgument)
}
