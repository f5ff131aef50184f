//go:build cgo && gpu

package gpu

// PCIDevices is where the binding looks for a card's maker.
var PCIDevices = &pciDevices
