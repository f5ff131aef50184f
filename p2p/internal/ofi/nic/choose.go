package nic

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/topo"
)

// ErrNoAddress is why verbs offers no connected endpoint on a NIC that is up.
var ErrNoAddress = errors.New("no IP address")

// Preference is what the choice rests on.
type Preference struct {
	// Names, if there are any, are the only devices or interfaces to take.
	Names []string
	// Near is the accelerator that the NIC should be nearest to, if any.
	Near device.BusID
	// OnlyHardware refuses what is emulated.
	OnlyHardware bool
	// Local is the address on which TCP may listen.
	Local netip.Addr
}

func (p Preference) allows(o Offer) bool {
	return len(p.Names) == 0 || slices.ContainsFunc(p.Names, o.isNamed)
}

func (o Offer) isNamed(name string) bool {
	return strings.EqualFold(name, o.Name) || strings.EqualFold(name, o.device())
}

// Choice is an offer that was chosen.
type Choice struct {
	Index int
	// LinkLayer is "InfiniBand" or "Ethernet" for verbs, where sysfs tells it.
	LinkLayer string
	// Warning says why a NIC that may be better was not taken.
	Warning string
}

// Choose takes the nearest real NIC, or else an emulated one, or else TCP. Unless NICs
// are named, one on the machine's fabric comes before any other.
func (m Machine) Choose(offers []Offer, preference Preference) (Choice, error) {
	order := inOrder(offers, preference.Local)
	var names []string
	var hardware, software []topo.NIC
	first := map[string]int{}
	for _, i := range order {
		o := offers[i]
		if _, seen := first[o.device()]; seen {
			continue
		}
		first[o.device()], names = i, append(names, o.String())
		switch n := m.describe(o); {
		case o.Core() == TCP || !preference.allows(o):
		case emulated(n):
			software = append(software, n)
		default:
			hardware = append(hardware, n)
		}
	}

	// best is what would be taken if libfabric offered everything.
	best, hasBest := m.nearest(only(m.topo.NICs, func(n topo.NIC) bool { return !emulated(n) && preference.allows(Offer{Name: n.Name}) }), preference)
	var missed error
	if _, offered := first[best.Name]; hasBest && !offered {
		missed = whyNotOffered(best)
	}
	candidates := [][]topo.NIC{hardware}
	if hasBest && len(preference.Names) == 0 && !m.slingshot {
		candidates = [][]topo.NIC{only(hardware, func(n topo.NIC) bool { return linkLayer(n) == linkLayer(best) }), hardware}
	}
	if !preference.OnlyHardware {
		candidates = append(candidates, software)
	}
	for _, among := range candidates {
		if n, found := m.nearest(among, preference); found {
			return m.choice(offers, first[n.Name], preference, missed), nil
		}
	}
	for _, i := range order {
		o := offers[i]
		if o.Core() == TCP && !preference.OnlyHardware && preference.allows(o) && (len(preference.Names) > 0 || serves(o.IP, preference.Local)) {
			return m.choice(offers, i, preference, missed), nil
		}
	}
	return Choice{}, refusal(names, preference, missed)
}

func (m Machine) choice(offers []Offer, index int, preference Preference, missed error) Choice {
	c, core := Choice{Index: index}, offers[index].Core()
	if core == Verbs {
		c.LinkLayer = linkLayer(m.describe(offers[index]))
	}
	var warnings []string
	if missed != nil && (core != CXI || !m.slingshot) { // topo does not know Slingshot's NICs, so its best is another
		warnings = append(warnings, "the nearest NIC is not among libfabric's offers: "+missed.Error())
	}
	for _, name := range preference.Names {
		if !slices.ContainsFunc(offers, func(o Offer) bool { return o.isNamed(name) }) &&
			!slices.ContainsFunc(m.topo.NICs, func(n topo.NIC) bool { return Offer{Name: n.Name}.isNamed(name) }) {
			warnings = append(warnings, fmt.Sprintf("this machine has no NIC %s (HALYARD_NIC)", input.Quote(name)))
		}
	}
	c.Warning = strings.Join(warnings, "; ")
	return c
}

const whatToCheck = "fi_info, FI_PROVIDER, FI_VERBS_IFACE and access to /dev/infiniband"

func refusal(offered []string, preference Preference, missed error) error {
	wanted, remedy := "for this engine", ", or name one in HALYARD_NIC"
	if len(preference.Names) > 0 {
		wanted, remedy = input.Quote(strings.Join(preference.Names, ","))+" (HALYARD_NIC)", ""
	}
	if errors.Is(missed, ErrNoAddress) {
		return errs.New(errs.ErrNotSupported, "libfabric offers no working NIC %s; it offers %q. %w", wanted, offered, missed)
	}
	return errs.New(errs.ErrNotSupported, "libfabric offers no working NIC %s; it offers %q. Check %s%s", wanted, offered, whatToCheck, remedy)
}

func whyNotOffered(n topo.NIC) error {
	layer := linkLayer(n)
	if layer == "" || slices.ContainsFunc(n.Interfaces, hasAddress) { // EFA has neither layer, and needs no address
		return fmt.Errorf("for %s, check %s", n.Name, whatToCheck)
	}
	where, remedy := "", "give it one (IPoIB, with the module ib_ipoib)"
	if len(n.Interfaces) > 0 {
		where = " on " + strings.Join(n.Interfaces, " or ")
	}
	if layer == ethernet {
		remedy = "give it one, or if its bond or VLAN has one, check " + whatToCheck
	}
	return fmt.Errorf("%s has %w%s, which verbs needs; %s", n.Name, ErrNoAddress, where, remedy)
}

// hasAddress asks of this process's network namespace, as libfabric does.
func hasAddress(name string) bool {
	link, err := net.InterfaceByName(name)
	if err != nil || link.Flags&net.FlagUp == 0 {
		return false
	}
	addresses, _ := link.Addrs()
	return len(addresses) > 0
}

const (
	infiniBand = "InfiniBand"
	ethernet   = "Ethernet"
)

// linkLayer is "" unless the active ports are all of InfiniBand, or all of Ethernet.
func linkLayer(n topo.NIC) string {
	for _, layer := range []string{infiniBand, ethernet} {
		if n.Active() && !slices.ContainsFunc(n.Ports, func(p topo.Port) bool { return p.Active() && p.LinkLayer != layer }) {
			return layer
		}
	}
	return ""
}

func only(nics []topo.NIC, keep func(topo.NIC) bool) []topo.NIC {
	return slices.DeleteFunc(slices.Clone(nics), func(n topo.NIC) bool { return !keep(n) })
}

func serves(ip, local netip.Addr) bool {
	return ip == local || ip.IsLoopback() && local.IsLoopback() && ip.Is4() == local.Is4()
}

// inOrder lists the usable offers, first those whose address a peer is likeliest to reach.
func inOrder(offers []Offer, local netip.Addr) (indices []int) {
	for i, o := range offers {
		if o.usable() {
			indices = append(indices, i)
		}
	}
	rank := func(o Offer) int {
		return slices.Index([]bool{o.Core() == TCP && serves(o.IP, local), o.IP.Is4(), o.IP.IsGlobalUnicast(), !o.IP.IsValid(), true}, true)
	}
	slices.SortStableFunc(indices, func(a, b int) int { return rank(offers[a]) - rank(offers[b]) })
	return indices
}

// nearest is topo's choice on a machine that has only these NICs. Those that the user
// has named count as one fabric.
func (m Machine) nearest(among []topo.NIC, preference Preference) (topo.NIC, bool) {
	narrowed := *m.topo
	narrowed.NICs = slices.SortedStableFunc(slices.Values(among), func(a, b topo.NIC) int { return strings.Compare(a.BusID.String(), b.BusID.String()) })
	if len(preference.Names) > 0 {
		for i := range narrowed.NICs {
			ports := slices.Clone(narrowed.NICs[i].Ports)
			for j := range ports {
				ports[j].LinkLayer = ""
			}
			narrowed.NICs[i].Ports = ports
		}
	}
	place, _ := m.topo.Locate(preference.Near)
	n, found := narrowed.NearestNIC(place)
	if !found {
		return n, false
	}
	return among[slices.IndexFunc(among, func(other topo.NIC) bool { return other.Name == n.Name })], true
}
