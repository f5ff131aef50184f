package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// checkNodes checks the device nodes in the folder dev beside sysfs, and counts the
// cards' nodes that this process may use. It opens none, since that can hang in a driver.
func (m *Machine) checkNodes(v vendor, expected bool) (granted int) {
	dev := filepath.Join(cmp.Or(m.options.Sysfs, "/sys"), "..", "dev")
	if _, err := os.Stat(dev); err != nil {
		return 0
	}
	for _, name := range v.controlNodes {
		switch path := filepath.Join(dev, name); {
		case errors.Is(access(path), unix.EACCES):
			m.reportMode(path)
		case errors.Is(access(path), unix.EPERM):
			m.problem("device node", "the control group denies it to this process", "ask the container runtime or the scheduler for a GPU", path)
		case errors.Is(access(path), unix.ENOENT) && expected:
			m.problem("device node", "it is missing, though the kernel driver is loaded", v.makeNodes, path)
		}
	}
	names, _ := fs.Glob(os.DirFS(dev), v.cardNodes) // the pattern is well formed
	for _, name := range names {
		if path := filepath.Join(dev, name); access(path) == nil {
			granted++
		} else if errors.Is(access(path), unix.EACCES) {
			m.reportMode(path)
		}
	}
	return granted
}

func access(path string) error { return unix.Access(path, unix.R_OK|unix.W_OK) }

func (m *Machine) reportMode(path string) {
	const groupMayUse = 0o060
	cause, remedy := "this user has no permission to read and write it", "widen its mode, by chmod now and a udev rule for good"
	var status unix.Stat_t
	if unix.Stat(path, &status) == nil {
		cause += fmt.Sprintf(" (mode %04o, group %d)", status.Mode&0o777, status.Gid)
		if status.Mode&groupMayUse == groupMayUse {
			remedy = fmt.Sprintf("join the group (usermod -aG %d USER, or docker run --group-add %[1]d), and log in again", status.Gid)
		}
	}
	m.problem("device node", cause, remedy, path)
}
