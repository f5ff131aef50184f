//go:build cgo

package nccllike

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/binding/gpuccl"
	"github.com/halyard/halyard/internal/binding/shim"
)

// features has NCCL's first release with each, and its slots with their names after the prefix.
var features = map[Feature]struct {
	since int
	stems map[string]string // a space separates the spellings of one
}{
	Collectives: {2703, map[string]string{
		"version": "GetVersion", "error_string": "GetErrorString", "unique_id": "GetUniqueId",
		"init": "CommInitRank", "destroy": "CommDestroy", "abort": "CommAbort", "async_error": "CommGetAsyncError",
		"group_start": "GroupStart", "group_end": "GroupEnd", "send": "Send", "recv": "Recv",
		"all_reduce": "AllReduce", "reduce": "Reduce", "reduce_scatter": "ReduceScatter", "broadcast": "Broadcast", "all_gather": "AllGather",
	}},
	driver.CapGraphs:         {since: 20906},
	AvgBFloat16:              {since: 21003},
	driver.CapPreMultiply:    {21104, map[string]string{"make_scaled_sum": "RedOpCreatePreMulSum", "destroy_op": "RedOpDestroy"}},
	LastError:                {21304, map[string]string{"last_error": "GetLastError"}},
	driver.CapSafeAbort:      {21403, map[string]string{"init_config": "CommInitRankConfig"}},
	Finalize:                 {21403, map[string]string{"finalize": "CommFinalize"}},
	driver.CapMemAlloc:       {21901, map[string]string{"mem_alloc": "MemAlloc", "mem_free": "MemFree"}},
	driver.CapRegister:       {21901, map[string]string{"register_buffer": "CommRegister", "deregister_buffer": "CommDeregister"}},
	driver.CapFP8:            {since: 22403},
	driver.CapWindowRegister: {22703, map[string]string{"register_window": "CommWindowRegister", "deregister_window": "CommWindowDeregister"}},
	AnyThread:                {since: 22703},
	Shrink:                   {22703, map[string]string{"shrink": "CommShrink"}},
	Exchanges:                {22803, map[string]string{"all_to_all": "AlltoAll AllToAll", "gather": "Gather", "scatter": "Scatter"}},
	PartWindows:              {since: 22803},
	Revoke:                   {22807, map[string]string{"revoke": "CommRevoke"}},
	AbortFreesWindows:        {since: 22907},
	LateScaling:              {since: 23003},
}

// New returns the table's library, for [driver.Register]. It is loaded on first use.
// If the table has a mistake, the library is a broken one that names it.
func New(v Vendor) driver.Driver {
	resolved := gpuccl.Vendor{
		Name: v.Name, Devices: v.Devices, Library: v.Library, Symbol: v.Symbol,
		Requirements: v.requirements(), Results: v.results(), Numbers: v.numbers(), Constants: v.constants, ABI: v.abi,
	}
	for _, e := range v.Exclusions {
		resolved.Exclusions = append(resolved.Exclusions, gpu.Exclusion(e))
	}
	if err := v.check(); err != nil {
		resolved.Mistake = fmt.Errorf("the table of library %s is wrong: %w", v.Name, err)
	}
	return gpuccl.New(resolved)
}

// check finds the mistakes that the compiler lets through.
func (v Vendor) check() error {
	numbers := v.numbers()
	switch {
	case !gpu.IsBackend(v.Devices):
		return errors.New("its Devices are not what cudalike.New returned")
	case v.Prefix == "" || len(v.Library.Files) == 0 || v.Library.Variable == "":
		return errors.New("it needs a Prefix, and a Library with Files and a Variable")
	case len(v.Exclusions) > 0 && !gpu.VendorOf(v.Devices).HasArchitectures:
		return errors.New("its Exclusions need MajorAttribute and MinorAttribute in the table of its Devices")
	case numbers.Types[driver.Uint8] < 0 || numbers.Ops[driver.Sum] < 0:
		return errors.New("no library works without uint8 and sum")
	}
	for feature := range v.Features {
		if _, known := features[feature]; !known {
			return fmt.Errorf("there is no feature %q", feature)
		}
	}
	return nil
}

func (v Vendor) requirements() map[Feature]gpuccl.Requirement {
	requirements := map[Feature]gpuccl.Requirement{}
	for feature, usual := range features {
		since, listed := v.Features[feature]
		if !listed && v.FollowsNCCL {
			since = usual.since
		} else if !listed && feature != Collectives {
			continue
		}
		symbols := map[string][]string{}
		for slot, stems := range usual.stems {
			for stem := range strings.FieldsSeq(stems) {
				symbols[slot] = append(symbols[slot], v.Prefix+stem)
			}
		}
		requirements[feature] = gpuccl.Requirement{Since: since, Symbols: symbols}
	}
	return requirements
}

func (v Vendor) results() []string {
	names := []string{"Success", "UnhandledCudaError", "SystemError", "InternalError", "InvalidArgument", "InvalidUsage", "RemoteError", "InProgress", "Timeout"}
	for code, name := range names {
		names[code] = v.Prefix + name
	}
	return slices.Replace(names, 1, 2, cmp.Or(v.DriverError, names[1]))
}

func (v Vendor) numbers() (n gpuccl.Numbers) {
	for t := range n.Types {
		n.Types[t] = orElse(v.Types, driver.DataType(t))
	}
	for op := range n.Ops {
		n.Ops[op] = orElse(v.Ops, driver.Op(op))
	}
	return n
}

// orElse returns the key's own number, which is NCCL's, if the table has none.
func orElse[Key ~uint8](table map[Key]int, key Key) int {
	if number, listed := table[key]; listed {
		return number
	}
	return int(key)
}

const symmetricWindow = 1

func (v Vendor) constants() gpuccl.Constants {
	c := gpuccl.Constants{Off: maps.Collect(maps.All(v.Off)), SymmetricWindow: symmetricWindow}
	requirements := v.requirements()
	for feature := range features {
		if _, has := requirements[feature]; !has {
			c.Off[feature] = cmp.Or(c.Off[feature], strings.ToUpper(v.Name)+" is not known to have it")
		}
	}
	switch os.Getenv(v.BlockingVariable) {
	case "0":
		c.NeverBlocks = true
	case "1":
		c.Off[driver.CapSafeAbort] = v.BlockingVariable + "=1 makes every communicator a blocking one"
	}
	if v.ShimmedWindowFlag != "" {
		if off := gpu.VendorOf(v.Devices).Shim.Open().Read(func(s *shim.Shim) { c.SymmetricWindow = s.Number(v.ShimmedWindowFlag) }); off != "" {
			c.Off[driver.CapWindowRegister] = off
		}
	}
	return c
}
