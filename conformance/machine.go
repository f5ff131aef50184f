package conformance

import (
	"fmt"
	"slices"

	"github.com/halyard/halyard/device"
)

// machine is what the backend finds here.
type machine struct {
	DriverVersion string
	Devices       []Device
	// Team lists the devices that ranks take in turn: device 0, and others that all reach each other.
	Team []int

	Library   *Library
	noLibrary string // why Library is nil
	// RanksShare says that the library lets several ranks use one device.
	RanksShare bool
}

func listDevices(r *rank) {
	infos, err := r.backend.Devices()
	expect(err == nil, "the backend has no device: %v", err)
	expect(len(infos) > 0, "the backend has no device, and no error that says why")
	m := &r.result.Machine
	m.DriverVersion = infos[0].DriverVersion
	var team []*device.Device
	for index, info := range infos {
		expect(info.Name != "" && info.UUID != "", "device %d lacks a name or a UUID", index)
		twin := slices.IndexFunc(m.Devices, func(d Device) bool { return d.UUID == info.UUID })
		expect(twin < 0, "devices %d and %d have the same UUID", twin, index)
		dev := r.open(index)
		m.Devices = append(m.Devices, Device{Name: info.Name, UUID: info.UUID, BusID: info.BusID, Capabilities: dev.Capabilities()})
		apart := func(other *device.Device) bool { return !reaches(dev, other) || !reaches(other, dev) }
		if len(team) < maxRanks && !slices.ContainsFunc(team, apart) {
			team, m.Team = append(team, dev), append(m.Team, index)
		}
	}
}

func reaches(dev, other *device.Device) bool {
	if dev.Supports(device.CapPeerAccess).Supported {
		return must(dev.CanAccessPeer(other))
	}
	return dev.SymMulticastSupported().Supported // which implies a fabric
}

// teamFor returns the devices that the ranks take in turn. A collective library finds
// its own way between devices that do not reach each other.
func (m machine) teamFor(c testCase) []int {
	if !c.isCollective() {
		return m.Team
	}
	team := make([]int, min(len(m.Devices), maxRanks))
	for i := range team {
		team[i] = i
	}
	return team
}

// ranksFor gives each rank a device of its own where there are several, so that multicast takes part.
func (m machine) ranksFor(c testCase) int {
	team := m.teamFor(c)
	share := len(team) == 1 || c.losesRank || c.besideCPUs
	if c.isCollective() {
		share = len(team) == 1 && m.RanksShare || c.name == sharingCase.name
	}
	if share {
		return max(c.ranks, 1)
	}
	return min(max(c.ranks, 1), len(team))
}

// skipReason says why the case cannot run here, or returns "".
func (m machine) skipReason(c testCase) string {
	if c.isCollective() && m.Library == nil {
		return m.noLibrary
	}
	for _, index := range m.Team[:min(m.ranksFor(c), len(m.Team))] {
		for _, capability := range c.needs {
			if why := m.lacks(index, capability); why != "" {
				return why
			}
		}
	}
	switch {
	case c.isCollective() && slices.Contains(c.needs, device.CapGraphs) && m.libraryLacks(device.CapGraphs) != "":
		return m.libraryLacks(device.CapGraphs)
	case c.twoRanks && m.ranksFor(c) == 1:
		return fmt.Sprintf("it needs two ranks, and %s takes one on the only device", m.Library.Name)
	case !c.twoDevices || len(m.Team) > 1:
		return ""
	case len(m.Devices) == 1:
		return "it needs two devices, and there is one"
	default:
		return "it needs two devices that reach each other, and device 0 reaches none"
	}
}

// lacks says why the capability is not there, or returns "".
func (m machine) lacks(index int, c device.Capability) string {
	if isOfLibrary(c) {
		return m.libraryLacks(c)
	}
	if support := m.Devices[index].Capabilities[c]; !support.Supported {
		return fmt.Sprintf("%s is off on device %d: %s", c, index, support.Reason)
	}
	return ""
}

func (m machine) libraryLacks(c device.Capability) string {
	switch {
	case m.Library == nil:
		return m.noLibrary
	case c != CapCollectives && !m.Library.Capabilities[c].Supported:
		return fmt.Sprintf("%s is off in %s: %s", c, m.Library.Name, m.Library.Capabilities[c].Reason)
	}
	return ""
}
