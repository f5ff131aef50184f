package topo_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil/sysfs"
	"github.com/halyard/halyard/topo"
)

const h100 = "10de:2330:0302"

func discover(t *testing.T, build func(*sysfs.Tree)) *topo.Machine {
	t.Helper()
	tree := &sysfs.Tree{Root: t.TempDir()}
	build(tree)
	require.NoError(t, tree.Err())
	machine, err := topo.Discover(topo.Options{Sysfs: tree.Root})
	require.NoError(t, err)
	return machine
}

func TestServer(t *testing.T) {
	m := discover(t, (*sysfs.Tree).Server)
	require.Len(t, m.Accelerators, 8)
	require.Len(t, m.NICs, 8)
	assert.Empty(t, m.Gaps)
	assert.Equal(t, []topo.Node{{0, "0-55,112-167"}, {1, "56-111,168-223"}}, m.Nodes)
	gpu := m.Accelerators[5]
	assert.Equal(t, "NVIDIA H100 SXM 5c01:a5:00.0 1 56-111,168-223 Gen5 x16 nvidia [5c01:51:00.0]\n",
		fmt.Sprintln(gpu.Name, gpu.BusID, gpu.Node, gpu.CPUs, gpu.Link, gpu.Driver, gpu.Switches()))
	assert.Equal(t, []topo.Port{{Number: 1, State: "active", LinkLayer: "InfiniBand", Rate: 400}}, m.NICs[0].Ports)
	for i, gpu := range m.Accelerators {
		nic, _ := m.NearestNIC(gpu.Place)
		assert.Equal(t, fmt.Sprint("mlx5_", i), nic.Name, "each GPU has a NIC to itself")
	}
	place, found := m.Locate(device.BusID{Bus: 6})
	assert.True(t, found)
	assert.Equal(t, "ast", place.Driver)
	place, found = m.Locate(device.BusID{Bus: 7})
	assert.False(t, found)
	assert.Equal(t, topo.Unknown, topo.Between(place, gpu.Place))
}

func TestWhatCountsAsAnAccelerator(t *testing.T) {
	want := map[string]string{
		h100: "NVIDIA H100 SXM", "10de:2684:0300": "NVIDIA 10de:2684", "1002:74a1:1200": "AMD MI300X", "9999:4001:0380": "MetaX C500",
		"19e5:d802:1200": "Huawei Ascend 910B", "cabc:0370:1200": "Cambricon MLU370", "1ed5:0323:0302": "Moore Threads S4000",
		"1e3e:0001:1200": "Iluvatar CoreX 1e3e:0001", "1d94:6211:0b40": "Hygon K100_AI", "1d22:3684:1200": "Kunlunxin Kunlun",
		"1e36:c035:1200": "Enflame S60", "1da3:1020:1200": "Habana Gaudi2", "8086:0bd5:0380": "Intel 8086:0bd5",
		"abcd:0001:1200": "Accelerator abcd:0001",
		// A switch, sound, two consoles, a bridge and an engine for cryptography.
		"10de:22a3:0680": "", "1ed5:01ff:0403": "", "1a03:2000:0300": "", "19e5:1711:0300": "", "1d94:1450:0600": "", "8086:4940:0b40": "",
	}
	for ids, name := range want {
		got := ""
		for _, a := range discover(t, func(tree *sysfs.Tree) { tree.Device("pci0000:00/0000:01:00.0", ids, 0, "") }).Accelerators {
			got = a.Name
		}
		assert.Equal(t, name, got, ids)
	}
}

func TestDistances(t *testing.T) {
	const port, outer = "pci0000:00/0000:00:01.0/", "pci0000:00/0000:00:01.0/0000:01:00.0/"
	others := []struct {
		at   string
		node int
		want string
	}{
		{outer + "0000:02:00.0/0000:03:00.0", 0, "X"},
		{outer + "0000:02:00.0/0000:03:00.1", 0, "PIX"},
		{outer + "0000:02:01.0/0000:04:00.0", 0, "PIX"},
		{outer + "0000:02:02.0/0000:05:00.0/0000:06:00.0/0000:07:00.0", 0, "PXB"},
		{"pci0000:00/0000:00:02.0/0000:08:00.0", 0, "PHB"},
		{"pci0000:00/0000:00:03.0/0000:09:00.0", 1, "SYS"},
		{"pci0000:40/0000:40:01.0/0000:41:00.0", 0, "NODE"},
		{"pci0000:80/0000:80:01.0/0000:81:00.0", 1, "SYS"},
		{"pcic000:00/c000:00:00.0", -1, "SYS"},
		{port + "pci10000:00/10000:00:02.0/10000:01:00.0", 0, "NODE"},
	}
	m := discover(t, func(tree *sysfs.Tree) {
		for _, other := range others {
			tree.Device(other.at, h100, other.node, "")
		}
	})
	require.Len(t, m.Accelerators, len(others))
	for i, other := range others {
		assert.Equal(t, filepath.Base(other.at), m.Accelerators[i].BusID.String(), "the order is numeric")
		assert.Equal(t, other.want, topo.Between(m.Accelerators[0].Place, m.Accelerators[i].Place).String(), other.at)
	}
}

func TestDistanceIsSymmetric(t *testing.T) {
	id := rapid.Custom(func(t *rapid.T) device.BusID { return device.BusID{Bus: rapid.Uint8Max(3).Draw(t, "bus")} })
	place := rapid.Custom(func(t *rapid.T) topo.Place {
		return topo.Place{
			BusID: id.Draw(t, "id"), Node: rapid.IntRange(-1, 1).Draw(t, "node"), Bridges: rapid.SliceOfN(id, 0, 4).Draw(t, "bridges"),
			HostBridge: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "root"),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		a, b := place.Draw(t, "a"), place.Draw(t, "b")
		assert.Equal(t, topo.Between(a, b), topo.Between(b, a))
	})
}

func TestNearestNICIsActiveThenNearThenFast(t *testing.T) {
	m := discover(t, func(tree *sysfs.Tree) {
		tree.Device("pci0000:00/0000:00:01.0/0000:01:00.0", h100, 0, "")
		tree.NIC("pci0000:00/0000:00:01.0/0000:01:00.1", "down", 0, "1: DOWN", 400)
		tree.NIC("pci0000:40/0000:41:00.0", "slow", 0, sysfs.Active, 100)
		tree.NIC("pci0000:40/0000:42:00.0", "fast", 0, sysfs.Active, 200)
		tree.NIC("pci0000:80/0000:81:00.0", "far", 1, sysfs.Active, 800)
		tree.Write("class/infiniband/a_software/ports/1/state", sysfs.Active)
	})
	require.Equal(t, "a_software", m.NICs[4].Name)
	for _, want := range []string{"fast", "slow", "far", "a_software", ""} {
		nic, found := m.NearestNIC(m.Accelerators[0].Place)
		require.Equal(t, want, nic.Name)
		assert.Equal(t, want != "", found)
		if found {
			nic.Ports[0].State = "down"
		}
	}
}

func TestDamagedTrees(t *testing.T) {
	empty := discover(t, func(*sysfs.Tree) {})
	assert.False(t, empty.SeesPCI)
	assert.Contains(t, empty.Gaps[0], "the PCI bus cannot be listed")

	m := discover(t, func(tree *sysfs.Tree) {
		tree.Node(0, "0-3")
		for name, value := range map[string]string{
			"vendor": "\ufeff0x10DE\r", "class": "0x030200\n\x00\x00", "numa_node": "-1", "uevent": "DRIVER=nouveau\r\nPCI_CLASS=30200",
			"current_link_speed": "Unknown", "current_link_width": "255", "max_link_speed": "NaN GT/s",
		} {
			tree.Write("bus/pci/devices/0000:01:00.0/"+name, value)
		}
		require.NoError(t, unix.Mkdir(filepath.Join(tree.Root, "bus/pci/devices/0000:01:00.0/device"), 0o700))
		require.NoError(t, os.Symlink("nowhere", filepath.Join(tree.Root, "bus/pci/devices/0000:02:00.0")))
	})
	require.Len(t, m.Accelerators, 1)
	assert.Equal(t, topo.Place{BusID: device.BusID{Bus: 1}, CPUs: "0-3", Driver: "nouveau"}, m.Accelerators[0].Place)
	require.Len(t, m.Gaps, 2)
	assert.Regexp(t, "1 of the 2 entries .* 0000:02:00.0", m.Gaps[0])
	assert.Contains(t, m.Gaps[1], "NUMA nodes alone")
}

func TestAFolderThatIsNoSysfsIsRefused(t *testing.T) {
	tree := &sysfs.Tree{Root: t.TempDir()}
	tree.Write("sys/notes/file", "")
	for dir, want := range map[string]string{"": "try .*/sys$", "sys": "no bus, class", "none": "no such file", "sys/notes/file": "not a directory"} {
		_, err := topo.Discover(topo.Options{Sysfs: filepath.Join(tree.Root, dir)})
		require.ErrorIs(t, err, errs.ErrInvalidArgument)
		assert.Regexp(t, want, err.Error())
	}
}
