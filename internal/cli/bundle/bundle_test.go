package bundle

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/systree"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sysfs"
	"github.com/halyard/halyard/topo"
)

// TestMain is also the reports: "report STDOUT STDERR STATUS".
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "report" {
		os.Exit(m.Run())
	}
	fmt.Print(os.Args[2])
	fmt.Fprint(os.Stderr, os.Args[3])
	if os.Args[4] == "hang" {
		time.Sleep(time.Hour)
	}
	os.Exit(int(os.Args[4][0] - '0'))
}

func readBack(t *testing.T, b *Bundle) *topo.Machine {
	file := filepath.Join(t.TempDir(), "bundle")
	require.NoError(t, os.WriteFile(file, b.Packed, 0o600))
	return testutil.Must(topo.Discover(testutil.Must(OpenSysfs(file))(t)))(t)
}

func sameTopology(t *testing.T, options topo.Options) *topo.Machine {
	want := testutil.Must(topo.Discover(options))(t)
	got := readBack(t, testutil.Must(Make(t.Context(), Options{Topology: options}))(t))
	for i := range min(len(want.Accelerators), len(got.Accelerators)) {
		if options.FS == nil { // a real card changes its link's speed at any time
			want.Accelerators[i] = topo.Accelerator{Name: want.Accelerators[i].Name, Place: topo.Place{Bridges: want.Accelerators[i].Bridges}}
			got.Accelerators[i] = topo.Accelerator{Name: got.Accelerators[i].Name, Place: topo.Place{Bridges: got.Accelerators[i].Bridges}}
		}
	}
	assert.Equal(t, want.Nodes, got.Nodes)
	assert.Equal(t, want.Accelerators, got.Accelerators)
	assert.Equal(t, want.NICs, got.NICs)
	assert.Equal(t, want.SeesPCI, got.SeesPCI)
	assert.Len(t, got.Gaps, len(want.Gaps))
	return got
}

func TestThisMachineReadsBack(t *testing.T) {
	sameTopology(t, topo.Options{})
	if _, err := os.Stat("/sys"); err == nil {
		sameTopology(t, topo.Options{Sysfs: "/sys"})
	}
}

// forbidding is a sysfs with attributes that only root may read.
type forbidding struct{ systree.Dir }

func (f forbidding) Open(name string) (fs.File, error) {
	if strings.HasSuffix(name, "/max_link_speed") {
		return nil, unix.EACCES
	}
	return f.Dir.Open(name)
}

func TestAnUntidyTreeReadsBack(t *testing.T) {
	tree := &sysfs.Tree{Root: t.TempDir()}
	tree.Server()
	tree.Write("class/infiniband/mlx5_0/device/net/ib0/mtu", "2044")
	tree.Write("bus/pci/devices/0000:09:00.0/class", "0x030200\n\x00\x00")
	tree.Device("pci0000:00/0000:07:00.0", "1002:74a1:1200", 0, "")
	listed, dir := tree.Root+"/bus/pci/devices/0000:07:00.0", tree.Root+"/devices/pci0000:00/0000:07:00.0"
	require.NoError(t, errors.Join(tree.Err(), os.Remove(listed), os.Symlink(dir, listed), os.Symlink("/sys/bus/pci/drivers/amdgpu", dir+"/driver")))
	m := sameTopology(t, topo.Options{Sysfs: tree.Root, FS: forbidding{systree.Dir(tree.Root)}})
	require.Len(t, m.Accelerators, 9)
	assert.Equal(t, "amdgpu", m.Accelerators[0].Driver)
	assert.Equal(t, topo.Link{Width: 16}, m.Accelerators[0].MaxLink)
	assert.Equal(t, []string{"ib0"}, m.NICs[0].Interfaces)
}

func TestWhatFailsIsNamedAndTheRestIsKept(t *testing.T) {
	t.Setenv("HALYARD_SECRET", "planted-secret")
	tree, system := &sysfs.Tree{Root: t.TempDir()}, &sysfs.Tree{Root: t.TempDir()}
	tree.Server()
	system.Write("proc/cmdline", "iscsi_password=planted-boot iommu=pt ds=planted-seed")
	system.Write("proc/driver/nvidia/version", "NVRM 580 from https://me:planted-url@mirror/")
	system.Write("dev/infiniband/uverbs0", "")
	require.NoError(t, errors.Join(tree.Err(), system.Err(), unix.Mkfifo(system.Root+"/proc/modules", 0o600)))
	b, err := Make(t.Context(), Options{Topology: topo.Options{Sysfs: tree.Root}, System: system.Root, Timeout: time.Minute, Reports: []Report{
		{"crashed", []string{"report", "", "panic: planted-secret\nmore", "2"}},
		{"partial", []string{"report", "so far", "lost", "2"}},
		{"unhealthy", []string{"report", "a problem at 0000:06:00.0", "1 problem", "1"}},
	}})
	require.NoError(t, err)
	assert.Equal(t, []string{
		`crashed: exit status 2: "panic: (withheld)"`, `partial: exit status 2: "lost"`,
		"system/proc/modules: modules is a pipe, socket or device, which may never end",
	}, b.Failures)

	a := archive{files: newTree()}
	require.NoError(t, a.unpack(strings.NewReader(string(b.Packed))))
	files := a.files.under(b.Folder)
	assert.NotContains(t, files, "crashed")
	for name, want := range map[string]string{
		"partial": "so far", "unhealthy": "a problem", indexFile: "Incomplete: crashed: exit", "nodes.txt": "/dev/infiniband/uverbs0: mode 06",
		"system/proc/cmdline": "iommu=pt", "system/proc/driver/nvidia/version": "NVRM 580",
	} {
		require.Contains(t, files, name)
		assert.Contains(t, files[name].content, want)
	}
	for name, e := range files {
		assert.NotContains(t, e.content, "planted", name)
	}
	m := readBack(t, b)
	assert.Len(t, m.Accelerators, 8)
	assert.Contains(t, files, "sys/devices/pci0000:00/0000:00:02.0/0000:06:00.0/driver", "a card that only a report shows")
}

func TestAReportThatHangsIsEnded(t *testing.T) {
	p := Report{"hung", []string{"report", "", "", "hang"}}.run(t.Context(), environment{}, 100*time.Millisecond)
	assert.EqualError(t, p.failure, "it did not finish within 100ms")
}
