package bench

import (
	"cmp"
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/internal/verify/workload"
)

// all selects every type, operator or root.
const all = "all"

var ncclTypeNames = map[ccl.DataType]string{
	ccl.Float16: "half", ccl.Float32: "float", ccl.Float64: "double", ccl.Float8E4M3: "f8e4m3", ccl.Float8E5M2: "f8e5m2",
}

// synonyms maps other usual names of types, operators and collectives, folded, to ours.
var synonyms = map[string]string{
	"i8": "int8", "char": "int8", "int8t": "int8",
	"u8": "uint8", "byte": "uint8", "uchar": "uint8", "uint8t": "uint8",
	"i32": "int32", "int": "int32", "int32t": "int32",
	"u32": "uint32", "uint": "uint32", "uint32t": "uint32",
	"i64": "int64", "long": "int64", "int64t": "int64",
	"u64": "uint64", "ulong": "uint64", "uint64t": "uint64",
	"f16": "half", "fp16": "half", "float16": "half",
	"f32": "float", "fp32": "float", "float32": "float", "single": "float",
	"f64": "double", "fp64": "double", "float64": "double",
	"bf16": "bfloat16", "bfloat": "bfloat16",
	"e4m3": "f8e4m3", "fp8e4m3": "f8e4m3", "float8e4m3": "f8e4m3", "float8e4m3fn": "f8e4m3",
	"e5m2": "f8e5m2", "fp8e5m2": "f8e5m2", "float8e5m2": "f8e5m2",

	"add": "sum", "mul": "prod", "product": "prod", "maximum": "max", "minimum": "min", "mean": "avg", "average": "avg",

	"bcast": "broadcast", "all2all": "alltoall", "all2allv": "alltoallv",
}

// qualifiers matches what precedes the name in torch.float16, dist.ReduceOp.SUM and ncclHalf, folded.
var qualifiers = regexp.MustCompile(`^([a-z]+\.)*([nm]ccl)?`)

// typeName is the type's name in nccl-tests.
func typeName(t ccl.DataType) string { return cmp.Or(ncclTypeNames[t], t.String()) }

// CollectiveNames lists the collectives.
func CollectiveNames() []string { return names(workload.Collectives, workload.Collective.String) }

// TransferNames lists the transfers.
func TransferNames() []string { return names(transfers, (*Transfer).String) }

// OpNames returns the names that [Config.SetOp] reads.
func OpNames() []string { return append(CollectiveNames(), TransferNames()...) }

// SetOp chooses the collective or the transfer of that name, or of that program of nccl-tests.
func (c *Config) SetOp(typed string) error {
	folded := strings.TrimSuffix(strings.TrimSuffix(input.Fold(path.Base(typed)), "mpi"), "perf")
	name, err := cmdline.OneOf(OpNames()...)(cmp.Or(synonyms[folded], folded))
	if err != nil {
		return err
	}
	if i := slices.Index(TransferNames(), name); i >= 0 {
		c.Transfer = transfers[i]
		return nil
	}
	c.Transfer = nil
	c.Collective, _ = workload.Named(name) // OpNames has no other
	return nil
}

// ParseTypes reads "all", or types as nccl-tests, package ccl, C or PyTorch name them.
func ParseTypes(text string) ([]ccl.DataType, error) {
	return someOrAll(text, workload.Types, typeName)
}

// ParseOps reads "all" or operators.
func ParseOps(text string) ([]ccl.Op, error) { return someOrAll(text, workload.Ops, ccl.Op.String) }

// ParseRoot reads a rank, or "all" or -1 for [AllRoots].
func ParseRoot(text string) (int, error) {
	if input.Keyword(text) == all {
		return AllRoots, nil
	}
	root, err := cmdline.AtLeast(AllRoots)(text)
	if err != nil {
		return 0, errors.New("want a rank, or all")
	}
	return root, nil
}

// ParseRegistration reads the number of a [Registration].
func ParseRegistration(text string) (Registration, error) { return upTo(InWindow, text) }

// ParseBlocking reads the number of a [Blocking].
func ParseBlocking(text string) (Blocking, error) { return upTo(UntimedBarrier, text) }

// ParseAverage reads an [Average] as nccl-tests numbers them.
func ParseAverage(text string) (Average, error) {
	numbered := []Average{OfRank0, Mean, Least, Most}
	number, err := upTo(len(numbered)-1, text)
	return numbered[number], err
}

func upTo[T ~int](last T, text string) (T, error) {
	number, err := cmdline.Between(0, int(last))(text)
	return T(number), err
}

func someOrAll[T any](text string, values []T, name func(T) string) ([]T, error) {
	known := names(values, name)
	lists, err := cmdline.ListOf(func(item string) ([]T, error) {
		folded := qualifiers.ReplaceAllString(input.Fold(item), "")
		if folded == all {
			return values, nil
		}
		if i := slices.Index(known, cmp.Or(synonyms[folded], folded)); i >= 0 {
			return values[i : i+1], nil
		}
		return nil, cmdline.WantOneOf(append(known, all))
	})(text)
	return slices.Concat(lists...), err
}

func names[T any](values []T, name func(T) string) (list []string) {
	for _, value := range values {
		list = append(list, name(value))
	}
	return list
}
