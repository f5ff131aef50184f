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
	choice, err := m.Choose(offers, preference)
	require.NoError(t, err)
	return offers[choice.Index]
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
		preference.Names = []string{"mlx5_3"}
		assert.Equal(t, "mlx5_3", chosen(t, m, offers, preference).Name)
	}
	assert.Equal(t, "lo", chosen(t, m, offers, nic.Preference{Names: []string{"lo"}}).Name)
	assert.Equal(t, "mlx5_0", chosen(t, m, offers, nic.Preference{}).Name)
}

func TestEFAAndSlingshotAreFound(t *testing.T) {
	efa := []nic.Offer{{Provider: "efa", Name: "rdmap0s6-rdm"}}
	assert.Equal(t, efa[0], chosen(t, survey(t, oneNIC("rdmap0s6", sysfs.Active)), efa, nic.Preference{OnlyHardware: true, Names: []string{"rdmap0s6"}}))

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
		`no working NIC "mlx5_0"`: {Names: []string{"mlx5_0"}},
		`no working NIC "rxe0"`:   {Names: []string{"rxe0"}, OnlyHardware: true},
		`"eth0 (tcp)"`:            {Names: []string{"eth1"}},
	} {
		_, err := m.Choose(offers, preference)
		assert.ErrorIs(t, err, errs.ErrNotSupported)
		assert.ErrorContains(t, err, text)
	}
}

func verbs(names ...string) (offers []nic.Offer) {
	for _, name := range names {
		offers = append(offers, nic.Offer{Provider: "verbs;ofi_rxm", Name: name, IP: ip("10.0.0.1")})
	}
	return offers
}

func TestTheNearestOfAListIsTaken(t *testing.T) {
	m, offers := survey(t, (*sysfs.Tree).Server), verbs("mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3", "mlx5_4", "mlx5_5", "mlx5_6", "mlx5_7")
	for gpu, want := range []string{"mlx5_1", "mlx5_1", "mlx5_1", "mlx5_1", "mlx5_4", "mlx5_5", "mlx5_7", "mlx5_7"} {
		choice, err := m.Choose(offers, nic.Preference{Names: []string{"mlx5_7", "MLX5_5", "mlx5_4", "mlx5_1"}, Near: busID(t, sysfs.SimulatedCUDA(gpu))})
		require.NoError(t, err)
		assert.Equal(t, want, offers[choice.Index].Name)
		assert.Empty(t, choice.Warning, "a nearer NIC was left out on purpose")
	}
	choice, err := m.Choose(offers, nic.Preference{Names: []string{"mlx5_2", "mxl5_3"}})
	require.NoError(t, err)
	assert.Equal(t, `this machine has no NIC "mxl5_3" (HALYARD_NIC)`, choice.Warning)
	_, err = m.Choose(offers, nic.Preference{Names: []string{"a", "b"}})
	assert.ErrorContains(t, err, `no working NIC "a,b" (HALYARD_NIC)`)
}

// mixed has a GPU at 0000:01:00.0, and as near to it an Ethernet NIC and ib_near. Only ib_far has an IP address.
func mixed(tree *sysfs.Tree) {
	tree.Device("pci0000:00/0000:00:01.0/0000:01:00.0", "10de:2330:0302", 0, "nvidia")
	tree.NIC("pci0000:00/0000:00:02.0/0000:02:00.0", "roce", 0, sysfs.Active, 200)
	tree.Write("class/infiniband/roce/ports/1/link_layer", "Ethernet")
	tree.NIC("pci0000:00/0000:00:03.0/0000:03:00.0", "ib_near", 0, sysfs.Active, 400)
	tree.Write("class/infiniband/ib_near/device/net/nowhere0/mtu", "2044")
	tree.NIC("pci0000:80/0000:80:01.0/0000:81:00.0", "ib_far", 1, sysfs.Active, 100)
	tree.Write("class/infiniband/ib_far/device/net/lo/mtu", "2044")
}

func TestTheFabricComesBeforeNearnessUnlessNICsAreNamed(t *testing.T) {
	const lacking = "the nearest NIC is not among libfabric's offers: ib_near has no IP address on nowhere0"
	m := survey(t, mixed)
	for _, c := range []struct {
		offered, named       []string
		want, layer, warning string
	}{
		{[]string{"roce", "ib_near", "ib_far"}, nil, "ib_near", "InfiniBand", "^$"},
		{[]string{"roce", "ib_far"}, nil, "ib_far", "InfiniBand", lacking},
		{[]string{"roce"}, nil, "roce", "Ethernet", lacking},
		{[]string{"roce", "ib_far"}, []string{"ib_far", "roce"}, "roce", "Ethernet", "^$"},
		{[]string{"roce", "ib_far"}, []string{"ib_far", "ib_near"}, "ib_far", "InfiniBand", lacking},
	} {
		choice, err := m.Choose(verbs(c.offered...), nic.Preference{Names: c.named, Near: busID(t, "0000:01:00.0"), OnlyHardware: true})
		require.NoError(t, err)
		assert.Equal(t, c.want+" "+c.layer, c.offered[choice.Index]+" "+choice.LinkLayer, c)
		assert.Regexp(t, c.warning, choice.Warning, c)
	}
}

func TestAMissingIPAddressIsNamedAsTheCause(t *testing.T) {
	m, near := survey(t, mixed), busID(t, "0000:01:00.0")
	offers := []nic.Offer{{Provider: "verbs;ofi_rxd", Name: "ib_near-dgram"}, {Provider: "tcp", Name: "lo", IP: ip("127.0.0.1")}}
	for _, names := range [][]string{nil, {"ib_near"}} {
		_, err := m.Choose(offers, nic.Preference{Names: names, Near: near, OnlyHardware: true})
		assert.ErrorIs(t, err, errs.ErrNotSupported)
		assert.ErrorIs(t, err, nic.ErrNoAddress)
		assert.ErrorContains(t, err, "ib_near has no IP address on nowhere0, which verbs needs; give it one (IPoIB")
	}
	_, err := m.Choose(offers, nic.Preference{Names: []string{"ib_far"}})
	require.Error(t, err)
	assert.NotErrorIs(t, err, nic.ErrNoAddress)

	choice, err := m.Choose(offers, nic.Preference{Near: near, Local: ip("127.0.0.1")})
	require.NoError(t, err)
	assert.Contains(t, choice.Warning, "ib_near has no IP address", "the tcp provider stands in for it")
	assert.Empty(t, choice.LinkLayer)

	efa := survey(t, func(tree *sysfs.Tree) {
		oneNIC("rdmap0s6", sysfs.Active)(tree)
		tree.Write("class/infiniband/rdmap0s6/ports/1/link_layer", "Unknown")
	})
	_, err = efa.Choose(nil, nic.Preference{})
	require.Error(t, err)
	assert.NotErrorIs(t, err, nic.ErrNoAddress)
}
