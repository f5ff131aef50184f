package topo

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/systree"
)

// These bound the work of those who compare every two devices. NICs may be virtual functions.
const (
	maxAccelerators = 256
	maxNICs         = 1280
)

func openRoot(options Options) (folder, error) {
	name, files := cmp.Or(options.Sysfs, "/sys"), options.FS
	if files == nil {
		files = systree.Dir(name)
	}
	root := folder{systree.New(files), name, "."}
	if options.Sysfs == "" {
		root.tree.Trust()
		return root, nil
	}
	return root, checkRoot(root)
}

// checkRoot accepts an empty folder, which is how a container hides sysfs.
func checkRoot(root folder) error {
	names, err := root.list()
	shown := input.Brief(root.String())
	switch {
	case err != nil:
		return errs.New(errs.ErrInvalidArgument, "cannot read the sysfs tree: %w", err)
	case len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return name == "bus" || name == "class" || name == "devices" }):
		return nil
	case slices.Contains(names, "sys"):
		return errs.New(errs.ErrInvalidArgument, "%s is not a sysfs tree; try %s", shown, input.Brief(root.in("sys").String()))
	default:
		return errs.New(errs.ErrInvalidArgument, "%s is not a sysfs tree: it has no bus, class or devices", shown)
	}
}

// endScan follows Discover's last read. The machine's own sysfs is never refused.
func (m *Machine) endScan(options Options) error {
	switch fault := m.sysfs.tree.EndScan(); {
	case options.Sysfs == "":
		if fault != nil {
			m.Gaps = append(m.Gaps, fmt.Sprintf("%s is not read whole: %v", m.sysfs, fault))
		}
		return nil
	case fault != nil:
		return errs.New(errs.ErrInvalidArgument, "%s is refused: %w", input.Brief(options.Sysfs), fault)
	case len(m.Accelerators) > maxAccelerators || len(m.NICs) > maxNICs:
		return errs.New(errs.ErrInvalidArgument, "%s is refused: it has %d accelerators and %d NICs, and the limits are %d and %d",
			input.Brief(options.Sysfs), len(m.Accelerators), len(m.NICs), maxAccelerators, maxNICs)
	default:
		return nil
	}
}
