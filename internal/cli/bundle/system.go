package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/systree"
)

const bootOptions = "proc/cmdline"

// systemFiles are patterns, from the root. Each registered backend adds its module's version.
var systemFiles = []string{
	"etc/os-release", "proc/version", bootOptions, "proc/meminfo", "proc/modules", "proc/self/limits",
	"proc/sys/kernel/numa_balancing", "proc/sys/kernel/tainted", "proc/sys/kernel/yama/ptrace_scope", "proc/sys/vm/max_map_count",
	"proc/driver/nvidia/version", "proc/driver/nvidia/params", "proc/driver/nvidia/gpus/*/information", "opt/rocm/.info/version",
	"sys/class/infiniband/*/fw_ver", "sys/class/infiniband/*/board_id", "sys/module/mlx5_core/version",
	"sys/fs/cgroup/memory.max", "sys/fs/cgroup/pids.max", "sys/fs/cgroup/cpu.max",
}

// harmlessBootOption leaves out the rest, which may hold a password for a disk or an installer.
var harmlessBootOption = regexp.MustCompile(`^((intel_|amd_)?iommu|pci|pcie_\w+|(default_)?hugepages\w*|transparent_hugepage|numa\w*|isolcpus|nomodeset)(=[\w.,:;=@-]*)?$`)

// readSystem returns the files that exist under root, by name. A read that hangs in a driver is left behind.
func readSystem(root string, timeout time.Duration) []part {
	patterns := slices.Clone(systemFiles)
	for _, backend := range device.Backends() {
		if module := driver.SystemOf(backend).Module; module != "" {
			patterns = append(patterns, "sys/module/"+module+"/version")
		}
	}
	names := glob(root, patterns)
	parts, results := make([]part, len(names)), make(chan part, len(names))
	for i, name := range names {
		parts[i] = part{name: name, failure: fmt.Errorf("it did not answer within %v", timeout)}
		go func() { results <- readSystemFile(root, name) }()
	}
	deadline := time.After(timeout)
	for range names {
		select {
		case p := <-results:
			parts[slices.Index(names, p.name)] = p
		case <-deadline:
			return parts
		}
	}
	return parts
}

func readSystemFile(root, name string) part {
	p := part{name: name}
	resolved, err := filepath.EvalSymlinks(filepath.Join(root, name))
	if err == nil {
		p.content, err = systree.New(systree.Dir(filepath.Dir(resolved))).Read(filepath.Base(resolved))
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	p.failure = err
	if name == bootOptions {
		p.content = strings.Join(slices.DeleteFunc(strings.Fields(p.content), func(option string) bool { return !harmlessBootOption.MatchString(option) }), " ") + "\n"
	}
	return p
}

func glob(root string, patterns []string) (names []string) {
	for _, pattern := range patterns {
		found, _ := filepath.Glob(filepath.Join(root, pattern)) // a vendor's malformed pattern finds nothing
		for _, file := range found {
			if name, err := filepath.Rel(root, file); err == nil {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// listNodes gives the modes and owners of the device nodes, and opens none.
func listNodes(root string) string {
	patterns := []string{"infiniband/*", "cxi*"}
	for _, backend := range device.Backends() {
		system := driver.SystemOf(backend)
		patterns = append(append(patterns, system.ControlNodes...), system.CardNodes)
	}
	groups, _ := unix.Getgroups()
	var text strings.Builder
	fmt.Fprintf(&text, "this process: user %d, group %d, groups %v\n", unix.Geteuid(), unix.Getegid(), groups)
	dev := filepath.Join(root, "dev")
	for _, name := range glob(dev, patterns) {
		var status unix.Stat_t
		if name != "." && unix.Stat(filepath.Join(dev, name), &status) == nil {
			fmt.Fprintf(&text, "/dev/%s: mode %04o, user %d, group %d\n", name, status.Mode&0o777, status.Uid, status.Gid)
		}
	}
	return text.String()
}
