package sys

import (
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
)

// Memory returns the bytes that this process may still take and the most it could
// ever have, within the limits of its control groups.
func Memory() (free, total int) {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return readMemory(os.DirFS("/"), math.MaxInt)
	}
	return readMemory(os.DirFS("/"), int(info.Totalram)*int(info.Unit))
}

// CheckRoom refuses an allocation that the kernel would answer by killing a process.
func CheckRoom(size int) error {
	const negligible = 1 << 20
	if size < negligible {
		return nil
	}
	if free, total := Memory(); size > free {
		return errs.New(errs.ErrOutOfMemory, "%s do not fit in memory: %s of %s are free", format.Size(size), format.Size(free), format.Size(total))
	}
	return nil
}

// cgroupLayout names the files of one version of the memory controller.
type cgroupLayout struct{ mount, limit, usage, statPrefix string }

var cgroupLayouts = map[string]cgroupLayout{
	"":       {"sys/fs/cgroup", "memory.max", "memory.current", ""},
	"memory": {"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
}

func readMemory(root fs.FS, installed int) (free, total int) {
	read := func(elements ...string) string {
		content, _ := fs.ReadFile(root, path.Join(elements...)) // a missing file sets no limit
		return strings.TrimSpace(string(content))
	}
	free, total = installed, installed
	if kib, ok := field(read("proc/meminfo"), "MemAvailable:"); ok {
		free = kib << 10
	}
	for line := range strings.SplitSeq(read("proc/self/cgroup"), "\n") {
		parts := strings.SplitN(line, ":", 3)
		if len(parts) < 3 {
			continue
		}
		layout, ok := cgroupLayouts[parts[1]]
		for group := path.Join("/", parts[2]); ok; group, ok = path.Dir(group), group != "/" {
			limit, err := strconv.Atoi(read(layout.mount, group, layout.limit))
			if err != nil || limit >= installed {
				continue
			}
			used, _ := strconv.Atoi(read(layout.mount, group, layout.usage))
			// The page cache counts as used, but the kernel can reclaim it.
			stat := read(layout.mount, group, "memory.stat")
			active, _ := field(stat, layout.statPrefix+"active_file")
			inactive, _ := field(stat, layout.statPrefix+"inactive_file")
			free, total = min(free, max(0, limit-used+active+inactive)), min(total, limit)
		}
	}
	return min(free, total), total
}

// field finds the number after key in lines of the form "key number".
func field(text, key string) (int, bool) {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == key {
			value, err := strconv.Atoi(words[1])
			return value, err == nil
		}
	}
	return 0, false
}
