package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/driver"
)

const deviceNode = "device node"

// inPod is true in Kubernetes, where a container has only the device nodes and libraries that it is given.
func inPod() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" }

// devFolder is beside sysfs.
func (m *Machine) devFolder() string {
	return filepath.Join(cmp.Or(m.options.Sysfs, "/sys"), "..", "dev")
}

// checkNodes checks a vendor's device nodes, and counts the cards' nodes that this process may use.
// It opens none, since that can hang in a driver.
func (m *Machine) checkNodes(system driver.System, driven, available bool) (granted int, denied bool) {
	dev := m.devFolder()
	if _, err := os.Stat(dev); err != nil {
		return 0, false
	}
	ours := driven // vendors share the names of their cards' nodes
	for _, name := range system.ControlNodes {
		path := filepath.Join(dev, name)
		err := access(path)
		ours = ours || !errors.Is(err, unix.ENOENT)
		switch {
		case errors.Is(err, unix.EACCES):
			m.reportMode(path)
			denied = true
		case errors.Is(err, unix.EPERM):
			m.processProblem(deviceNode, "the control group denies it to this process", "ask the container runtime or the scheduler for a GPU", path)
			denied = true
		case errors.Is(err, unix.ENOENT) && driven && !available:
			remedy := cmp.Or(system.MakeNodes, "give it to the container, or reload the driver")
			m.note(Finding{What: deviceNode, Cause: "it is missing, though the kernel driver is loaded", Remedy: remedy, Problem: true, Process: inPod()}, path)
		}
	}
	if !ours || system.CardNodes == "" {
		return 0, denied
	}
	names, _ := fs.Glob(os.DirFS(dev), system.CardNodes) // a bad pattern matches nothing
	for _, name := range names {
		path := filepath.Join(dev, name)
		if err := access(path); err == nil {
			granted++
		} else if errors.Is(err, unix.EACCES) {
			m.reportMode(path)
		}
	}
	return granted, denied || granted == 0 && len(names) > 0
}

func access(path string) error { return unix.Access(path, unix.R_OK|unix.W_OK) }

func (m *Machine) reportMode(path string) {
	const groupMayUse = 0o060
	cause, remedy := "this user has no permission to read and write it", "widen its mode, by chmod now and a udev rule for good"
	var status unix.Stat_t
	if unix.Stat(path, &status) == nil {
		id := strconv.Itoa(int(status.Gid))
		name := id // a container seldom has the host's names
		if group, err := user.LookupGroupId(id); err == nil {
			name = group.Name
		}
		cause += fmt.Sprintf(" (mode %04o, group %s)", status.Mode&0o777, name)
		if status.Mode&groupMayUse == groupMayUse {
			remedy = fmt.Sprintf("join the group (usermod -aG %s USER, or docker run --group-add %s), and log in again", name, id)
		}
	}
	m.processProblem(deviceNode, cause, remedy, path)
}
