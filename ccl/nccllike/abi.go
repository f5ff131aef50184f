//go:build cgo

package nccllike

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/halyard/halyard/ccl/driver"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/claims"
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/binding/gpuccl"
)

// allowances lets the binding pass only the start of a configuration, and hold a window as a number though
// some releases show what it points to. The prefix replaces @, and its capitals replace $.
const allowances = `
#ifdef $_CONFIG_INITIALIZER
template <> constexpr bool same_value<hy_ccl_config, @Config_t>() { return sizeof(hy_ccl_config) <= sizeof(@Config_t); }
constexpr @Config_t initial = $_CONFIG_INITIALIZER;
#endif
struct @Window_vidmem;
template <> constexpr bool is_number<@Window_vidmem *> = true;
`

var (
	typeNames = []string{"Int8", "Uint8", "Int32", "Uint32", "Int64", "Uint64", "Float16", "Float32", "Float64", "Bfloat16", "Float8e4m3", "Float8e5m2"}
	opNames   = []string{"Sum", "Prod", "Max", "Min", "Avg"}
)

// featureConstants pairs the binding's constants with the library's, by the feature that uses them.
var featureConstants = map[Feature][][2]string{
	Collectives:           {{"HY_CCL_INVALID_ARGUMENT", "@InvalidArgument"}, {"HY_CCL_REMOTE_ERROR", "@RemoteError"}},
	driver.CapSafeAbort:   {{"HY_CCL_IN_PROGRESS", "@InProgress"}, {"HY_CCL_CONFIG_MAGIC", "initial.magic"}, {"INT_MIN", "initial.cgaClusterSize"}},
	driver.CapPreMultiply: {{"HY_CCL_SCALAR_ON_HOST", "@ScalarHostImmediate"}},
	Revoke:                {{"HY_CCL_REVOKE_DEFAULT", "$_REVOKE_DEFAULT"}},
	Shrink:                {{"HY_CCL_SHRINK_ABORT", "$_SHRINK_ABORT"}},
}

// abi claims every prototype, struct and number that the library's driver uses.
func (v Vendor) abi() devicedriver.ABI {
	spell := strings.NewReplacer("@", v.Prefix, "$", strings.ToUpper(v.Prefix)).Replace
	list, requirements := claims.List{Renames: v.Header.Renames}, v.requirements()
	has := func(feature Feature) bool { _, has := requirements[feature]; return has }
	for _, feature := range slices.Sorted(maps.Keys(requirements)) {
		symbols := requirements[feature].Symbols
		for _, slot := range slices.Sorted(maps.Keys(symbols)) {
			for _, name := range symbols[slot] {
				list.Add(fmt.Sprintf("SAME_FUNCTION(decltype(hy_ccl_api::%s), %s)", slot, name), feature != Collectives)
			}
		}
		for _, pair := range featureConstants[feature] {
			list.Equal(pair[0], spell(pair[1]), true)
		}
	}
	if has(driver.CapSafeAbort) {
		list.Fields("hy_ccl_config", spell("@Config_t"), map[string]string{"size": "size", "magic": "magic", "version": "version", "blocking": "blocking", "unset": "cgaClusterSize"}, true)
	}
	if has(driver.CapWindowRegister) && v.ShimmedWindowFlag == "" {
		list.Equal(symmetricWindow, spell("$_WIN_COLL_SYMMETRIC"), true)
		list.Equal(0, spell("$_WIN_DEFAULT"), true)
	}
	for code, name := range v.results() {
		list.Equal(code, name, true)
	}
	numbers := v.numbers()
	for t, number := range numbers.Types {
		if number >= 0 && (driver.DataType(t) < driver.Float8E4M3 || has(driver.CapFP8)) {
			list.Equal(number, v.Prefix+typeNames[t], driver.DataType(t) >= driver.BFloat16)
		}
	}
	for op, number := range numbers.Ops {
		if number >= 0 {
			list.Equal(number, v.Prefix+opNames[op], driver.Op(op) == driver.Avg)
		}
	}
	return devicedriver.ABI{
		Headers: v.Header.Files, Defines: v.Header.Defines, Claims: list.Claims, CheckedAgainst: v.Header.CheckedAgainst,
		Declarations: gpu.Declarations + gpuccl.Declarations + spell(allowances),
	}
}
