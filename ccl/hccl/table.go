//go:build cgo && gpu

package hccl

import (
	_ "embed"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/cann"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/binding/claims"
	"github.com/halyard/halyard/internal/binding/gpuccl"
)

var library = gpuccl.NewSerial(gpuccl.SerialVendor{
	Name: name, Devices: cann.Driver(), Load: load, ABI: abi, Serves: serves, Reduces: reduces, Timeout: timeout,
	HeldUntil: "each of those calls has run into HCCL_EXEC_TIMEOUT (1836 s by default) or the process exits",
})

// These give the symbol of each slot. Only the first ones are required.
var (
	required = map[string]string{
		"root_info": "HcclGetRootInfo", "init": "HcclCommInitRootInfo", "destroy": "HcclCommDestroy",
		"all_reduce": "HcclAllReduce", "reduce_scatter": "HcclReduceScatter", "reduce": "HcclReduce", "all_gather": "HcclAllGather",
		"broadcast": "HcclBroadcast", "all_to_all": "HcclAlltoAll", "exchange": "HcclBatchSendRecv", "set_device": "aclrtSetDevice",
	}
	optional = map[string]string{"async_error": "HcclGetCommAsyncError", "default_stream": "aclrtCtxGetCurrentDefaultStream", "version": "aclsysGetVersionStr"}
)

type constant struct {
	name   string
	number int
}

var (
	types = map[driver.DataType]constant{
		driver.Int8: {"DATA_TYPE_INT8", 0}, driver.Int32: {"DATA_TYPE_INT32", 2}, driver.Int64: {"DATA_TYPE_INT64", 5}, driver.Uint8: {"DATA_TYPE_UINT8", 7},
		driver.Float16: {"DATA_TYPE_FP16", 3}, driver.Float32: {"DATA_TYPE_FP32", 4}, driver.BFloat16: {"DATA_TYPE_BFP16", 11},
	}
	ops = map[driver.Op]constant{driver.Sum: {"REDUCE_SUM", 0}, driver.Prod: {"REDUCE_PROD", 1}, driver.Max: {"REDUCE_MAX", 2}, driver.Min: {"REDUCE_MIN", 3}}
	// results are the codes from 1 on, after HCCL_E_.
	results = strings.Fields(`PARA PTR MEMORY INTERNAL NOT_SUPPORT NOT_FOUND UNAVAIL SYSCALL TIMEOUT OPEN_FILE_FAILURE TCP_CONNECT
		ROCE_CONNECT TCP_TRANSFER ROCE_TRANSFER RUNTIME DRV PROFILING CCE NETWORK AGAIN REMOTE SUSPENDING OPRETRY_FAIL OOM`)
	classes = map[string]error{
		"PARA": errs.ErrInvalidArgument, "PTR": errs.ErrInvalidArgument, "NOT_SUPPORT": errs.ErrNotSupported,
		"AGAIN": errs.ErrBusy, "REMOTE": errs.ErrPeerLost, "OOM": errs.ErrOutOfMemory,
	}
)

func serves(model string) error {
	if strings.Contains(model, "Ascend310") {
		return errs.New(errs.ErrNotSupported, "HCCL has no broadcast, reduce, send or receive on %s; join such ranks with the transport tcp", model)
	}
	return nil
}

var firstGeneration = regexp.MustCompile(`Ascend910(A|B|Pro[AB]|PremiumA)?$`)

// reduces leaves out sums and products of int8, of which no document says that they wrap around.
func reduces(model string, t driver.DataType, op driver.Op) bool {
	switch t {
	case driver.Int32, driver.Int64, driver.Float16, driver.Float32:
		return op <= driver.Min
	case driver.BFloat16:
		return op <= driver.Min && op != driver.Prod && !firstGeneration.MatchString(model)
	default:
		return t == driver.Int8 && (op == driver.Max || op == driver.Min)
	}
}

// timeout is 0 for none. Kernels on the vector cores always have one.
func timeout() time.Duration {
	const usual, onVectorCores = 1836, 1091
	seconds, err := strconv.ParseFloat(os.Getenv("HCCL_EXEC_TIMEOUT"), 64)
	if err != nil || !(seconds >= 0 && seconds < 1<<31) {
		seconds = usual
	}
	if os.Getenv("HCCL_OP_EXPANSION_MODE") == "AIV" && (seconds == 0 || seconds > onVectorCores) {
		seconds = onVectorCores
	}
	return time.Duration(seconds * float64(time.Second))
}

//go:embed api.h
var declarations string

func abi() devicedriver.ABI {
	var list claims.List
	for i, symbols := range []map[string]string{required, optional} {
		for slot, symbol := range symbols {
			list.Add(fmt.Sprintf("SAME_FUNCTION(decltype(hy_hccl_api::%s), %s)", slot, symbol), i > 0)
		}
	}
	for _, c := range slices.AppendSeq(slices.Collect(maps.Values(types)), maps.Values(ops)) {
		list.Equal(c.number, "HCCL_"+c.name, false)
	}
	for i, result := range results {
		list.Equal(i+1, "HCCL_E_"+result, true)
	}
	list.Equal("HY_HCCL_SEND", "HCCL_SEND", false)
	list.Equal("HY_HCCL_RECV", "HCCL_RECV", false)
	list.Equal("HY_HCCL_VERSION_SIZE", "ACL_PKG_VERSION_MAX_SIZE", true)
	list.Struct("hy_hccl_id", "HcclRootInfo", nil, false)
	list.Struct("hy_hccl_message", "HcclSendRecvItem", map[string]string{"direction": "sendRecvType", "buffer": "buf", "count": "count", "datatype": "dataType", "peer": "remoteRank"}, false)
	slices.SortFunc(list.Claims, func(a, b devicedriver.Claim) int { return strings.Compare(a.Expression, b.Expression) })
	return devicedriver.ABI{Headers: []string{"hccl/hccl.h"}, Declarations: declarations, Claims: list.Claims, CheckedAgainst: "HCCL 9.2.0"}
}
