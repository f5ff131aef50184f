// Package nvml asks NVML what CUDA does not tell: NVLinks, the fabric's state, MIG, health and
// the kernel driver's version. It needs cgo and the tag nvml.
//
// Only devinfo may import it: go-nvml leaves symbols unresolved, which stops a program
// from starting under eager binding.
package nvml

import (
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/topo"
)

// PCIVendor is that of the cards which NVML describes.
const PCIVendor = 0x10de

const libraryFile = "libnvidia-ml.so.1"

// NotFound begins the reason of a report if the library is missing.
const NotFound = libraryFile + " was not found"

// Report is what NVML knows.
type Report struct {
	Available bool `json:"available"`
	// Reason says why it is not, or why it stopped answering.
	Reason        string `json:"reason,omitempty"`
	DriverVersion string `json:"driver_version"`
	GPUs          []GPU  `json:"gpus,omitempty"`
	// Failures are the questions that it answered with an error.
	Failures []string `json:"failures,omitempty"`
}

// GPU is one physical GPU. What NVML does not offer for it is unset.
type GPU struct {
	Name   string       `json:"name"`
	UUID   string       `json:"uuid"`
	BusID  device.BusID `json:"bus_id"`
	Memory int          `json:"memory"`

	LinksUp   int `json:"nvlinks_up"`
	LinksDown int `json:"nvlinks_down"`
	// SwitchLinks of those that are up end at an NVSwitch, and the others at Peers.
	SwitchLinks int                  `json:"nvlinks_to_switches"`
	Peers       map[device.BusID]int `json:"nvlinks_to_peers,omitempty"`

	Fabric Fabric `json:"fabric,omitempty"`
	// FabricError is why the GPU's registration failed.
	FabricError string `json:"fabric_error,omitempty"`

	MIG bool `json:"mig"`
	// Instances names the MIG devices, as in "NVIDIA H100 80GB HBM3 MIG 1g.10gb".
	Instances []string `json:"mig_instances,omitempty"`

	Health *topo.Health `json:"health,omitempty"`
	// Recovery is what the driver asks for after an Xid event, such as "a reset".
	Recovery string `json:"recovery,omitempty"`
	// Xids are the events that came while NVML was being asked.
	Xids []int `json:"xids,omitempty"`
	// PCIeGeneration is that of the link, just after the load was measured.
	PCIeGeneration int `json:"pcie_generation,omitempty"`
}

// Fabric is the state of a GPU's registration with the fabric manager, or "" if it needs none.
type Fabric string

// The states.
const (
	FabricNotStarted Fabric = "not started"
	FabricInProgress Fabric = "in progress"
	FabricFailed     Fabric = "failed"
	FabricReady      Fabric = "ready"
)

// Unready reports whether the GPU needs the fabric and is not on it.
func (f Fabric) Unready() bool { return f != "" && f != FabricReady }

// LinksTo counts the NVLinks that lead straight to the other GPU.
func (g GPU) LinksTo(other GPU) int { return max(g.Peers[other.BusID], other.Peers[g.BusID]) }

// LinksBetween counts the NVLinks that two GPUs can use between them.
func LinksBetween(a, b GPU) int { return a.LinksTo(b) + min(a.SwitchLinks, b.SwitchLinks) }
