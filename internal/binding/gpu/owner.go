//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

// open finds the vendor's library among those of its name. It makes no call into any.
func (v Vendor) open() (*dl.Library, error) {
	switch {
	case v.Mistake != nil:
		return nil, v.Mistake
	case v.System.Companion == "":
		return v.Library.OpenIf(v.refuseBorrower)
	case v.Library.IsNamed():
		return v.Library.Open()
	}
	// The lender's search comes first, so that the name stays with the library that it finds.
	file, lent := v.Borrows.OpenIf(v.requireCompanion)
	if lent == nil {
		return file, nil
	}
	file, err := v.Library.OpenIf(v.requireCompanion)
	if err != nil && !errors.Is(lent, errs.ErrNotSupported) { // the lender reports that
		return nil, errs.New(errs.ErrNotSupported, "no library from %s was found; install it, or name it in %s", v.System.Vendor, v.Library.Variable)
	}
	return file, err
}

func (v Vendor) requireCompanion(file *dl.Library) error {
	if hasCompanion(file.Path, v.System.Companion) {
		return nil
	}
	return errs.New(errs.ErrNotSupported, "%s is not from %s; if this machine has such a card, name its library in %s", input.Brief(file.Path), v.System.Vendor, v.Library.Variable)
}

// refuseBorrower lets callers go on to another backend only if this program has the one that serves the file.
func (v Vendor) refuseBorrower(file *dl.Library) error {
	owner := Borrower(file.Path)
	if owner == nil {
		return nil
	}
	cause := fmt.Sprintf("%s is from %s, not from %s", input.Brief(file.Path), driver.SystemOf(owner.Name()).Vendor, v.System.Vendor)
	if _, err := owner.Devices(); err != nil && !IsBackend(owner) {
		return fmt.Errorf("%s, for backend %s: %s", cause, owner.Name(), err.Error())
	}
	return errs.New(errs.ErrNotSupported, "%s; use backend %s", cause, owner.Name())
}

// Borrower returns the registered backend whose library is at the path under another vendor's name, or nil.
func Borrower(path string) driver.Driver {
	for _, d := range driver.Registered() {
		if pattern := driver.SystemOf(d.Name()).Companion; pattern != "" && (isNamedFor(d, path) || hasCompanion(path, pattern)) {
			return d
		}
	}
	return nil
}

// isNamedFor reports whether the backend's variable names the file, as a path or for the loader to find.
func isNamedFor(d driver.Driver, path string) bool {
	if !IsBackend(d) {
		return false
	}
	named := input.Clean(os.Getenv(VendorOf(d).Library.Variable))
	if !strings.Contains(named, "/") {
		return named == filepath.Base(path)
	}
	one, err := os.Stat(named)
	other, otherErr := os.Stat(path)
	return err == nil && otherErr == nil && os.SameFile(one, other)
}

func hasCompanion(path, pattern string) bool {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return false
	}
	names := []string{filepath.Base(resolved)}
	if file, err := elf.Open(resolved); err == nil {
		linked, _ := file.ImportedLibraries() // the loader has read them
		names = append(names, linked...)
		_ = file.Close() // it was only read
	}
	// In the system's own folder, every vendor's files lie side by side.
	if folder := os.DirFS(filepath.Dir(resolved)); !has(folder, "libc.so.6") && has(folder, pattern) {
		return true
	}
	return slices.ContainsFunc(names, func(name string) bool { matches, _ := filepath.Match(pattern, name); return matches })
}

func has(folder fs.FS, pattern string) bool {
	matches, _ := fs.Glob(folder, pattern) // a malformed pattern matches nothing
	return len(matches) > 0
}

// pciDevices is a variable for the tests.
var pciDevices = "/sys/bus/pci/devices"

// checkFirstCard refuses a library whose card is another vendor's, though no file gave that away.
func (l *library) checkFirstCard() error {
	var device C.int
	if l.vendor.System.PCIVendor == 0 || C.hy_device_at(l.unbound, &device, 0) != 0 {
		return nil
	}
	id, _ := l.busID(device) // the enumeration reports a failure
	maker := acceleratorVendor(filepath.Join(pciDevices, id.String()))
	if maker == 0 || maker == l.vendor.System.PCIVendor {
		return nil
	}
	cause := fmt.Sprintf("%s drives a card of PCI vendor %04x, and so is not from %s", l.path, maker, l.vendor.System.Vendor)
	for _, d := range driver.Registered() {
		if IsBackend(d) && VendorOf(d).System.PCIVendor == maker {
			return fmt.Errorf("%s; name it in %s, for backend %s", cause, VendorOf(d).Library.Variable, d.Name())
		}
	}
	return fmt.Errorf("%s; build with a backend for that vendor (-tags gpu has all)", cause)
}

// acceleratorVendor is 0 for a VGA adapter too: in a guest, the driver's bus id may be that of a virtual one.
func acceleratorVendor(folder string) uint16 {
	read := func(file string) uint64 {
		text, _ := os.ReadFile(filepath.Join(folder, file))
		number, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 0, 32) // 0 if sysfs does not show it
		return number
	}
	if !slices.Contains([]uint64{0x0302, 0x0380, 0x0b40, 0x1200}, read("class")>>8) {
		return 0
	}
	return uint16(read("vendor"))
}
