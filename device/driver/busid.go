package driver

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

// BusID is a PCI address. Compare two with ==, never by their text.
type BusID struct {
	Domain                uint32
	Bus, Device, Function uint8
}

var busIDPattern = regexp.MustCompile(`^(?:([[:xdigit:]]{1,8}):)?([[:xdigit:]]{1,2}):([01]?[[:xdigit:]])(?:\.([0-7]))?$`)

// ParseBusID reads the spellings of sysfs, lspci, nvidia-smi, CUDA and nccl-tests,
// in either case: 0000:1a:00.0, 00000000:1A:00.0, 1a:00.0 and 0000:1a:00.
func ParseBusID(text string) (BusID, error) {
	match := busIDPattern.FindStringSubmatch(input.Clean(strings.Trim(text, " \t\r\n\x00")))
	if match == nil || match[1] == "" && match[4] == "" {
		return BusID{}, errs.New(errs.ErrInvalidArgument, "%s is not a PCI bus id such as 0000:1a:00.0", input.Quote(text))
	}
	var fields [4]uint64
	for i, digits := range match[1:] {
		fields[i], _ = strconv.ParseUint(digits, 16, 32) // a field that is left out is 0
	}
	return BusID{Domain: uint32(fields[0]), Bus: uint8(fields[1]), Device: uint8(fields[2]), Function: uint8(fields[3])}, nil
}

// String returns the spelling of sysfs.
func (id BusID) String() string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", id.Domain, id.Bus, id.Device, id.Function)
}

// IsZero reports whether there is no id. The zero address is the host bridge's, never a device's.
func (id BusID) IsZero() bool { return id == BusID{} }

// MarshalText writes the spelling of sysfs, or nothing for the zero id.
func (id BusID) MarshalText() ([]byte, error) {
	if id.IsZero() {
		return nil, nil
	}
	return []byte(id.String()), nil
}

// UnmarshalText reads what [ParseBusID] reads, and empty text as the zero id.
func (id *BusID) UnmarshalText(text []byte) (err error) {
	*id = BusID{}
	if len(text) > 0 {
		*id, err = ParseBusID(string(text))
	}
	return err
}
