package topo_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil/sysfs"
	"github.com/halyard/halyard/topo"
)

func TestTheFabricIsChosenBeforeTheNearestNIC(t *testing.T) {
	for ethernet, want := range map[int]string{200: "ib_1", 400: "ib_1", 800: "roce"} {
		m := discover(t, func(tree *sysfs.Tree) {
			tree.Device("pci0000:00/0000:00:01.0/0000:01:00.0", h100, 0, "")
			tree.NIC("pci0000:00/0000:00:01.0/0000:01:00.1", "roce", 0, sysfs.Active, ethernet)
			tree.Write("class/infiniband/roce/ports/1/link_layer", "Ethernet")
			tree.NIC("pci0000:80/0000:81:00.0", "ib_0", 1, sysfs.Active, 200)
			tree.NIC("pci0000:40/0000:41:00.0", "ib_1", 0, sysfs.Active, 200)
		})
		nic, _ := m.NearestNIC(m.Accelerators[0].Place)
		assert.Equal(t, want, nic.Name, ethernet)
		assert.Equal(t, nic.Ports[0].LinkLayer, m.Fabric())
	}
}

func TestManagementPortsAndVirtualFunctionsAreSetAside(t *testing.T) {
	const slot, far = "pci0000:00/0000:00:01.0/0000:01:", "pci0000:80/0000:80:01.0/0000:81:"
	m := discover(t, func(tree *sysfs.Tree) {
		tree.Device(slot+"00.0", h100, 0, "")
		tree.Device(slot+"00.2", h100, 0, "")
		tree.Virtual(slot+"00.2", slot+"00.0")
		tree.NIC(slot+"01.0", "unmarked", 0, sysfs.Active, 100)
		tree.NIC(slot+"01.1", "marked", 0, sysfs.Active, 100)
		tree.Write("devices/"+slot+"01.1/vpd", "\x82\x08\x00ConnectXVA\x1dMLX:MN=MLNX:SMDL=SW_MNG:MODL=C7\x00\x78")
		tree.NIC(far+"00.0", "physical", 1, sysfs.Active, 100)
		tree.NIC(far+"00.1", "virtual", 0, sysfs.Active, 100)
		tree.Virtual(far+"00.1", far+"00.0")
	})
	require.Len(t, m.Accelerators, 1)
	for _, nic := range m.NICs {
		assert.Equal(t, nic.Name != "physical", m.SetAside(nic), nic.Name)
	}
	nic, _ := m.NearestNIC(m.Accelerators[0].Place)
	assert.Equal(t, "physical", nic.Name)

	m.NICs = append(m.NICs[:2], m.NICs[3]) // as in a pod that has only the virtual function
	nic, _ = m.NearestNIC(m.Accelerators[0].Place)
	assert.Equal(t, "virtual", nic.Name)
}

func TestHopsKnowBothEndsAndWhatIsOnTheCard(t *testing.T) {
	const root = "pci0000:00/0000:00:01.0"
	const outer = root + "/0000:01:00.0"
	const inner = outer + "/0000:02:00.0/0000:03:00.0"
	m := discover(t, func(tree *sysfs.Tree) {
		tree.Device(outer, "1000:c030:0604", 0, "")
		tree.Device(inner, "1002:1500:0604", 0, "")
		tree.Device(inner+"/0000:04:00.0/0000:05:00.0", "1002:74a1:1200", 0, "")
		tree.Write("devices/"+root+"/max_link_speed", "16.0 GT/s PCIe")
		tree.Write("devices/"+outer+"/current_link_speed", "16.0 GT/s PCIe")
		tree.Write("devices/"+inner+"/current_link_width", "8")
	})
	assert.Equal(t, "[{0000:01:00.0 Gen4 x16 Gen4 x16 false} {0000:03:00.0 Gen5 x8 Gen5 x16 true} {0000:05:00.0 Gen5 x16 Gen5 x16 true}]",
		fmt.Sprint(m.Accelerators[0].Hops))
}

func TestThePartitionsOfAGPUShareItsXGMILinks(t *testing.T) {
	m := discover(t, func(tree *sysfs.Tree) {
		tree.Instincts(2)
		tree.Device("pci0001:00/0001:10:00.0", "1002:74a1:1200", 0, "amdgpu")
		const nodes = "class/kfd/kfd/topology/nodes/"
		for node, location := range map[string]int{"3": 1<<28 | 0x1000, "4": 0x1003} {
			tree.Write(nodes+node+"/properties", fmt.Sprint("domain 0\r\nlocation_id ", location))
			tree.Write(nodes+node+"/io_links/0/properties", "type 11\nnode_to 1")
			tree.Write(nodes+node+"/io_links/1/properties", "type 11\nnode_to 77")
		}
	})
	for i, want := range [][]device.BusID{{{Bus: 0x11}}, {{Bus: 0x10}}, nil} {
		assert.Equal(t, want, m.Accelerators[i].XGMIPeers)
		assert.Nil(t, m.Accelerators[i].Health, "it is read only on request")
	}
}

func TestHealthFromSysfs(t *testing.T) {
	for _, c := range []struct {
		file, text string
		want       topo.Health
	}{
		{"ras/gfx_err_count", "ue: 0\nce: 9", topo.Health{}},
		{"ras/gfx_err_count", "Query currently inaccessible", topo.Health{}},
		{"ras/umc_err_count", "ue: 2\nce: 9\nde: 1", topo.Health{UncorrectedErrors: 2}},
		{"ras/xgmi_wafl_err_count", "ue: 3\nce: 0", topo.Health{LinkErrors: 3}},
		{"xgmi_error", "2", topo.Health{LinkErrors: 2}},
		{"ras/gpu_vram_bad_pages", "0x0000000F : 0x00001000 : R", topo.Health{}},
		{"ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : P\n0x00000002 : 0x00001000 : F", topo.Health{RemapPending: true, RemapFailed: true}},
		{"gpu_busy_percent", "97", topo.Health{UnderLoad: true}},
	} {
		tree := &sysfs.Tree{Root: t.TempDir()}
		tree.Instincts(1)
		tree.Write("bus/pci/devices/0000:10:00.0/"+c.file, c.text)
		m, err := topo.Discover(topo.Options{Sysfs: tree.Root, Health: true})
		require.NoError(t, err)
		assert.Equal(t, &c.want, m.Accelerators[0].Health, c.text)
	}
}
