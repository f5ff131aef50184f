// Package cann is the backend for Huawei's Ascend processors, and for no others. Importing it registers "cann".
//
// It needs cgo and the build tag gpu, but no SDK: libascendcl.so, or the file that HALYARD_CANN_LIBRARY
// names, is opened on first use. It works in each device's default context, as torch_npu does.
package cann

import "github.com/halyard/halyard/device/driver"

// Name is the backend's name.
const Name = "cann"

var system = driver.System{
	Vendor: "Huawei", PCIVendor: 0x19e5, Module: "drv_pcie_host", Visible: []string{"ASCEND_RT_VISIBLE_DEVICES"}, TensorDevice: "npu",
	ControlNodes: []string{"davinci_manager", "devmm_svm", "hisi_hdc"}, CardNodes: "davinci[0-9]*",
	MakeNodes: "start a container with a --device for each, and mount /usr/local/Ascend/driver; on a host, install the Ascend driver",
	Remedies: map[string]string{
		"ACL_ERROR_RT_NO_DEVICE":     "list devices in ASCEND_RT_VISIBLE_DEVICES once each, ascending and without spaces, and see that npu-smi info shows them",
		"ACL_ERROR_RT_NO_PERMISSION": "join the group that owns /dev/davinci_manager, usually HwHiAiUser",
	},
}

func init() { driver.Register(Driver()) }

// Driver returns the backend, so that another driver can wrap it.
func Driver() driver.Driver { return backend }
