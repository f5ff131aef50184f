package bench

import (
	"cmp"
	"slices"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/cmdline"
	"github.com/halyard/halyard/internal/workload"
)

// all selects every type, operator or root.
const all = "all"

var ncclTypeNames = map[ccl.DataType]string{
	ccl.Float16: "half", ccl.Float32: "float", ccl.Float64: "double", ccl.Float8E4M3: "f8e4m3", ccl.Float8E5M2: "f8e5m2",
}

// typeName is the type's name in nccl-tests.
func typeName(t ccl.DataType) string { return cmp.Or(ncclTypeNames[t], t.String()) }

// CollectiveNames lists the collectives.
func CollectiveNames() []string { return names(workload.Collectives, workload.Collective.String) }

// TransferNames lists the transfers.
func TransferNames() []string { return names(transfers, (*Transfer).String) }

// OpNames returns the names that [Config.SetOp] reads.
func OpNames() []string { return append(CollectiveNames(), TransferNames()...) }

// SetOp chooses the collective or the transfer of that name.
func (c *Config) SetOp(name string) error {
	if i := slices.Index(TransferNames(), name); i >= 0 {
		c.Transfer = transfers[i]
		return nil
	}
	collective, found := workload.Named(name)
	if !found {
		return cmdline.WantOneOf(OpNames())
	}
	c.Collective, c.Transfer = collective, nil
	return nil
}

// ParseTypes reads "all", or a type as nccl-tests or package ccl names it.
func ParseTypes(text string) ([]ccl.DataType, error) {
	if types, err := oneOrAll(text, workload.Types, ccl.DataType.String); err == nil {
		return types, nil
	}
	return oneOrAll(text, workload.Types, typeName)
}

// ParseOps reads "all" or an operator.
func ParseOps(text string) ([]ccl.Op, error) { return oneOrAll(text, workload.Ops, ccl.Op.String) }

// ParseRoot reads "all" or a rank.
func ParseRoot(text string) (int, error) {
	if text == all {
		return AllRoots, nil
	}
	return cmdline.AtLeast(0)(text)
}

// ParseRegistration reads the number of a [Registration].
func ParseRegistration(text string) (Registration, error) {
	number, err := cmdline.Between(int(Unregistered), int(InWindow))(text)
	return Registration(number), err
}

func oneOrAll[T any](text string, values []T, name func(T) string) ([]T, error) {
	known := names(values, name)
	if i := slices.Index(known, text); i >= 0 {
		return []T{values[i]}, nil
	}
	if text != all {
		return nil, cmdline.WantOneOf(append(known, all))
	}
	return slices.Clone(values), nil
}

func names[T any](values []T, name func(T) string) (list []string) {
	for _, value := range values {
		list = append(list, name(value))
	}
	return list
}
