// Package sysfs writes sysfs trees of invented machines, for tests.
package sysfs

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Tree is a sysfs that is being written. It keeps its errors for [Tree.Err].
type Tree struct {
	Root string
	err  error
}

// Err returns what has gone wrong so far.
func (t *Tree) Err() error { return t.err }

// Write sets an attribute.
func (t *Tree) Write(name, value string) {
	file := filepath.Join(t.Root, name)
	t.err = errors.Join(t.err, os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(value+"\n"), 0o644))
}

// link makes a relative link, as the kernel does.
func (t *Tree) link(name, target string) {
	file := filepath.Join(t.Root, name)
	up := strings.Repeat("../", strings.Count(name, "/"))
	t.err = errors.Join(t.err, os.MkdirAll(filepath.Dir(file), 0o755), os.Symlink(up+target, file))
}

// Node adds a NUMA node.
func (t *Tree) Node(id int, cpus string) {
	t.Write(fmt.Sprintf("devices/system/node/node%d/cpulist", id), cpus)
}

// Device adds a PCI function at a path such as pci0000:00/0000:00:01.0/0000:01:00.0, with
// ids as in "10de:2330:0302": vendor, device and class. An empty driver is none.
func (t *Tree) Device(at, ids string, node int, driver string) {
	dir, id := "devices/"+at, strings.Split(ids, ":")
	for name, value := range map[string]string{
		"vendor": "0x" + id[0], "device": "0x" + id[1], "class": "0x" + id[2] + "00", "numa_node": fmt.Sprint(node),
		"current_link_speed": "32.0 GT/s PCIe", "max_link_speed": "32.0 GT/s PCIe", "current_link_width": "16", "max_link_width": "16",
	} {
		t.Write(dir+"/"+name, value)
	}
	t.link("bus/pci/devices/"+path.Base(at), dir)
	if driver != "" {
		t.link(dir+"/driver", "bus/pci/drivers/"+driver)
	}
}

// NIC adds an RDMA device with one port, whose state is as in "4: ACTIVE".
func (t *Tree) NIC(at, name string, node int, state string, gigabits int) {
	t.Device(at, "15b3:1021:0207", node, "mlx5_core")
	dir := "devices/" + at + "/infiniband/" + name
	t.Write(dir+"/ports/1/state", state)
	t.Write(dir+"/ports/1/rate", fmt.Sprint(gigabits, " Gb/sec (4X NDR)"))
	t.Write(dir+"/ports/1/link_layer", "InfiniBand")
	t.link(dir+"/device", "devices/"+at)
	t.link("class/infiniband/"+name, dir)
}

// Active is the state of a port that works.
const Active = "4: ACTIVE"

// SimulatedCUDA is the bus id that the CUDA simulator gives a device.
func SimulatedCUDA(index int) string { return fmt.Sprintf("5c01:%02x:00.0", 0xa0+index) }

// Server adds two sockets with two PCIe switches each. Every switch has two of the CUDA
// simulator's GPUs and two NICs.
func (t *Tree) Server() {
	t.Node(0, "0-55,112-167")
	t.Node(1, "56-111,168-223")
	for i := range 8 {
		node, bus := i/4, 0x10+0x20*(i/2)
		port := func(slot int) string {
			return fmt.Sprintf("pci5c01:%02x/5c01:%02[1]x:01.0/5c01:%02x:00.0/5c01:%02x:%02x.0/", bus, bus+1, bus+2, slot)
		}
		t.Device(port(i%2)+SimulatedCUDA(i), "10de:2330:0302", node, "nvidia")
		t.NIC(port(2+i%2)+fmt.Sprintf("5c01:%02x:00.0", bus+3+i%2), fmt.Sprint("mlx5_", i), node, Active, 400)
	}
	t.Device("pci0000:00/0000:00:01.0/0000:05:00.0", "10de:22a3:0680", 0, "nvidia-nvswitch")
	t.Device("pci0000:00/0000:00:02.0/0000:06:00.0", "1a03:2000:0300", 0, "ast")
}

// Virtual makes one PCI function an SR-IOV virtual function of another.
func (t *Tree) Virtual(at, physical string) { t.link("devices/"+at+"/physfn", "devices/"+physical) }

// Instincts adds healthy AMD GPUs from bus 0x10 on, in a full mesh of xGMI. KFD's node 0 is the CPU.
func (t *Tree) Instincts(count int) {
	const nodes = "class/kfd/kfd/topology/nodes/"
	t.Write(nodes+"0/gpu_id", "0")
	for i := range count {
		at, node := fmt.Sprintf("pci0000:00/0000:00:%02x.0/0000:%02x:00.0", i+1, 0x10+i), fmt.Sprint(nodes, i+1)
		t.Device(at, "1002:74a1:1200", 0, "amdgpu")
		t.Write("devices/"+at+"/ras/umc_err_count", "ue: 0\nce: 4")
		t.Write(node+"/gpu_id", fmt.Sprint(1000+i))
		t.Write(node+"/properties", fmt.Sprintf("hive_id 18000000000000000000\nlocation_id %d\ndomain 0", (0x10+i)<<8))
		t.Write(node+"/io_links/0/properties", "type 2\nnode_to 0")
		for peer := 1; peer <= count; peer++ {
			if peer != i+1 {
				t.Write(fmt.Sprint(node, "/io_links/", peer, "/properties"), fmt.Sprint("type 11\nnode_to ", peer))
			}
		}
	}
}
