package nic_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil/sysfs"
	"github.com/halyard/halyard/p2p/internal/ofi/nic"
)

var ip = netip.MustParseAddr

func survey(t *testing.T, build func(*sysfs.Tree)) nic.Machine {
	tree := &sysfs.Tree{Root: t.TempDir()}
	build(tree)
	require.NoError(t, tree.Err())
	return nic.Survey(tree.Root)
}

func busID(t *testing.T, text string) device.BusID {
	id, err := device.ParseBusID(text)
	require.NoError(t, err)
	return id
}

func chosen(t *testing.T, m nic.Machine, offers []nic.Offer, preference nic.Preference) nic.Offer {
	t.Helper()
	index, err := m.Choose(offers, preference)
	require.NoError(t, err)
	return offers[index]
}

func oneNIC(name, state string) func(*sysfs.Tree) {
	return func(tree *sysfs.Tree) { tree.NIC("pci0000:00/0000:00:06.0", name, 0, state, 100) }
}

func TestOnlyARealNICThatIsUpIsHardware(t *testing.T) {
	assert.True(t, survey(t, oneNIC("mlx5_0", sysfs.Active)).HasHardware())
	assert.True(t, survey(t, func(tree *sysfs.Tree) { tree.Write("class/cxi/cxi0/dev", "1:0") }).HasHardware())
	assert.False(t, survey(t, oneNIC("mlx5_0", "1: DOWN")).HasHardware())
	assert.False(t, survey(t, oneNIC("rxe0", sysfs.Active)).HasHardware())
	assert.False(t, survey(t, func(*sysfs.Tree) {}).HasHardware())
	assert.False(t, nic.Survey("/nowhere").HasHardware())
}

func TestEachGPUGetsItsOwnNICByItsBestAddress(t *testing.T) {
	m, offers := survey(t, (*sysfs.Tree).Server), []nic.Offer{{Provider: "tcp", Name: "lo", IP: ip("127.0.0.1")}}
	for i := 7; i >= 0; i-- {
		name := fmt.Sprint("mlx5_", i)
		offers = append(offers,
			nic.Offer{Provider: "verbs;ofi_rxd", Name: name + "-dgram"},
			nic.Offer{Provider: "verbs;ofi_rxm", Name: name, IP: ip("fe80::1")},
			nic.Offer{Provider: "verbs;ofi_rxm", Name: name, IP: ip("10.0.0.1")})
	}
	for gpu := range 8 {
		want := nic.Offer{Provider: "verbs;ofi_rxm", Name: fmt.Sprint("mlx5_", gpu), IP: ip("10.0.0.1")}
		preference := nic.Preference{Near: busID(t, sysfs.SimulatedCUDA(gpu)), Local: ip("127.0.0.1")}
		assert.Equal(t, want, chosen(t, m, offers, preference))
		preference.Name = "mlx5_3"
		assert.Equal(t, "mlx5_3", chosen(t, m, offers, preference).Name)
	}
	assert.Equal(t, "lo", chosen(t, m, offers, nic.Preference{Name: "lo"}).Name)
	assert.Equal(t, "mlx5_0", chosen(t, m, offers, nic.Preference{}).Name)
}

func TestEFAAndSlingshotAreFound(t *testing.T) {
	efa := []nic.Offer{{Provider: "efa", Name: "rdmap0s6-rdm"}}
	assert.Equal(t, efa[0], chosen(t, survey(t, oneNIC("rdmap0s6", sysfs.Active)), efa, nic.Preference{OnlyHardware: true, Name: "rdmap0s6"}))

	m := survey(t, func(tree *sysfs.Tree) {
		tree.Write("class/cxi/cxi0/dev", "1:0")
		tree.Device("pci0000:00/0000:00:01.0", "17db:0501:0200", 0, "cxi")
		tree.Device("pci0000:80/0000:80:01.0", "17db:0501:0200", 1, "cxi")
		tree.Device("pci0000:80/0000:80:02.0", "10de:2330:0302", 1, "nvidia")
	})
	cxi := []nic.Offer{{Provider: "cxi", Name: "cxi0", BusID: busID(t, "0000:00:01.0")}, {Provider: "cxi", Name: "cxi1", BusID: busID(t, "0000:80:01.0")}}
	assert.Equal(t, cxi[1], chosen(t, m, cxi, nic.Preference{OnlyHardware: true, Near: busID(t, "0000:80:02.0")}))
}

func TestWithoutHardware(t *testing.T) {
	m := survey(t, oneNIC("mlx5_0", "1: DOWN"))
	offers := []nic.Offer{
		{Provider: "verbs;ofi_rxm", Name: "mlx5_0"}, {Provider: "sockets", Name: "lo", IP: ip("127.0.0.1")},
		{Provider: "tcp", Name: "eth0", IP: ip("10.0.0.1")}, {Provider: "tcp", Name: "lo", IP: ip("127.0.0.1")}, {Provider: "tcp", Name: "lo", IP: ip("::1")},
		{Provider: "verbs;ofi_rxm", Name: "rxe0"},
	}
	assert.Equal(t, offers[5], chosen(t, m, offers, nic.Preference{Local: ip("127.0.0.1")}))
	for local, want := range map[string]int{"10.0.0.1": 2, "127.0.0.1": 3, "127.0.0.2": 3, "::1": 4} {
		assert.Equal(t, offers[want], chosen(t, m, offers[:5], nic.Preference{Local: ip(local)}), "TCP listens only where the engine does")
	}
	for text, preference := range map[string]nic.Preference{
		"Check fi_info":           {OnlyHardware: true, Local: ip("10.0.0.1")},
		`no working NIC "mlx5_0"`: {Name: "mlx5_0"},
		`no working NIC "rxe0"`:   {Name: "rxe0", OnlyHardware: true},
		`"eth0 (tcp)"`:            {Name: "eth1"},
	} {
		_, err := m.Choose(offers, preference)
		assert.ErrorIs(t, err, errs.ErrNotSupported)
		assert.ErrorContains(t, err, text)
	}
}
