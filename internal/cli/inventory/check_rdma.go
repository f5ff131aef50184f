package inventory

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/topo"
)

func (m *Machine) checkPorts(nic topo.NIC) {
	for _, port := range nic.Ports {
		switch port.State {
		case "active":
		case "init", "armed":
			m.problem("rdma", fmt.Sprintf("port %d has a link, but is not configured", port.Number), "start a subnet manager on the fabric, such as opensm", nic.Name)
		default: // no problem, since many ports are never cabled
			cause := fmt.Sprintf("port %d is %s", port.Number, cmp.Or(port.State, "in an unknown state"))
			m.note(Finding{What: "rdma", Cause: cause, Remedy: "if it is meant to be used, check its cable and switch, and that its interface is up"}, nic.Name)
		}
	}
}

func (m *Machine) checkMemlock() {
	var limit unix.Rlimit
	if len(m.NICs) > 0 && m.options.Depth == Everything && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil &&
		limit.Cur != unix.RLIM_INFINITY && !locksWithoutLimit() {
		m.problem("memlock", "the limit is "+format.Size(int(limit.Cur))+", and memory that is registered with a NIC counts against it",
			"lift it: ulimit -l unlimited, LimitMEMLOCK=infinity for systemd, or docker run --ulimit memlock=-1", "this process")
	}
}

// locksWithoutLimit looks for CAP_IPC_LOCK, which counts only in the machine's own user namespace.
func locksWithoutLimit() bool {
	var sets [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) != nil || sets[0].Effective&(1<<unix.CAP_IPC_LOCK) == 0 {
		return false
	}
	users, err := os.ReadFile("/proc/self/uid_map")
	return err != nil || slices.Equal(strings.Fields(string(users)), []string{"0", "0", "4294967295"})
}
