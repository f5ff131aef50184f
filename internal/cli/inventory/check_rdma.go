package inventory

import (
	"fmt"
	"net"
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
			m.checkAddress(nic, port)
		case "init", "armed":
			m.problem("rdma", fmt.Sprintf("port %d has a link, but is not configured", port.Number), "start a subnet manager on the fabric, such as opensm", nic.Name)
		case "":
			m.note(Finding{What: "rdma", Cause: fmt.Sprintf("port %d is in an unknown state", port.Number), Notable: true}, nic.Name)
		default:
			m.problem("rdma", fmt.Sprintf("port %d is %s", port.Number, port.State),
				"check its cable and switch, and that its interface is up; if it is not meant to be used, name the NIC in --ignore", nic.Name)
		}
	}
}

// checkAddress finds no problem, since the vendors' collective libraries need no address on InfiniBand.
func (m *Machine) checkAddress(nic topo.NIC, port topo.Port) {
	remedy := "give its interface one"
	switch {
	case port.Addressed != nil:
		if *port.Addressed {
			return
		}
	case port.LinkLayer != "InfiniBand" && port.LinkLayer != "Ethernet": // EFA needs none
		return
	case m.options.Depth == SysfsOnly && len(nic.Interfaces) > 0: // they may be another machine's
		return
	case slices.ContainsFunc(slices.Concat(nic.Interfaces, nic.Masters), hasAddress):
		return
	case port.LinkLayer == "InfiniBand":
		remedy = "load ib_ipoib, and give its interface one"
	}
	cause := fmt.Sprintf("port %d has no IP address, so libfabric's verbs, and with it p2p, cannot use it", port.Number)
	m.note(Finding{What: "address", Cause: cause, Remedy: remedy, Notable: true}, nic.Name)
}

func hasAddress(name string) bool {
	netif, err := net.InterfaceByName(name)
	if err != nil {
		return false
	}
	addresses, _ := netif.Addrs()
	return slices.ContainsFunc(addresses, func(address net.Addr) bool {
		prefix, isIP := address.(*net.IPNet)
		return isIP && !prefix.IP.IsLinkLocalUnicast()
	})
}

// checkSetAside says why a NIC is not in the report.
func (m *Machine) checkSetAside() {
	for _, nic := range m.Topology.NICs {
		if nic.Management {
			m.note(Finding{What: "nic", Cause: "it only manages NVSwitches, and is left out"}, nic.Name)
		} else if m.Topology.SetAside(nic) {
			m.note(Finding{What: "nic", Cause: "it is a virtual function of another NIC, and is left out"}, nic.Name)
		}
	}
}

func (m *Machine) checkMemlock() {
	var limit unix.Rlimit
	if len(m.NICs) > 0 && m.options.Depth == Everything && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil &&
		limit.Cur != unix.RLIM_INFINITY && !locksWithoutLimit() {
		m.processProblem("memlock", "the limit is "+format.Size(int(limit.Cur))+", and memory that is registered with a NIC counts against it",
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
