//go:build cgo

package driverkit

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/binding/claims"
)

// Vendor describes a backend over a library that is opened on first use.
type Vendor struct {
	Name   string
	System driver.System
	Search dl.Search

	// Prefix begins the library's symbols and types, and in capitals with an underscore its numbers.
	Prefix string
	// Declarations is the backend's own C header, which is checked against the vendor's Headers. In it,
	//
	//   - "X(NEEDS, SYMBOL" names a field of the struct hy_api. NEEDS is "required", "optional", or the
	//     capabilities that are off without the symbol, with spaces between;
	//   - "HY_NAME =" is the vendor's number of that name after the prefix;
	//   - "struct { ... } hy_NAME;", on one line, is its struct of that name after the prefix.
	Declarations string
	Headers      []string
	// CheckedAgainst is as in [driver.ABI].
	CheckedAgainst string
	// Functions points to the hy_api to fill.
	Functions any
	Codes     Codes

	// List starts the library and lists its devices. It is not called again once it has succeeded.
	List func() ([]driver.Info, error)
	// Open opens a device. It may keep or change off, which has the reasons that are known without the device.
	Open func(index int, off map[driver.Capability]string) (driver.Device, error)
}

// backend loads its library under mu, which guards the fields below it.
type backend struct {
	vendor Vendor

	mu      sync.Mutex
	off     map[driver.Capability]string
	devices []driver.Info
}

// New returns the backend, which is also a [driver.Describer] and a [driver.Binder].
func New(v Vendor) driver.Driver { return &backend{vendor: v} }

func (b *backend) Name() string { return b.vendor.Name }

func (b *backend) System() driver.System { return b.vendor.System }

func (b *backend) Devices() ([]driver.Info, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.devices == nil {
		if err := b.load(); err != nil {
			return nil, err
		}
	}
	return slices.Clone(b.devices), nil
}

func (b *backend) Open(index int) (driver.Device, error) {
	if _, err := b.Devices(); err != nil {
		return nil, err
	}
	return b.vendor.Open(index, maps.Clone(b.off))
}

// find returns each match of the pattern in the declarations, with its groups.
func (v *Vendor) find(pattern string) [][]string {
	return regexp.MustCompile(pattern).FindAllStringSubmatch(v.Declarations, -1)
}

func (v *Vendor) calls() [][]string {
	return v.find(`X\(([\w ]+), (` + regexp.QuoteMeta(v.Prefix) + `\w+)`)
}

func (b *backend) load() error {
	library, err := b.vendor.Search.Open()
	if err != nil {
		return err
	}
	b.off = map[driver.Capability]string{}
	for _, call := range b.vendor.calls() {
		needs, symbol := call[1], call[2]
		if library.Load(b.vendor.Functions, map[string]string{symbol: symbol}) == "" || needs == "optional" {
			continue
		}
		reason := fmt.Sprintf("%s lacks %s; install a later release", library.Path, symbol)
		if needs == "required" {
			return errs.New(errs.ErrInvalidArgument, "%s, or name one in %s", reason, b.vendor.Search.Variable)
		}
		for c := range strings.FieldsSeq(needs) {
			b.off[driver.Capability(c)] = reason
		}
	}
	devices, err := b.vendor.List()
	switch {
	case err != nil:
		return err
	case len(devices) == 0:
		return errs.New(errs.ErrNotSupported, "%s finds no device", library.Path)
	case len(devices) == 1:
		b.off[driver.CapPeerAccess] = "this process sees only one device"
	}
	b.devices = devices
	return nil
}

var field = regexp.MustCompile(`(\w+)(?:\[\d+\])?[,;]`)

func (b *backend) ABI() driver.ABI {
	v := &b.vendor
	var list claims.List
	for _, call := range v.calls() {
		list.Add(fmt.Sprintf("SAME_FUNCTION(decltype(hy_api::%[1]s), %[1]s)", call[2]), call[1] != "required")
	}
	for _, number := range v.find(`HY_(\w+) = (\w+)`) {
		list.Equal(number[2], strings.ToUpper(v.Prefix)+"_"+number[1], false)
	}
	for _, layout := range v.find(`struct \{([^()\n]*)\} hy_(\w+);`) {
		fields := map[string]string{}
		for _, match := range field.FindAllStringSubmatch(layout[1], -1) {
			if strings.Contains(match[0], "[") {
				list.Add(fmt.Sprintf("offsetof(hy_%[1]s, %[3]s) == offsetof(%[2]s%[1]s, %[3]s)", layout[2], v.Prefix, match[1]), false)
			} else {
				fields[match[1]] = match[1]
			}
		}
		list.Struct("hy_"+layout[2], v.Prefix+layout[2], fields, false)
	}
	names := map[int]string{}
	for _, class := range v.Codes.Classes {
		maps.Copy(names, class)
	}
	for _, code := range slices.Sorted(maps.Keys(names)) {
		list.Equal(code, v.Codes.Prefix+names[code], true)
	}
	return driver.ABI{Headers: v.Headers, Declarations: v.Declarations, Claims: list.Claims, CheckedAgainst: v.CheckedAgainst}
}
